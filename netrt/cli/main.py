"""The commands and their flags. What only one of them needs is imported when it runs."""

import io
import sys
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import click
import numpy as np

from netrt.cli.array_files import Given, write_arrays
from netrt.cli.text import first_line, printable, table, type_of
from netrt.deploy.caffe2.folder import find_init_net, find_predict_net
from netrt.deploy.files import read_model
from netrt.deploy.onnx.model import OnnxModel
from netrt.errors import Error
from netrt.formats.atomic import replacing

_INTERRUPTED = 130  # what a shell reports for Ctrl-C
_SHOWN_VALUES = 6

_inputs = click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="NAME=FILE",
    help="An input from an .npy file. A bare FILE is an .npz of inputs. May be repeated.",
)
_blobs = click.option(
    "--blob",
    "blobs",
    multiple=True,
    metavar="NAME",
    help="A blob to compute in place of the model's outputs. May be repeated.",
)
_states = click.option(
    "--state",
    "states",
    multiple=True,
    metavar="OUTPUT=INPUT",
    help="An output that is the next call's input. May be repeated.",
)
_device = click.option(
    "--device", metavar="DEVICE", help="cpu, cuda or cuda:1. By default, as the net says."
)
_allow_effects = click.option(
    "--allow-effects", is_flag=True, help="Let the model read and write files, and call Python."
)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="netrt", message="netrt %(version)s")
def netrt() -> None:
    """Run, convert, compile and inspect models.

    A MODEL is an ONNX file, netrt's .safetensors file, a folder with Caffe2's init_net and
    predict_net, or a predictor's minidb.
    """


@netrt.command()
@click.argument("model")
@_inputs
@click.option("--output", metavar="FILE", help="Write an .npz or .npy file, and print nothing.")
@_blobs
@_states
@_device
@_allow_effects
def run(
    model: str,
    inputs: Sequence[str],
    output: str | None,
    blobs: Sequence[str],
    states: Sequence[str],
    device: str | None,
    allow_effects: bool,
) -> None:
    """Run a model once, or as a stream.

    With --state, an input that has one axis more than the model takes is a row of chunks. They are
    run one after the other, and their outputs are stacked.
    """
    from netrt.cli.frames import run_frames
    from netrt.cli.options import parse_states
    from netrt.deploy.predictor import Predictor

    loaded = read_model(model, allow_effects=allow_effects)
    predictor = Predictor(loaded, device, allow_effects=allow_effects)
    given = Given(inputs, predictor.inputs)
    _refuse_overwriting(output, model, given)
    if states:
        pairs = parse_states(states, predictor.inputs)
        results = run_frames(predictor, loaded.input_types, given.arrays, pairs, blobs or None)
    else:
        results = predictor.run(given.arrays, blobs or None)
    if output is None:
        _print(table(((name, type_of(x), _summary(x)) for name, x in results.items()), indent=""))
    else:
        write_arrays(results, output)


@netrt.command()
@click.argument("source")
@click.argument("target")
@_inputs
@click.option(
    "--weights",
    type=click.Choice(["int8", "bfloat16", "float16"]),
    help="Store the matrices so, and print the error that this causes on the examples.",
)
@_allow_effects
def convert(
    source: str, target: str, inputs: Sequence[str], weights: str | None, allow_effects: bool
) -> None:
    """Write a model in another format.

    TARGET ends in .safetensors or .onnx, or is a folder for Caffe2's two nets. The types and
    shapes of example inputs are stored with the model. ONNX needs them, if SOURCE has none.
    """
    from netrt.cli import conversion

    model = read_model(source, allow_effects=allow_effects)
    given = Given(inputs, model.inputs)
    _refuse_overwriting(target, source, given)
    if lines := conversion.convert(model, target, given.arrays, weights, allow_effects):
        _print(lines)


@netrt.command("compile")
@click.argument("model")
@click.argument("folder")
@click.option("--name", help="Of the files and the functions. By default, the model's.")
@_inputs
@_blobs
@_states
@click.option(
    "--time-axis", multiple=True, metavar="INPUT=AXIS", help="Stream a model for whole sequences."
)
@click.option(
    "--dynamic", multiple=True, metavar="INPUT:AXIS=SIZE", help="An axis that varies, and its name."
)
@click.option("--bound", multiple=True, metavar="SIZE=NUMBER", help="The most that a size may be.")
@click.option("--target", default="host", help="Such as aarch64-linux, x86_64-windows or wasm32.")
@click.option("--cpu", help="The instruction set: sse4, avx, avx2, avx512, avx512vnni or neon.")
@click.option("--shared", is_flag=True, help="Also link a shared library, or a .wasm module.")
@click.option("--demo", is_flag=True, help="Also write a main.c that checks and times it.")
def compile_(
    model: str,
    folder: str,
    inputs: Sequence[str],
    blobs: Sequence[str],
    states: Sequence[str],
    time_axis: Sequence[str],
    dynamic: Sequence[str],
    bound: Sequence[str],
    **options: Any,
) -> None:
    """Write a C library that needs nothing: NAME.h and libNAME.a.

    The example inputs tell the shapes. With --state they may be a row of chunks, as for `run`.
    """
    from netrt.cli.options import parse_axes, parse_numbers, parse_states
    from netrt.deploy.library.writing import compile_library

    names = read_model(model).inputs
    paths = compile_library(
        model,
        folder,
        Given(inputs, names).arrays,
        blobs or None,
        states=parse_states(states, names) or None,
        time_axes=parse_numbers(time_axis, "--time-axis INPUT=AXIS") or None,
        dynamic_axes=parse_axes(dynamic),
        bounds=parse_numbers(bound, "--bound SIZE=NUMBER"),
        **options,
    )
    _print(table(((str(path), f"{path.stat().st_size:,} bytes") for path in paths), indent=""))


@netrt.command()
@click.argument("model")
@_inputs
@click.option("--svg", metavar="FILE", help="Also draw the net.")
def show(model: str, inputs: Sequence[str], svg: str | None) -> None:
    """Describe a model, without running it.

    MODEL may also be a lone net, or have operators that netrt lacks. Example inputs let it infer
    shapes where the file tells none.
    """
    from netrt.cli.analysis import Survey
    from netrt.cli.diagram import diagram_of
    from netrt.cli.onnx_report import onnx_report
    from netrt.cli.outline import read_outline
    from netrt.cli.report import report

    outline = read_outline(model)
    if isinstance(outline, OnnxModel):
        if svg is not None:
            raise Error("--svg draws only Caffe2's nets; Netron draws ONNX files")
        _print(onnx_report(outline, Given(inputs, outline.inputs).arrays))
        return
    given = Given(inputs, outline.may_be_fed)
    _refuse_overwriting(svg, model, given)
    analysis = Survey(outline.with_inputs(given.arrays), given.arrays)
    if svg is not None:
        from netrt.cli.svg import to_svg

        with replacing(svg) as draft:
            draft.write_text(to_svg(diagram_of(analysis)), encoding="utf-8")
    _print(report(analysis))


@netrt.command()
@click.argument("model")
@_inputs
@click.option("--trace", metavar="FILE", help="Also write a trace that Perfetto opens.")
@_device
@_allow_effects
def profile(
    model: str, inputs: Sequence[str], trace: str | None, device: str | None, allow_effects: bool
) -> None:
    """Show where the time goes, once a model is warm.

    It runs the model many times. An input that is left out is made up from its stored type.
    """
    from netrt.cli.timing import measure

    loaded = read_model(model, allow_effects=allow_effects)
    given = Given(inputs, loaded.inputs)
    _refuse_overwriting(trace, model, given)
    lines, recording = measure(loaded, given.arrays, device, allow_effects)
    if trace is not None:
        with replacing(trace) as draft:
            recording.write_trace(draft)
    _print([*lines, "", *str(recording).split("\n")])


@netrt.command()
@click.argument("model")
@_inputs
def bench(model: str, inputs: Sequence[str]) -> None:
    """Time a model beside ONNX Runtime, if that is installed, and compare the results.

    An input that is left out is made up from its stored type.
    """
    from netrt.cli.benchmark import benchmark

    loaded = read_model(model)
    _print(benchmark(loaded, model, Given(inputs, loaded.inputs).arrays))


@netrt.command()
@click.argument("name", required=False)
def ops(name: str | None) -> None:
    """List the operators, or describe one."""
    from netrt.cli.reference import describe, listing

    _print(listing() if name is None else describe(name))


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Exits with 1 after an error and with 2 after wrong usage. Click handles a closed pipe."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = _show_warning
            sys.exit(netrt.main(arguments, "netrt", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        sys.exit(_INTERRUPTED)
    except (Error, OSError, MemoryError) as error:
        click.echo(f"netrt: {first_line(error) or 'out of memory'}", err=True)
        sys.exit(1)


def _show_warning(message: object, *_: object, **__: object) -> None:
    click.echo(f"netrt: warning: {first_line(message)}", err=True)


def _print(lines: Iterable[str]) -> None:
    click.echo("\n".join(map(printable, lines)))


def _refuse_overwriting(target: str | None, model: str, given: Given) -> None:
    """Under any name: links, and other spellings of a path, lead to the same file."""
    if target is None:
        return
    if not target:
        raise Error("expected a path to write to, got an empty one")
    folder = Path(model)
    nets = filter(
        None, [find_init_net(folder), find_predict_net(folder)] if folder.is_dir() else []
    )
    for role, sources in {"the model": [model, *map(str, nets)], "an input": given.paths}.items():
        for source in sources:
            with suppress(OSError):  # there is no such file yet
                if Path(source).samefile(target):
                    raise Error(f"will not write to {target!r}, which is {role}")


def _summary(value: Any) -> str:
    array = np.array(value, object) if isinstance(value, bytes) else value
    if array.size <= _SHOWN_VALUES or array.dtype.hasobject:
        shown = [_short(item) for item in array.flat[:_SHOWN_VALUES].tolist()]
        return " ".join(shown + ["..."] * (array.size > _SHOWN_VALUES))
    finite = array[np.isfinite(array)]
    parts = [f"{array.size - finite.size:,} not finite"] if finite.size < array.size else []
    if finite.size:
        with np.errstate(all="ignore"):
            low, mean, high = finite.min(), finite.mean(dtype=np.float64), finite.max()
        parts[:0] = f"min {_short(low.item())}", f"mean {mean:.6g}", f"max {_short(high.item())}"
    return "  ".join(parts)


def _short(item: object) -> str:
    if isinstance(item, bytes):
        text = item.decode(errors="replace")
        return repr(text if len(text) <= 40 else f"{text[:37]}...")
    return f"{item:.6g}" if isinstance(item, float) else str(item)
