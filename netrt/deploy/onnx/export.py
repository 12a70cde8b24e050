"""Export to ONNX. No operator or cell has a translation: a net is traced, and its primitives do.

`tracing` makes the program, `axes` finds which of its dims may vary, and `netrt.onnx` writes it.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netrt.deploy.model import Model, TensorType
from netrt.deploy.onnx.model import require_onnx
from netrt.errors import Error


def write_onnx(
    model: Model, path: Path, examples: Mapping[str, NDArray[Any]] | None = None
) -> None:
    """Only the examples' types and shapes matter, so `model.input_types` serves as well."""
    require_onnx("writing an ONNX file")
    from netrt.deploy.onnx.axes import trace_with_dynamic_axes
    from netrt.deploy.onnx.tracing import TraceableModel
    from netrt.onnx.writing import write_program

    try:
        traceable = TraceableModel(model, _input_types(model, examples or {}))
        program, counts = trace_with_dynamic_axes(traceable)
        write_program(program, path, model.net.name, counts)
    except Error as error:
        raise Error(f"cannot export the net {model.net.name!r} to ONNX: {error}") from error


def _input_types(model: Model, examples: Mapping[str, NDArray[Any]]) -> dict[str, TensorType]:
    types = dict(model.input_types)
    for name, example in examples.items():
        array = np.asarray(example)
        types[name] = TensorType(array.dtype.newbyteorder("="), array.shape)
    if missing := [name for name in model.inputs if name not in types]:
        raise Error(
            f"the types and shapes of {missing} are not known; pass example inputs, as in "
            f"inputs={{{missing[0]!r}: array}}"
        )
    return {name: types[name] for name in model.inputs}
