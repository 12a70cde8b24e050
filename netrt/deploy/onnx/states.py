"""Guessing which of an ONNX model's outputs are its next inputs."""

import contextlib
from collections.abc import Mapping
from typing import Any, cast

from netrt.deploy.onnx.model import Declared, OnnxModel
from netrt.errors import Error
from netrt.ir import build
from netrt.ir.tracing.array_code import RANDOM_KEY
from netrt.ir.tracing.guards import Guards
from netrt.ir.tracing.tracer import Tracer


def output_types(model: OnnxModel, examples: Mapping[str, Any]) -> dict[str, Declared]:
    """Traced, where that can be done: what a file declares is often vague, and may be wrong."""
    types = {name: model.declared[name] for name in model.outputs}
    inputs = {**model.input_types, **examples}
    is_exact = all(
        name in examples
        or not any(isinstance(dim, str) for dim in model.declared[name].shape or "?")
        for name in model.inputs
    )
    if is_exact and inputs.keys() >= {*model.inputs}:
        xp = Tracer(Guards({}))
        given = {name: xp.wrap(build.input_(0, x.shape, x.dtype)) for name, x in inputs.items()}
        given |= {name: x for name, x in examples.items() if x.dtype.kind != "f"}
        given[RANDOM_KEY] = xp.full((2,), 0, "uint64")
        with contextlib.suppress(Error):
            results = model.code(model.outputs).run(cast(Any, xp), given)
            traced = (Declared(y.dtype.name, [*y.shape]) for y in results)
            types = dict(zip(model.outputs, traced, strict=True))
    return types


def likely_states(model: OnnxModel, outputs: Mapping[str, Declared]) -> dict[str, str]:
    """Pairs whose types fit, in the model's order. Its first input is taken to be the signal."""
    pairs: dict[str, str] = {}
    for name in model.inputs[1:]:
        wanted = model.declared[name]
        fitting = [
            output
            for output, (dtype, shape) in outputs.items()
            if output not in pairs and dtype == wanted.dtype and shape and wanted.admits(shape)
        ]
        if fitting := [x for x in fitting if x != model.outputs[0]] or fitting:
            pairs[fitting[0]] = name
    return pairs
