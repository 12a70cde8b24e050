"""Rewriting nodes as those that have a rule: by recording their decompositions, without data."""

import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from netrt.errors import Error
from netrt.torch import internals
from netrt.torch.decompositions import DECOMPOSITIONS
from netrt.torch.probes import in_default_modes
from netrt.torch.replay.blocks import (
    Block,
    CustomGradient,
    FunctionCall,
    Loop,
    Node,
    Operand,
    Slot,
    Type,
    alone,
    aten,
    closed,
    inlined,
)
from netrt.torch.replay.recorder import Recorder

_LOG = logging.getLogger("netrt.torch")
_DEEPEST = 12
_OUT_OF_PLACE = {"normal_": "normal_functional"}


def expanded(block: Block, depth: int = 0) -> Block:
    """What cannot be expanded stays as it is, for lowering to refuse."""
    nodes: list[Node] = []
    results: dict[Node, Sequence[Operand]] = {x: [Operand(x)] for x in block.inputs}

    def new(x: Operand) -> Operand:
        return results[x.node][x.result].viewed(*x.views)

    for node in block.nodes:
        operands = [*map(new, node.operands)]
        if depth < _DEEPEST and _decomposition(node.op) and (parts := _parts(alone(node), depth)):
            first = len(nodes)
            results[node] = inlined(parts, operands, nodes, node.source)
            for part in nodes[first:]:
                if part.layout is not None and len(part.layout) == len(node.layout or ()):
                    part.layout = node.layout
        else:
            nodes.append(copy := node.on(operands))
            if type(node.op) is Loop:
                copy.op = node.op._replace(body=expanded(node.op.body))
            results[node] = [Operand(copy, result) for result in range(len(node.types))]
    return Block(block.inputs, nodes, [*map(new, block.outputs)])


def _decomposition(op: Any) -> Callable[..., Any] | None:
    if type(op) is FunctionCall:
        return op.function.forward  # type: ignore[no-any-return]
    if not hasattr(op, "overloadpacket") or not internals.written_arguments(op):
        return DECOMPOSITIONS.get(op) if hasattr(op, "overloadpacket") else None
    name = op.overloadpacket.__name__
    pure = getattr(aten, _OUT_OF_PLACE.get(name, name.removesuffix("_")), None)
    if pure is None or pure is op.overloadpacket:
        return None
    defaults = internals.defaults_of(op)  # without which the overload might be another
    return lambda x, *args, **kwargs: pure(x, *args, *defaults[1 + len(args) :], **kwargs).to(
        x.dtype
    )


def _parts(single: Block, depth: int) -> Block | None:
    """A Function is asked each time, since Python values may decide what it does."""
    (node,) = single.nodes
    try:
        return (
            in_default_modes(lambda: _custom_gradient(node))
            if type(node.op) is FunctionCall
            else _decomposed(single, depth)
        )
    except Exception:  # whatever PyTorch cannot do without data is left to it
        _LOG.debug("%s is not expanded", node.name, exc_info=True)
        return None


@functools.lru_cache(4096)
def _decomposed(single: Block, depth: int) -> Block | None:
    (node,) = single.nodes
    decomposition: Any = _decomposition(node.op)

    def run(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        args, kwargs = node.call(tensors)
        result = decomposition(*args, **kwargs)
        if result is NotImplemented:
            raise Error("it has no decomposition for these arguments")
        return result if isinstance(result, tuple | list) else [result]

    block = in_default_modes(lambda: _recorded(run, [x.type for x in node.operands]))
    if block.outputs[0].type != node.types[0] or len(block.outputs) != len(node.types):
        return None
    # A further result that serves PyTorch's own gradient may be left out, or be of another type.
    absent = Node(None, [((), torch.bool)])
    outputs = [
        y if y.type == node.types[i] else Operand(absent) for i, y in enumerate(block.outputs)
    ]
    return expanded(Block(block.inputs, [*block.nodes, absent], outputs), depth + 1)


def _custom_gradient(node: Node) -> Block:
    function, count = node.op.function, len(node.operands)
    places: list[int] = []

    def run(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        arguments, cotangents = node.call(tensors)[0], tensors[count:]
        context: Any = FunctionCtx()
        context.needs_input_grad = tuple(
            isinstance(x, Tensor) and x.is_floating_point() for x in arguments
        )
        result = function.forward(*[context][: internals.takes_context(function)], *arguments)
        if not internals.takes_context(function):
            function.setup_context(context, arguments, result)
        if hasattr(context, "non_differentiable") or getattr(function, "boxed_grads_call", False):
            raise Error("its backward does not take one gradient for each result")
        context.saved_tensors = getattr(context, "to_save", ())
        rule = function.backward if function.vjp is torch.autograd.Function.vjp else function.vjp
        found = rule(context, *cotangents)
        pairs = zip(node.arguments, found if isinstance(found, tuple) else [found], strict=False)
        gradients = dict(enumerate(g for slot, g in pairs if slot is Slot.TENSOR))
        places.extend(
            at for at, g in gradients.items() if g is not None and tensors[at].is_floating_point()
        )
        fitted = (
            gradients[at].sum_to_size(tensors[at].shape).to(tensors[at].dtype) for at in places
        )
        return [*(result if isinstance(result, tuple) else [result]), *fitted]

    types: Any = [*(x.type for x in node.operands), *node.types]
    body = expanded(_recorded(run, types))
    if any(part.has_effect for part in body.nodes):
        raise Error("it draws numbers, or reads values")
    whole = Node(CustomGradient(body, tuple(places)), node.types, node.operands)
    return Block(
        [x.node for x in node.operands],
        [whole],
        [Operand(whole, i) for i in range(len(node.types))],
    )


def _recorded(run: Callable[[Sequence[Tensor]], Sequence[Tensor]], types: Sequence[Type]) -> Block:
    def adopt(x: Tensor) -> None:
        if not any(x is each for each in tensors):
            raise Error("it reads a tensor that it was not given")

    with internals.without_data(), torch.no_grad():
        tensors = [torch.empty(shape, dtype=dtype) for shape, dtype in types]
        recorder = Recorder(adopt)
        inputs = [recorder.read(x) for x in tensors]
        with recorder:
            results = run(tensors)
        outputs = [*map(recorder.read, results)]
    if recorder.refusal or recorder.originals:
        raise Error(recorder.refusal or "it writes to its argument")
    constants = {node: Node(Constant(x), node.types) for node, x in recorder.literals.items()}
    block, read = closed(recorder.nodes, outputs)
    nodes = [*constants.values()]
    given = [Operand(constants.get(x.node, x.node)) for x in read]
    return Block([x.node for x in inputs], nodes, inlined(block, given, nodes))


class Constant:
    """A tensor that a decomposition makes of Python numbers."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self._text = tensor, repr(tensor.tolist())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)
