"""Tracing one call, for the compiler, ONNX, streams and shape inference alike."""

from typing import cast

from netrt.devices import Arrays
from netrt.errors import Error
from netrt.ir.pytree import PyTree
from netrt.ir.tracing.traced import Traced, Untraceable
from netrt.ir.tracing.tracer import Tracer
from netrt.operators.random import RandomKey
from netrt.runtime.calls import Call
from netrt.runtime.interpreter import Blobs, interpret


class UntraceableCall(Error):
    """The interpreter may well run it. Any other error from a trace is a fault of the inputs."""


def trace_call(call: Call, blobs: Blobs, key: RandomKey | None, tracer: Tracer) -> None:
    """Add the call's outputs to the blobs."""
    try:
        interpret([call], blobs, key, cast(Arrays, tracer))
    except Error as error:
        if _is_untraceable(error):
            raise UntraceableCall(str(error)) from error
        raise
    except Exception as error:  # a user's operator may raise anything at a tracer
        raise UntraceableCall(f"the operator {call} cannot be traced: {error!r}") from error
    for value in (blobs[name] for name in call.outputs):
        if value is not None and not isinstance(value, PyTree | Traced):  # None: left by a branch
            raise UntraceableCall(f"the operator {call} gives an array that xp did not make")


def _is_untraceable(error: BaseException | None) -> bool:
    """The interpreter wraps errors in ones that name the operator."""
    while error is not None and not isinstance(error, Untraceable):
        error = error.__context__
    return error is not None
