"""What a call does to tensors that ATen's operations do not show."""

import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from netrt.torch import internals
from netrt.torch.replay.blocks import FunctionCall, Unreplayable
from netrt.torch.replay.recorder import Recorder

_REFUSED = {
    **dict.fromkeys(["numpy", "__array__", "__dlpack__", "data_ptr"], "it reads a tensor's memory"),
    **dict.fromkeys(["untyped_storage", "storage", "apply_", "map_"], "it reads a tensor's memory"),
    **dict.fromkeys(["__repr__", "__reduce_ex__"], "it prints or stores a tensor"),
    **dict.fromkeys(["backward", "grad"], "it computes or reads gradients itself"),
    **dict.fromkeys(["register_hook", "retain_grad"], "it hooks into a tensor's gradient"),
    "requires_grad_": "it changes whether a tensor has a gradient",
}
# These read the values of their integer vectors.
_READ_LENGTHS = ("lstm", "gru", "rnn_tanh", "rnn_relu", "_pad_packed_sequence", "tensor_split")
_READ_LENGTHS += ("_pack_padded_sequence", "ctc_loss")  # type: ignore[assignment]
_READS = ("tolist", "item", "__bool__", "__int__", "__float__", "__index__")
_ATTRIBUTES = ("__get__", "__set__", "__delete__")
_MAKERS = ("tensor", "as_tensor", "asarray", "new_tensor", "new")
_PLAIN = (int, float, str, type(None), torch.dtype, torch.device)

_current = threading.local()


def current_recorder() -> Recorder | None:
    recorder: Recorder | None = getattr(_current, "recorder", None)
    return recorder


@contextmanager
def listening(
    recorder: Recorder, on_function: Callable[[Any], None] | None = None
) -> Iterator[None]:
    """`on_function` is told of each `autograd.Function`."""

    def forward(function: Any, run: Callable[..., Any], *arguments: Any) -> Any:
        if recorder.is_paused:
            return run(*arguments)
        if on_function:
            on_function(function)
        given = arguments[internals.takes_context(function) :]
        return opaque(recorder, FunctionCall(function), given, lambda: run(*arguments))

    outer, _current.recorder = current_recorder(), recorder
    try:
        with internals.wrapping_forwards(forward), _Listener(recorder), recorder:
            yield
    finally:
        _current.recorder = outer


@contextmanager
def unobserved() -> Iterator[None]:
    """For netrt's own work within a call that may be being recorded."""
    if (recorder := current_recorder()) is None:
        yield
        return
    tracer = sys.gettrace()
    sys.settrace(None)
    try:
        with recorder.paused():
            yield
    finally:
        sys.settrace(tracer)


def opaque(
    recorder: Recorder,
    op: Any,
    arguments: Sequence[Any],
    run: Callable[[], Any],
    is_followed: bool = True,
) -> Any:
    """Run something that becomes one node. It `is_followed` by autograd, whatever the mode now."""
    tensors = [x for x in arguments if isinstance(x, Tensor)]
    with recorder.paused():
        versions = [*map(internals.version_of, tensors)]
        result = run()
        if versions != [*map(internals.version_of, tensors)]:
            recorder.refuse(f"{op} writes to its argument")
        is_one = isinstance(result, Tensor)
        results = [
            y.view_as(y) if any(y is x for x in tensors) else y
            for y in ([result] if is_one else result)
        ]
        try:
            if not all(isinstance(x, Tensor) or _is_plain(x) for x in arguments):
                raise Unreplayable(f"{op} takes more than tensors and numbers")
            with torch.set_grad_enabled(is_followed):
                recorder.operation(op, arguments, {}, results)
            for x, y in ((x, y) for x in tensors for y in results if y is not None):
                if internals.address_of(x) == internals.address_of(y):
                    recorder.alias(x).storage.is_entangled = True
                    recorder.alias(y).storage.is_entangled = True
        except Unreplayable as error:
            recorder.refuse(str(error))
    return results[0] if is_one else tuple(results)


def _is_plain(x: object) -> bool:
    return all(map(_is_plain, x)) if isinstance(x, tuple | list) else isinstance(x, _PLAIN)


class _Listener(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        recorder, name, kwargs = self._recorder, getattr(func, "__name__", ""), kwargs or {}
        if name not in _NOTABLE or recorder.is_paused or recorder.refusal:
            return func(*args, **kwargs)
        if name in _ATTRIBUTES:
            attribute = getattr(func.__self__, "__name__", "")  # type: ignore[attr-defined]
            if attribute == "requires_grad" and name == "__set__":
                self._set_requires_grad(*args)
            elif name != "__get__" or attribute in ("grad", "_grad"):
                recorder.refuse(f"it uses a tensor's .{attribute}")
        elif name == "requires_grad_":
            self._set_requires_grad(*(*args, kwargs.get("requires_grad", True))[:2])
        elif name == "detach_" and not args[0].requires_grad:
            pass
        elif name == "detach_":
            recorder.detach(args[0])
        elif name in _REFUSED:
            recorder.refuse(_REFUSED[name])
        elif name in _READS:
            count = recorder.operations
            result = func(*args, **kwargs)
            self._pin(args[:1] if recorder.operations == count else ())
            return result
        elif name in _READ_LENGTHS:
            given = [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)]
            self._pin([x for x in given if x.ndim < 2 and x.dtype in (torch.int32, torch.int64)])
            with internals.without_onednn():  # in which an LSTM would be one opaque operation
                return func(*args, **kwargs)
        else:  # a list of tensors may be read as numbers
            parts = args[1] if name not in _MAKERS and type(args[1]) is tuple else args
            listed = [x for x in (*parts, *kwargs.values()) if isinstance(x, list | tuple)]
            self._pin(internals.pytree.tree_leaves(listed) if listed else ())
        return func(*args, **kwargs)

    def _set_requires_grad(self, x: Tensor, is_on: bool) -> None:
        """Nobody can see the gradient of a new leaf. If it is returned, its replay fails."""
        if x.requires_grad != is_on and not (is_on and self._recorder.is_new(x)):
            self._recorder.refuse(_REFUSED["requires_grad_"])

    def _pin(self, values: Sequence[Any]) -> None:
        for x in values:
            if isinstance(x, Tensor):
                with self._recorder.paused():
                    try:
                        self._recorder.pin(x)
                    except Unreplayable as error:
                        self._recorder.refuse(str(error))


_NOTABLE = frozenset(
    [
        *_REFUSED,
        *_READ_LENGTHS,
        *_READS,
        *_MAKERS,
        *_ATTRIBUTES,
        "__getitem__",
        "__setitem__",
        "detach_",
    ]
)
