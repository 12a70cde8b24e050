"""From a model file to a library's files."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from netrt.compiler.cpu.standalone import Signature, compile_standalone
from netrt.deploy.dynamic_axes import DynamicAxes, named_axes
from netrt.deploy.feeds import chunks_among
from netrt.deploy.files import read_model
from netrt.deploy.library import demo as demos
from netrt.deploy.library.archive import archive
from netrt.deploy.library.c_text import MARK
from netrt.deploy.library.call import Axes, Values, plain_call, time_call
from netrt.deploy.library.header import header
from netrt.deploy.library.linking import linked, linker_for
from netrt.deploy.library.targets import platform_for
from netrt.deploy.predictor import output_names, serve
from netrt.deploy.served import Served
from netrt.deploy.streaming.pulsed import END
from netrt.errors import Error
from netrt.formats.atomic import replacing_all

_LARGEST_BOUND = (1 << 31) - 1
_MOST_SIZES = 8


def compile_library(
    model: str | os.PathLike[str],
    folder: str | os.PathLike[str],
    inputs: Mapping[str, Any],
    outputs: Iterable[str] | None = None,
    *,
    name: str | None = None,
    states: Mapping[str, str] | None = None,
    time_axes: Mapping[str, int] | None = None,
    dynamic_axes: DynamicAxes | None = None,
    bounds: Mapping[str, int] | None = None,
    target: str = "host",
    cpu: str | None = None,
    shared: bool = False,
    demo: bool = False,
) -> list[Path]:
    """Write a model file as a C library that needs nothing: NAME.h and libNAME.a. Gives the paths.

    Args:
        inputs: an example of each, which tells its shape. That of a state is its first value.
        name: of the files, and the prefix of the functions. By default, the model's.
        states, time_axes: a stream, as for `Predictor.stream`. The examples are then one chunk.
        dynamic_axes: the axes that vary from call to call, with names: `{"x": {0: "steps"}}`.
        bounds: the largest size for each of those names.
        target: such as "aarch64-linux" or "wasm32".
        cpu: the instruction set, such as "avx2". By default the host's, or the target's baseline.
        shared: also link a shared library, or a WebAssembly module.
        demo: also write a main.c that checks the examples' results, and times a call.
    """
    name = _checked_name(name, Path(model))
    platform = platform_for(target, cpu)
    if shared:
        linker_for(platform)
    if states is not None and time_axes is not None:
        raise Error("expected states, for a model of one chunk, or time_axes, but not both")
    served = serve(read_model(model), "cpu", "never", allow_effects=False)
    chunks = _chunks(served, inputs, is_stream=bool(states))
    axes, limits = _symbols(chunks[0], dynamic_axes or {}, bounds or {})
    wanted = None if outputs is None else output_names(outputs)
    if time_axes is None:
        call = plain_call(served, chunks[0], states or {}, wanted, axes, limits)
    else:
        call = time_call(served, chunks[0], time_axes, wanted, axes, limits)
    end = END if call.pulsed else None
    signature = Signature(name, call.first_values, call.sizes, call.inputs, call.outputs, end)
    compiled = compile_standalone(call.program, signature, platform.target)
    code, symbols = compiled.object_file, compiled.symbols
    files = {
        f"{name}.h": header(name, call, compiled, platform).encode(),
        f"lib{name}.a": archive(code, symbols, is_apple="macos" in platform.name),
    }
    if shared:
        file_name = platform.system.shared.format(name)
        files[file_name] = linked(code, symbols, platform, file_name)
    if demo:
        sizes = {size: chunks[0][x].shape[axis] for (x, axis), size in axes.items()}
        files["main.c"] = demos.demo(name, call, chunks, sizes).encode()
    return _write(Path(folder), files)


def _checked_name(name: str | None, model: Path) -> str:
    if name is None:
        words = re.findall("[A-Za-z0-9]+", model.resolve().stem)
        name = "_".join(words if words and words[0][0].isalpha() else ["model", *words])[:64]
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]{0,63}", name):
        raise Error(f"expected the name as a C identifier that starts with a letter, got {name!r}")
    return name


def _chunks(served: Served, inputs: Mapping[str, Any], is_stream: bool) -> list[Values]:
    """Each has all the examples, in the model's order."""
    blobs = served.feeder.blobs(inputs)
    served.feeder.check(blobs, (), shapes=False)
    given = {name: np.asarray(blobs[name]) for name in served.inputs if name in blobs}
    return [given | rows for rows in chunks_among(given, served.input_types if is_stream else {})]


def _symbols(
    examples: Values, dynamic_axes: DynamicAxes, bounds: Mapping[str, int]
) -> tuple[Axes, dict[str, int]]:
    """A size's symbol is also the name of its parameter in C."""
    axes = named_axes(examples, dynamic_axes)
    names = [*dict.fromkeys(axes.values())]
    if {*names} != bounds.keys():
        raise Error(f"expected a bound for each of the dynamic axes {names}, got {[*bounds]}")
    if len({name.upper() for name in names}) < len(names) or len(names) > _MOST_SIZES:
        raise Error(f"expected up to {_MOST_SIZES} sizes, whose names differ in more than case")
    for size, bound in bounds.items():
        found = sorted({examples[x].shape[axis] for (x, axis), own in axes.items() if own == size})
        if found[1:]:
            raise Error(f"the examples have both {found[0]} and {found[1]} as {size!r}")
        if not isinstance(bound, int) or not max(found[0], 2) <= bound <= _LARGEST_BOUND:
            least = max(found[0], 2)
            raise Error(f"expected a bound for {size!r} from {least} to 2**31 - 1, got {bound!r}")
    return {at: f"n_{x}" for at, x in axes.items()}, {f"n_{x}": bounds[x] for x in names}


def _write(folder: Path, files: Mapping[str, bytes]) -> list[Path]:
    paths = [folder / name for name in files]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        sources = (path for path in paths if path.suffix in (".h", ".c") and path.is_file())
        foreign = [path for path in sources if not path.read_bytes().startswith(MARK.encode())]
    except (OSError, ValueError) as error:
        raise Error(f"cannot write to {str(folder)!r}: {error}") from None
    if foreign:
        raise Error(f"will not replace {str(foreign[0])!r}, which netrt has not written")
    with replacing_all(paths) as drafts:
        for draft, data in zip(drafts, files.values(), strict=True):
            draft.write_bytes(data)
    return paths
