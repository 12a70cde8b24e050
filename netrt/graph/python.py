"""Building the operator that calls a Python function."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from netrt.graph.blobs import Blobs
from netrt.graph.operator_def import CreateOperator
from netrt.operators.io.python import register
from netrt.proto import OperatorDef

# A function, or (builder, args, kwargs) for the one that `builder(*args, **kwargs)` returns.
Function: TypeAlias = Callable[..., object] | tuple[Any, ...]


def python_arguments(
    f: Function,
    grad_f: Function | None = None,
    python_func_type: Callable[..., Any] | None = None,
    pass_workspace: bool = False,
    grad_output_indices: Sequence[int] | None = None,
    grad_input_indices: Sequence[int] | None = None,
) -> dict[str, Any]:
    """Register the functions, and return the arguments of an operator that calls them."""
    forward, backward = (x[0](*x[1], **x[2]) if isinstance(x, tuple) else x for x in (f, grad_f))
    if python_func_type is not None:  # an object made from f, with both directions as methods
        wrapped = python_func_type(forward)
        forward, backward = wrapped.forward, getattr(wrapped, "backward", None)
    indices = {"grad_output_indices": grad_output_indices, "grad_input_indices": grad_input_indices}
    given = {name: list(chosen) for name, chosen in indices.items() if chosen}
    return {**given, "token": register(forward, backward, pass_workspace)}


def CreatePythonOperator(
    f: Function,
    inputs: Blobs,
    outputs: Blobs,
    grad_f: Function | None = None,
    pass_workspace: bool = False,
    python_func_type: Callable[..., Any] | None = None,
    **kwargs: Any,
) -> OperatorDef:
    """The operator that `Net.Python` adds, on its own."""
    arguments = python_arguments(f, grad_f, python_func_type, pass_workspace)
    return CreateOperator("Python", inputs, outputs, **kwargs, **arguments)
