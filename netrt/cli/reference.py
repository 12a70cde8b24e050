"""The registry's records in words: for the terminal, and as the page docs/reference.md."""

import inspect
import itertools
import re
import sys
import textwrap
import types
import typing
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import netrt.graph  # noqa: F401 (for the gradients of control flow)
from netrt.cli.text import table
from netrt.errors import Error
from netrt.operators.parameters import SCATTERED, OperatorParameter
from netrt.operators.registry import MANY, OPERATORS, Operator, emit_nothing, find_operator

_NAME_WIDTH, _WIDTH = 24, 100
_ARGUMENT_HEADINGS = ("Argument", "Type", "Default")
_TYPE_NAMES = {"NetDef": "net", "TensorProto": "tensor", "Argument": "any", "Any": "any"}
_TYPE_NAMES |= {"object": "any", "str": "string", "bytes": "string"}
_TRAITS = {
    "never compiled": "it needs its inputs' values in Python, so it is always interpreted",
    "random": "it draws random numbers",
    "effectful": "it reaches outside the net, so a Predictor runs it only with `allow_effects`",
    "non-causal": "a sequence's later steps reach its earlier ones, so a net with it cannot stream",
    "stops gradient": "by design, less flows back through it than its derivative",
    "loop": "it runs a step once for each row of a sequence",
    "control flow": "it decides which nested nets run, or keeps their blobs",
    "mixed floats": "its floating-point inputs may differ in type",
    "in place": "it writes into an input, if an output has the same name",
    "CPU only": "it runs on the CPU, whatever its device option says",
}


def listing() -> list[str]:
    return [_summary(OPERATORS[name]) for name in sorted(OPERATORS, key=str.lower)]


def describe(name: str) -> list[str]:
    if name not in OPERATORS and (alike := [x for x in OPERATORS if name.lower() in x.lower()]):
        raise Error(f"unknown operator {name!r}; did you mean {min(alike, key=len)!r}?")
    record = find_operator(name)
    lines = [name, "", *textwrap.indent(record.doc, "  ").split("\n"), ""]
    lines += table((label, text.replace("`", "")) for label, text in _facts(record))
    if arguments := _arguments(record):
        lines += ["", *table([_ARGUMENT_HEADINGS, *arguments])]
    return lines


def markdown() -> str:
    records = sorted(OPERATORS.values(), key=lambda x: (_family(x), x.name.lower()))
    families = {name: list(members) for name, members in itertools.groupby(records, _family)}
    lines = [
        "# Operator reference",
        "",
        f"netrt has {len(records)} operators. `netrt ops NAME` prints one entry of this page,",
        "which `tools/generate_reference.py` writes from the registry. [Operators](operators.md)",
        "shows how to add your own.",
        "",
        "Inputs go by position: `[b]` is optional, and `*rest` is any number. A gradient that",
        '"stops here" is zero by definition. Where there is "none", differentiating is an error.',
        "",
        *_markdown_table(
            ("Family", "Operators"),
            (
                (family, ", ".join(f"[{x.name}](#{x.name.lower()})" for x in members))
                for family, members in families.items()
            ),
        ),
        "",
        *_markdown_table(("Trait", "Meaning"), _TRAITS.items()),
        "",
        "Every operator accepts these arguments, and ignores those that it does not list:",
        f"{_code(sorted(SCATTERED))}.",
    ]
    for family, members in families.items():
        lines += ["", f"## Family: {family}"]
        for record in members:
            lines += ["", f"### {record.name}", "", _as_prose(record.doc), ""]
            lines += [f"- {label}: {text}" for label, text in _facts(record)]
            if rows := [(f"`{name}`", *rest) for name, *rest in _arguments(record)]:
                lines += ["", *_markdown_table(_ARGUMENT_HEADINGS, rows)]
    return "\n".join(lines) + "\n"


def _summary(record: Operator) -> str:
    name, said = f"{record.name:{_NAME_WIDTH}}  ", record.doc.partition("\n\n")[0]
    return name + textwrap.shorten(said, max(_WIDTH - len(name), 20), placeholder=" ...")


def _family(record: Operator) -> str:
    """Its module, or the package that holds that."""
    module = record.function.__module__.removeprefix("netrt.operators.")
    return module.partition(".")[0].replace("_", " ")


def _facts(record: Operator) -> list[tuple[str, str]]:
    rule, names = record.gradient, _code(_input_names(record))
    facts = {
        "Inputs": f"{_count(record.inputs)}{names and f' ({names})'}",
        "Outputs": _count(record.outputs),
        "Gradient": "none" if rule is None else "stops here" if rule is emit_nothing else "yes",
        "Traits": ", ".join(_traits(record)),
        "Ignores": _code(sorted(record.ignores)),
    }
    return [(label, text) for label, text in facts.items() if text]


def _traits(record: Operator) -> list[str]:
    holds = {
        "never compiled": not record.traceable,
        "random": record.random,
        "effectful": record.effectful,
        "non-causal": not record.causal,
        "stops gradient": record.stops_gradient,
        "loop": record.loops,
        "control flow": record.control_flow,
        "mixed floats": record.mixed_floats,
        "in place": bool(record.updates),
        "CPU only": record.on_host,
    }
    return [trait for trait in _TRAITS if holds[trait]]


def _count(counts: range) -> str:
    if counts.stop == MANY:
        return f"{counts.start} or more" if counts.start else "any number"
    return str(counts.start) if len(counts) == 1 else f"{counts.start} to {counts[-1]}"


def _input_names(record: Operator) -> list[str]:
    names = []
    for index, p in enumerate(list(inspect.signature(record.function).parameters.values())[1:]):
        if p.kind is p.KEYWORD_ONLY or index + 1 >= record.inputs.stop:
            break
        is_optional = index >= record.inputs.start
        is_many = p.kind is p.VAR_POSITIONAL
        names.append(f"*{p.name}" if is_many else f"[{p.name}]" if is_optional else p.name)
    # A function that serves several operators may take any number, where this one does not.
    is_shared = record.inputs.stop < MANY and names[:1] and names[0].startswith("*")
    return [] if is_shared else names


def _arguments(record: Operator) -> list[tuple[str, str, str]]:
    rows = [_argument(record, parameter) for parameter in record.parameters.values()]
    return rows + [(f"{prefix}*", "any", "unset") for prefix in record.prefixes]


def _argument(record: Operator, parameter: OperatorParameter) -> tuple[str, str, str]:
    owner = parameter.group[1] if parameter.group else record.function
    default = inspect.signature(owner).parameters[parameter.keyword].default
    implied = Any if parameter.required or default is None else type(default)
    kind = _type_name(typing.get_type_hints(owner).get(parameter.keyword, implied))
    return parameter.name, kind, "required" if parameter.required else _default(default)


def _type_name(annotation: Any) -> str:
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        return " or ".join(dict.fromkeys(_type_name(m) for m in members if m is not types.NoneType))
    if origin is Literal:
        return " or ".join(map(repr, members))
    if (origin or annotation) in (tuple, list, Sequence):
        return f"list of {_type_name(members[0] if members else Any)}"
    return str(_TYPE_NAMES.get(annotation.__name__, annotation.__name__))


def _default(value: object) -> str:
    match value:
        case tuple() | list():
            return f"[{', '.join(map(_default, value))}]"
        case bytes():
            return repr(value.decode(errors="replace"))
        case int() | float() | str():
            return "no limit" if value == sys.maxsize else repr(value)
    return "unset"


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _as_prose(doc: str) -> str:
    """A docstring's formulas are not Markdown, but its backquotes are."""
    return re.sub(r"(`[^`]*`)|[*<\\]|(?<=\])\(", lambda match: match[1] or f"\\{match[0]}", doc)


def _markdown_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    head, *body = (f"| {' | '.join(row)} |" for row in (headings, *rows))
    return [head, "|---" * len(headings) + "|", *body]
