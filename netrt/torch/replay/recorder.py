"""Turning the ATen operations of a real call into nodes, as they happen."""

import functools
import sys
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from netrt.torch import internals
from netrt.torch.places import is_library
from netrt.torch.replay.blocks import (
    Node,
    Operand,
    Slot,
    Source,
    Special,
    Type,
    Unreplayable,
    aten,
    new_input,
    where,
)
from netrt.torch.replay.memory import Memory
from netrt.torch.replay.views import SPLITS, VIEWS, Shape, View, Views, pieces, then

# They depend on where elements lie in memory, or write to operands without saying so.
_UNREPLAYABLE = ("as_strided", "resize", "set_", "cudnn_batch_norm", "miopen_batch_norm")
_TRACING_IS_SLOW = sys.version_info < (3, 12)  # from then on, it is turning it off that is slow
_TWO = Slot.TENSOR, Slot.TENSOR


class Storage(Memory):
    """The memory of a tensor that is no view."""

    __slots__ = ("has_gradient", "is_detached", "is_entangled", "is_written")

    def __init__(self, value: Operand, has_gradient: bool = False) -> None:
        super().__init__(value)
        self.has_gradient = has_gradient  # as far as a write behind autograd's back could tell
        self.is_entangled = False  # it shares elements with another, in a way that is not followed
        self.is_written = self.is_detached = False


class Alias(NamedTuple):
    tensor: Callable[[], Tensor | None]  # weakly, so that recording holds no memory
    storage: Storage
    views: Views


class Recorder(internals.PlainDispatchMode):  # type: ignore[no-untyped-call]
    """The call goes on whatever happens. `refusal` then tells why it cannot be replayed.

    `adopt` is asked about each tensor that the call did not make, and raises for an unknown one.
    """

    def __init__(self, adopt: Callable[[Tensor], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.nodes: list[Node] = []
        self.inputs: dict[Node, Tensor] = {}
        self.given: dict[Storage, Tensor] = {}  # the same tensors
        self.literals: dict[Node, Tensor] = {}
        self.originals: list[tuple[Tensor, Tensor]] = []  # written inputs, with their old values
        self.has_ties = False  # in some `topk`
        self.refusal: str | None = None
        self.is_paused, self.operations = False, 0
        self._adopt, self.tracks_gradients = adopt, torch.is_grad_enabled()
        self._aliases: dict[int, Alias] = {}
        self._literals: dict[Hashable, Node] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.is_paused:
            return op(*args, **kwargs)
        if (kind := _kind_of(op)).composite:  # as under `inference_mode`, where autograd does not
            with self:
                return kind.composite(*args, **kwargs)
        for place in kind.written:
            self._keep_original(args[place] if place < len(args) else None)
        result = op(*args, **kwargs)
        if self.refusal is None:
            self.operations += 1
            if tracer := _TRACING_IS_SLOW and sys.gettrace():
                sys.settrace(None)
            try:
                kind.record(self, op, args, kwargs, result)
            except Unreplayable as error:
                self.refuse(str(error))
            finally:
                if tracer:
                    sys.settrace(tracer)
        return result

    @contextmanager
    def paused(self) -> Iterator[None]:
        before, self.is_paused = self.is_paused, True
        try:
            yield
        finally:
            self.is_paused = before

    def refuse(self, reason: str) -> None:
        self.refusal = self.refusal or f"{reason}, at {where(_source())}"

    def alias(self, tensor: Tensor) -> Alias:
        alias = self._aliases.get(id(tensor))
        if alias is None or alias.tensor() is not tensor:
            self._adopt(tensor)
            node = new_input((tuple(tensor.shape), tensor.dtype))
            alias = self._define(tensor, Storage(Operand(node), tensor.requires_grad))
            self.inputs[node] = self.given[alias.storage] = tensor
        return alias

    def is_new(self, tensor: Tensor) -> bool:
        """Whether the call has made it, and not as a view."""
        alias = self._aliases.get(id(tensor))
        if alias is None or alias.tensor() is not tensor:
            return False
        return not alias.views and alias.storage not in self.given

    def read(self, tensor: Tensor) -> Operand:
        _, storage, views = self.alias(tensor)
        return storage.read(views, self.emit)

    def emit(self, op: Any, kind: Type, operands: list[Operand], arguments: Any) -> Operand:
        self.nodes.append(node := Node(op, [kind], operands, arguments, source=_source()))
        return Operand(node)

    def literal(self, tensor: Tensor) -> Operand:
        """Equal ones are one, so that a loop which makes it in each step reads one value."""
        key = (
            tensor.dtype,
            tensor.shape,
            tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().tobytes(),
        )
        if key not in self._literals:
            self._literals[key] = node = new_input((tuple(tensor.shape), tensor.dtype))
            self.literals[node] = tensor.detach().clone()
        return Operand(self._literals[key])

    def pin(self, tensor: Tensor) -> None:
        """Its elements have been read. Call it while paused."""
        operands = [self.read(tensor), self.literal(tensor)]
        self.nodes.append(Node(Special.CHECK, (), operands, _TWO, source=_source()))

    def detach(self, tensor: Tensor) -> None:
        """In place. Its earlier views keep their gradients."""
        try:
            _, storage, views = self.alias(tensor)
        except Unreplayable as error:
            return self.refuse(str(error))
        storage.has_gradient = storage.is_detached = True
        self._define(tensor, storage, (*views, View("detach", tuple(tensor.shape))))
        return None

    def operation(self, op: Any, args: Any, kwargs: Any, result: Any, random: bool = False) -> Node:
        results = result if isinstance(result, tuple | list) else (result,)
        node = self._node(op, args, kwargs, results, random)
        is_hidden = self._is_hidden(args)
        for index, y in enumerate(results):
            if y is not None:
                views = (View("detach", tuple(y.shape)),) if is_hidden else ()
                self._define(y, Storage(Operand(node, index, views)))
        return node

    def _node(self, op: Any, args: Any, kwargs: Any, results: Any, random: bool = False) -> Node:
        operands: list[Operand] = []

        types: list[Type | None] = []
        for y in results:
            if y is not None and not (isinstance(y, Tensor) and y.layout is torch.strided):
                raise Unreplayable(f"{op} gives something other than dense tensors")
            types.append(None if y is None else (tuple(y.shape), y.dtype))
        arguments = self._slots(args, operands)
        keywords = (
            tuple(zip(kwargs, self._slots(kwargs.values(), operands), strict=True))
            if kwargs
            else ()
        )
        layout = None
        if random:
            layout = _layout(
                torch.empty_like(args[0]) if op.overloadpacket is aten.multinomial else results[0]
            )
        self.nodes.append(node := Node(op, types, operands, arguments, keywords, _source(), layout))
        return node

    def _slots(self, values: Any, operands: list[Operand]) -> tuple[Any, ...]:
        arguments = []
        for x in values:
            if type(x) is list or type(x) is tuple:
                x = self._slots(x, operands)
            elif isinstance(x, Tensor):
                operands.append(self.read(x))
                x = Slot.TENSOR
            arguments.append(x)
        return tuple(arguments)

    def _is_hidden(self, args: Any) -> bool:
        """Whether autograd is off here, but not for the call."""
        is_on = torch.is_grad_enabled()
        if is_on and not self.tracks_gradients and _any_requires_grad(args):
            raise Unreplayable("it turns gradients on")
        return self.tracks_gradients and not is_on

    def _define(self, tensor: Tensor, storage: Storage, views: Views = ()) -> Alias:
        self._aliases[id(tensor)] = alias = Alias(weakref.ref(tensor), storage, views)
        return alias

    def _keep_original(self, tensor: Any) -> None:
        if isinstance(tensor, Tensor) and self.refusal is None:
            try:
                storage = self.alias(tensor).storage
            except Unreplayable as error:
                return self.refuse(str(error))
            if not storage.is_written and (whole := self.given.get(storage)) is not None:
                self.originals.append((whole, whole.detach().clone()))
        return None

    # By the kind of an operation

    def _view(self, op: Any, args: Any, kwargs: Any, result: Tensor) -> None:
        x, name = args[0], _kind_of(op).name
        _, storage, views = self.alias(x)
        if result.dtype != x.dtype:
            return self._entangled(op, args, kwargs, result)
        if result is x and self.given.get(storage) is x:
            raise Unreplayable("it changes the shape of a tensor that it did not make")
        shape = views[-1].shape if views else storage.value.shape
        self._viewed(x, result, VIEWS[name](shape, tuple(result.shape), *args[1:], **kwargs))
        return None

    def _split(self, op: Any, args: Any, kwargs: Any, results: Sequence[Tensor]) -> None:
        dim = (*args[1 if op.overloadpacket is aten.unbind else 2 :], kwargs.get("dim", 0))[0]
        shapes = [tuple(y.shape) for y in results]
        for y, views in zip(results, pieces(tuple(args[0].shape), shapes, dim), strict=True):
            self._viewed(args[0], y, views)

    def _viewed(self, x: Tensor, result: Tensor, more: Views) -> None:
        _, storage, views = self.alias(x)
        if self._is_hidden([x]):
            more = (*more, View("detach", more[-1].shape))
        if more[-1].kind == "detach" and x.requires_grad:
            storage.has_gradient = True
        shape = storage.value.shape
        for view in more:
            views = then(views, shape, view)
        self._define(result, storage, views)

    def _entangled(self, op: Any, args: Any, kwargs: Any, result: Any) -> None:
        self.operation(op, args, kwargs, result)
        for x in (args[0], *(result if isinstance(result, tuple | list) else [result])):
            self.alias(x).storage.is_entangled = True

    def _in_place(self, op: Any, args: Any, kwargs: Any, result: Tensor) -> None:
        node = self._node(op, args, kwargs, [args[0]], _kind_of(op).is_random)
        self._write(args[0], Operand(node), args)

    def _copy(self, op: Any, args: Any, kwargs: Any, result: Tensor) -> None:
        """The result has nothing of the old value."""
        if result.requires_grad and not self.alias(result).views:  # it gets a gradient of zero
            self._in_place(op, args, kwargs, result)
            return
        value, (shape, dtype) = self.read(args[1]), (tuple(result.shape), result.dtype)
        if args[1].device != result.device:
            raise Unreplayable("it copies between devices")
        value = value.viewed(*VIEWS["expand"](value.shape, shape))
        copy = self.emit(aten._to_copy.default, (shape, dtype), [value], (Slot.TENSOR,))
        copy.node.keywords = (("dtype", dtype),)
        self._write(result, copy, args)

    def _write(self, target: Tensor, value: Operand, args: Sequence[Any]) -> None:
        _, storage, views = self.alias(target)
        brings = torch.is_grad_enabled() and _any_requires_grad(args)
        is_hidden = self._is_hidden(args) or any(view.kind == "detach" for view in views)
        if self.tracks_gradients and is_hidden:
            if brings or storage.has_gradient or target.requires_grad:
                raise Unreplayable("it writes to a tensor behind autograd's back")
            value = value.viewed(View("detach", value.shape))
        if storage.is_entangled:
            raise Unreplayable("it writes to a tensor that has a diagonal, or such a view")
        storage.has_gradient, storage.is_written = storage.has_gradient or brings, True
        if target.numel():
            storage.write(views, value, self.emit)
        elif brings:
            raise Unreplayable("it connects gradients through an empty tensor")

    def _batch_norm(self, op: Any, args: Any, kwargs: Any, result: Any) -> None:
        """In training it writes to its statistics."""
        if not args[5] or args[3] is None:
            self.operation(op, args, kwargs, result)
            return
        functional = aten._native_batch_norm_legit_functional.default
        node = self._node(functional, args, kwargs, [*result, *args[3:5]])
        views = (View("detach", tuple(result[0].shape)),) if self._is_hidden(args) else ()
        self._define(result[0], Storage(Operand(node, 0, views)))
        for index in 1, 2:
            self._define(result[index], Storage(Operand(node, index)))
            new = Operand(node, index + 2)
            self._write(args[index + 2], new.viewed(View("detach", new.shape)), ())

    def _top_k(self, op: Any, args: Any, kwargs: Any, result: Any) -> None:
        self.operation(op, args, kwargs, result)
        x, count, dim, largest = (*args, *internals.defaults_of(op)[len(args) :])[:4]
        if x.ndim and not self.has_ties:
            best = op(x, min(count + 1, x.shape[dim]), dim, largest)[0].movedim(dim, 0)
            self.has_ties = bool((best[1:] == best[:-1]).any())

    def _stack(self, op: Any, args: Any, kwargs: Any, result: Tensor) -> None:
        """As a concatenation."""
        axis, shape = (*args, kwargs.get("dim", 0))[1] % result.ndim, tuple(result.shape)
        node = self.operation(aten.cat.default, (args[0], axis), {}, result)
        row = View("reshape", (*shape[:axis], 1, *shape[axis + 1 :]))
        node.operands = [x.viewed(row) for x in node.operands]

    def _lifted(self, op: Any, args: Any, kwargs: Any, result: Tensor) -> None:
        """What `torch.tensor` made. Its memory may be a NumPy array's."""
        with self.paused(), internals.with_data():
            if (x := args[0]).ndim:
                value = self.emit(
                    aten.clone.default, (tuple(x.shape), x.dtype), [self.literal(x)], (Slot.TENSOR,)
                )
            else:
                value = self.emit(aten.scalar_tensor.default, ((), x.dtype), [], (x.item(),))
                value.node.keywords = (("dtype", x.dtype), ("device", x.device))
        self._define(result, Storage(value))

    def _item(self, op: Any, args: Any, kwargs: Any, result: Any) -> None:
        """Or an assertion, whose operand was true."""
        x, value = self.read(args[0]).viewed(View("reshape", ())), result
        if value is None:
            x, value = self.emit(aten.ne.Scalar, ((), torch.bool), [x], (Slot.TENSOR, 0)), True
        self.nodes.append(Node(Special.CHECK, (), [x], (Slot.TENSOR, value), source=_source()))


class _Kind(NamedTuple):
    name: str
    record: Callable[..., object]
    written: Sequence[int] = ()  # among its arguments
    is_random: bool = False
    composite: Callable[..., Any] | None = None


def _refused(recorder: Recorder, op: Any, *_: Any) -> None:
    raise Unreplayable(f"netrt cannot follow what {op} does to memory")


_KINDS: dict[int, _Kind] = {}  # an operation lives for ever, and its own hash is slow


def _kind_of(op: Any) -> _Kind:
    return _KINDS.get(id(op)) or _KINDS.setdefault(id(op), _classified(op))


def _classified(op: Any) -> _Kind:
    if not hasattr(op, "overloadpacket"):  # it takes functions
        return _Kind(str(op), _refused)
    if op.namespace == "prim":  # a tensor without data is asked for its device
        return _Kind(str(op), lambda *_: None)
    name, written = op.overloadpacket.__name__, internals.written_arguments(op)
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    own: dict[str, Callable[..., object]] = {
        **dict.fromkeys(VIEWS, Recorder._view),
        **dict.fromkeys(["t_", "transpose_", "squeeze_", "unsqueeze_"], Recorder._view),
        **dict.fromkeys(SPLITS, Recorder._split),
        **dict.fromkeys(["_local_scalar_dense", "_assert_async"], Recorder._item),
        "stack": Recorder._stack,
        "copy_": Recorder._copy,
        "lift_fresh": Recorder._lifted,
        "native_batch_norm": Recorder._batch_norm,
        "topk": Recorder._top_k,
        "_linalg_check_errors": lambda *_: None,  # whoever runs the solver checks it
    }
    if op is aten.equal.default:
        return _Kind(
            name, _refused, composite=lambda x, y: x.shape == y.shape and bool((x == y).all())
        )
    if op is aten.allclose.default:
        return _Kind(name, _refused, composite=lambda *x, **y: bool(torch.isclose(*x, **y).all()))
    if internals.is_composite(op):
        return _Kind(name, _refused, composite=op.decompose)
    if op.namespace == "aten" and name in own and written in ([], [0]):
        changed = {"native_batch_norm": [3, 4], "copy_": [0]}.get(name, [])
        return _Kind(name.rstrip("_"), own[name], changed)
    if (
        name.startswith(_UNREPLAYABLE)
        or written not in ([], [0])
        or torch.Tag.inplace_view in op.tags
    ):
        return _Kind(name, _refused)
    if written:
        return _Kind(name, Recorder._in_place, written, is_random)
    if op.is_view:
        return _Kind(name, Recorder._entangled)
    return _Kind(name, functools.partial(Recorder.operation, random=is_random))


def _any_requires_grad(args: Any) -> bool:
    if isinstance(args, list | tuple):
        return any(map(_any_requires_grad, args))
    return isinstance(args, Tensor) and args.requires_grad


def _layout(x: Tensor) -> Shape:
    """Which element gets which random number goes by the order in memory."""
    order = tuple(sorted(range(x.ndim), key=lambda axis: -x.stride()[axis]))
    if x.is_contiguous():
        return tuple(range(x.ndim))
    if not x.permute(order).is_contiguous():
        raise Unreplayable("it draws random numbers into a part of a tensor")
    return order


def _source() -> Source:
    frame: Any = sys._getframe(2)
    while frame and is_library(frame.f_code.co_filename):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else ("", 0)
