"""Writing a model in another format, and telling what narrower weights cost."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from netrt.cli.text import table
from netrt.deploy.feeds import feeder_for
from netrt.deploy.files import write_model
from netrt.deploy.input_shapes import InputShapes
from netrt.deploy.model import Model
from netrt.deploy.onnx.model import OnnxModel
from netrt.deploy.predictor import Predictor
from netrt.devices.device import HOST
from netrt.errors import Error
from netrt.runtime.function import placed
from netrt.runtime.inference import infer


def convert(
    model: Model | OnnxModel,
    target: str,
    given: Mapping[str, Any],
    weights: str | None,
    allow_effects: bool,
) -> list[str]:
    """Gives the lines to print."""
    examples = _checked(model, target, given) if isinstance(model, Model) else {}
    options: dict[str, Any] = {"jit": "never", "allow_effects": allow_effects}
    before = Predictor(model, "cpu", **options).run(given) if weights and given else {}
    write_model(model, target, examples, weights)
    if not before:
        return ["Pass --input to see the error that narrow weights cause."] if weights else []
    after = Predictor.load(target, "cpu", **options).run(given)
    return differences(before, after)


def differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    rows = [(name, *_errors(np.asarray(x), np.asarray(after[name]))) for name, x in before.items()]
    return table([("output", "largest error", "relative error"), *rows], indent="")


def _checked(model: Model, target: str, given: Mapping[str, Any]) -> dict[str, Any]:
    if examples := feeder_for(model, {}).blobs(given):
        try:  # a file should not promise shapes that its net cannot take
            infer([placed(model.net, HOST)], {**model.weights, **examples})
        except Error as error:
            InputShapes(model).blame(error, examples)
            raise
    unknown = [name for name in model.inputs if name not in {*examples, *model.input_types}]
    if unknown and Path(target).suffix.lower() == ".onnx":
        raise Error(
            f"ONNX needs the types and shapes of {', '.join(map(repr, unknown))}, which "
            "the model does not tell: pass an example of each with --input"
        )
    return examples


def _errors(before: Any, after: Any) -> tuple[str, str]:
    """The relative one is of the norms."""
    if before.shape != after.shape:
        return "another shape", ""
    if before.dtype.kind != "f":
        return f"{np.count_nonzero(before != after):,} of {before.size:,} differ", ""
    with np.errstate(all="ignore"):
        error = np.where(before == after, 0, after.astype(np.float64) - before)
        size = np.linalg.norm(before[np.isfinite(before)].astype(np.float64))
        return f"{np.abs(error).max(initial=0):.2g}", f"{np.linalg.norm(error) / (size or 1):.2g}"
