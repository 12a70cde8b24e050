"""Which nodes netrt computes and which PyTorch does, and running them in their order."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from netrt.devices.device import HOST, Device
from netrt.errors import Error
from netrt.torch import internals
from netrt.torch.replay.blocks import (
    Block,
    FunctionCall,
    Loop,
    Node,
    Operand,
    ProgramCall,
    Special,
    TopK,
    alone,
    aten,
    closed,
    where,
)
from netrt.torch.replay.expansion import expanded
from netrt.torch.replay.kernels import CheckFailed, Kernels
from netrt.torch.replay.lowering import lowered
from netrt.torch.replay.segments import Segment
from netrt.torch.replay.views import View, applied

# In microseconds, roughly: an operation's overhead in eager and in a replay, and a native call's.
EAGER_COST, _REPLAY_COST, _NATIVE_COST = 3, 8, 100
# PyTorch's own kernels are as quick or quicker beyond so many multiplications.
_LARGE = {aten.convolution.default: 1 << 22, aten.mm.default: 1 << 28, aten.addmm.default: 1 << 28}
_MOST_NODES = 3000  # in one segment, which takes time to compile


class Stage(NamedTuple):
    run: Callable[[Sequence[Tensor]], Sequence[Tensor | None]]
    inputs: Sequence[Operand]
    outputs: Sequence[Operand]  # their views are not the readers'


class Plan:
    """A block as a function of tensors. Without `kernels`, PyTorch computes all of it.

    `left` has the nodes that stay with PyTorch for a cause of their own, with that. With `whole`,
    size is no cause. `may_vary` tells the inputs that are not weights.
    """

    def __init__(
        self,
        block: Block,
        kernels: Kernels | None = None,
        device: Device | None = None,
        may_vary: Sequence[bool] = (),
        whole: bool = False,
    ) -> None:
        self.block, self._kernels, self._device, self._whole = block, kernels, device, whole
        self._weights = {x for x, varies in zip(block.inputs, may_vary, strict=False) if not varies}
        self.left: dict[Node, str] = {}
        self.native: set[Node] = set()
        self.cost = 0
        self._stages: list[Stage] = []
        used = _results_used(block)
        for is_native, group in itertools.groupby(block.nodes, lambda x: self._takes(x, used[x])):
            nodes = [*group]
            if is_native and self._is_worth(nodes):
                self._add_segment(nodes)
            else:
                for node in nodes:
                    self._add_node(node)
        last = {x[:2]: at for at, stage in enumerate(self._stages) for x in stage.inputs}
        self._dead: list[list[tuple[Node, int]]] = [[] for _ in self._stages]
        for value in last.keys() - {x[:2] for x in block.outputs}:
            self._dead[last[value]].append(value)

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        values: dict[Any, Any] = {
            (node, 0): x for node, x in zip(self.block.inputs, inputs, strict=True)
        }

        def value(x: Operand) -> Tensor:
            return functools.reduce(lambda y, view: applied(view, y), x.views, values[x[:2]])  # type: ignore[no-any-return]

        for (run, operands, outputs), dead in zip(self._stages, self._dead, strict=True):
            results = run([*map(value, operands)])
            values.update(zip((y[:2] for y in outputs), results, strict=True))
            for each in dead:
                del values[each]
        return [*map(value, self.block.outputs)]

    def _takes(self, node: Node, used: frozenset[int]) -> bool:
        if self._kernels is None:
            return False
        found = dict(_obstacles(node, used, self._whole))
        if self._device != HOST:  # whose kernels use the generator in ways of their own
            random = (x for x in Block((), [node], ()).walk() if x.layout is not None)
            found |= dict.fromkeys(random, "on a GPU only PyTorch can draw its random numbers")
        self.left |= found
        return not found

    def _is_worth(self, nodes: Sequence[Node]) -> bool:
        if sum(1 for _ in Block((), nodes, ()).walk()) > _MOST_NODES:
            self.left[nodes[0]] = f"over {_MOST_NODES} operations follow it that form no loop"
            return False
        return self._whole or _operations(nodes) * _REPLAY_COST > _NATIVE_COST

    def _add_segment(self, nodes: Sequence[Node]) -> None:
        assert self._kernels and self._device
        own = {*nodes}
        later = (x for node in self.block.nodes if node not in own for x in node.operands)
        uses = [x for x in (*later, *self.block.outputs) if x.node in own]
        followed = {x[:2] for x in uses if all(view.kind != "detach" for view in x.views)}
        outputs = [  # a needless gradient could lead into a graph that has been freed
            x if x[:2] in followed else x.viewed(View("detach", x.shape))
            for x in dict.fromkeys(Operand(*x[:2]) for x in uses)
        ]
        block, inputs = closed(nodes, outputs)
        may_vary = [x.node not in self._weights for x in inputs]
        segment = Segment(
            block, *self._kernels.find(block, may_vary, self._device), lambda x: Plan(block)(x)
        )
        self._stages.append(Stage(segment, inputs, outputs))
        self.native.update(block_node for block_node in Block((), nodes, ()).walk())
        self.cost += _NATIVE_COST

    def _add_node(self, node: Node) -> None:
        run: Callable[[Sequence[Tensor]], Any] = functools.partial(_run_node, node)
        if type(loop := node.op) is Loop:
            varying = loop.carries + loop.sequences
            may_vary = [
                at < varying or x.node not in self._weights for at, x in enumerate(node.operands)
            ]
            body = Plan(loop.body, self._kernels, self._device, may_vary, self._whole)
            run = functools.partial(_run_loop, loop, body)
            self.cost += loop.steps * body.cost
            self.native |= body.native
        self.cost += _REPLAY_COST
        self._stages.append(
            Stage(run, node.operands, [Operand(node, i) for i in range(len(node.types))])
        )


def _operations(nodes: Sequence[Node]) -> int:
    return sum(
        x.op.steps * _operations(x.op.body.nodes)
        if type(x.op) is Loop
        else 100
        if type(x.op) is ProgramCall
        else 1
        for x in nodes
    )


def _results_used(block: Block) -> Mapping[Node, frozenset[int]]:
    used: dict[Node, frozenset[int]] = defaultdict(frozenset)
    for x in itertools.chain(block.outputs, *(node.operands for node in block.nodes)):
        used[x.node] |= {x.result}
    return used


def obstacles(block: Block, whole: bool = True) -> Iterator[tuple[Node, str]]:
    """The nodes that stay with PyTorch, and why."""
    used = _results_used(block)
    for node in block.nodes:
        yield from _obstacles(node, used[node], whole)


def _obstacles(node: Node, used: frozenset[int], whole: bool) -> Iterator[tuple[Node, str]]:
    if type(node.op) is Loop:
        yield from obstacles(node.op.body, whole)
    elif type(node.op) is TopK and node.op.has_ties:
        yield node, "only PyTorch knows the order in which its topk takes equal elements"
    elif not whole and node.op in _LARGE and _multiplications(node) > _LARGE[node.op]:
        yield node, f"PyTorch is as quick at so large a {node.name}"
    elif reason := _why_not(alone(node, sorted(used))):
        yield node, reason


def _multiplications(node: Node) -> int:
    assert node.types[0]
    each = (
        node.operands[1].shape[1:]
        if node.op is aten.convolution.default
        else node.operands[-1].shape[:1]
    )
    return math.prod(node.types[0][0]) * math.prod(each)


@functools.lru_cache(4096)
def _why_not(block: Block) -> str | None:
    (node,) = block.nodes
    try:
        lowered(expanded(block))
    except Error as error:
        return str(error) if node.name in str(error) else f"netrt lacks {node.name} here: {error}"
    except Exception as error:  # a rule has met arguments that it was not written for
        return f"netrt lacks {node.name} with these arguments ({error!r})"
    return None


def _run_node(node: Node, operands: Sequence[Tensor]) -> Sequence[Tensor | None]:
    op = node.op
    if node.layout is not None and operands and operands[0].ndim == len(node.layout):
        like = torch.empty_permuted(
            operands[0].shape, node.layout, dtype=operands[0].dtype, device=operands[0].device
        )
        operands = [like.copy_(operands[0]), *operands[1:]]
    args, kwargs = node.call(operands, Tensor.item)
    if op is Special.CHECK:
        x, y = args[0], torch.as_tensor(args[1], dtype=args[0].dtype, device=args[0].device)
        if not ((x == y) | ((x != x) & (y != y))).all():
            raise CheckFailed(lambda: f"Python read another value, in {where(node.source)}")
        return ()
    if type(op) in (FunctionCall, ProgramCall):
        result = (op.function.apply if type(op) is FunctionCall else op.run)(*args)
    else:
        if type(op) is not TopK and internals.written_arguments(op):
            args[0] = args[0].clone()
        checked = {"check_errors": True} if node.name.endswith("_ex") else {}
        result = op(*args, **kwargs | checked)
    results = result if isinstance(result, tuple | list) else [result]
    if len(results) != len(node.types) or any(
        kind and y.shape != kind[0] for y, kind in zip(results, node.types, strict=True)
    ):
        raise CheckFailed(lambda: f"{node.name} gave another shape, in {where(node.source)}")
    return results


def _run_loop(loop: Loop, body: Plan, operands: Sequence[Tensor]) -> list[Tensor]:
    _, steps, carries, sequences, stacks = loop
    results, stacked = [*operands], []
    rows = [x.unbind() for x in operands[carries : carries + sequences]]
    for step in range(steps):
        results = body(
            [*results[:carries], *(x[step] for x in rows), *operands[carries + sequences :]]
        )
        stacked.append(results[carries : carries + stacks])
    return [*map(torch.stack, zip(*stacked, strict=True)), *results[carries + stacks :]]
