"""Print netrt's public names with their signatures, and the command's flags.

    python tools/public_api.py > tests/public_api.txt

Public is what a module lists in `__all__`; a module without one is private.
A test compares the two. A line of that file may gain an optional parameter, but lose nothing.
"""

import dataclasses
import enum
import importlib
import inspect
import pkgutil
import re
from collections.abc import Iterator

import netrt
from netrt.cli.main import netrt as command

# Classes that no module lists, but whose objects users are handed.
HANDED_OUT = {"netrt.runtime.workspace": ["Blob", "CreatedNet"]}
# Only netrt calls the constructors of these.
MADE_BY_NETRT = {"netrt.Predictor", "netrt.Stream"} | {
    f"{module}.{name}" for module, names in HANDED_OUT.items() for name in names
}
_PLAIN = (type(None), bool, int, float, str, bytes, tuple, enum.Enum)


class _Shown(str):
    __repr__ = str.__str__


def signature_of(function) -> str:
    """Without annotations, and with only the defaults that read the same in every process."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return "(...)"
    plain = []
    for each in parameters:
        shown = each.default is each.empty or isinstance(each.default, _PLAIN)
        plain.append(
            each.replace(annotation=each.empty, default=each.default if shown else _Shown("..."))
        )
    return str(inspect.Signature(plain))


def is_netrts(value) -> bool:
    return getattr(value, "__module__", "").partition(".")[0] == "netrt"


def members(kind: type, described: dict) -> dict[str, object]:
    """Its own, and those of its bases that have no entry."""
    bases = [base for base in reversed(kind.__mro__) if is_netrts(base)]
    found = {}
    for base in bases:
        if base is kind or not any(
            base in each.__mro__ for each in bases if each in described and each is not kind
        ):
            found |= vars(base)
    if dataclasses.is_dataclass(kind):
        found |= {field.name: None for field in dataclasses.fields(kind)}
    return {name: value for name, value in sorted(found.items()) if not name.startswith("_")}


def describe(name: str, value, described: dict) -> Iterator[str]:
    if not (inspect.isclass(value) or inspect.isfunction(value)) or not is_netrts(value):
        yield name
    elif value in described:
        yield f"{name} = {described[value]}"
    elif inspect.isfunction(value):
        described[value] = name
        yield name + signature_of(value)
    else:
        described[value] = name
        bases = [described[base] for base in value.__mro__[1:] if base in described]
        is_called = inspect.isfunction(value.__init__) and name not in MADE_BY_NETRT
        call = signature_of(value.__init__) if is_called else ""
        yield name + call + (f" < {bases[0]}" if bases else "")
        for member in members(value, described):
            attribute = getattr(value, member, None)
            yield f"{name}.{member}" + (
                signature_of(attribute) if inspect.isroutine(attribute) else ""
            )


def public_api() -> Iterator[str]:
    found = [info.name for info in pkgutil.walk_packages(netrt.__path__, "netrt.")]
    names = [name for name in found if not re.search(r"__main__|proto\.\w+_pb2", name)]
    described = {}
    for name in sorted(["netrt", *names], key=lambda name: (name.count("."), name)):
        if (module := importlib.import_module(name)).__name__ != name:  # a second name for it
            continue
        for public in sorted([*vars(module).get("__all__", ()), *HANDED_OUT.get(name, ())]):
            yield from describe(f"{name}.{public}", getattr(module, public), described)
    for name, subcommand in sorted(command.commands.items()):
        yield " ".join(["netrt", name, *(flag for x in subcommand.params for flag in x.opts)])


if __name__ == "__main__":
    print(*public_api(), sep="\n")
