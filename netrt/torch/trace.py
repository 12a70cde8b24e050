"""A traced step, and which of its operations need to be in the loop."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from netrt.torch.internals import ShapeEnv, expression_of, guards_hold, pytree
from netrt.torch.tensors import working_type

SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_OWN = "cell."  # before the name of a blob that is one of the cell's tensors


class Row(NamedTuple):
    """The type of an input or a state, and its shape after the batch axis."""

    dtype: torch.dtype
    shape: tuple[int, ...]

    @classmethod
    def of(cls, tensor: Tensor, skip: int = 1) -> "Row":
        return cls(working_type(tensor.dtype), tuple(map(int, tensor.shape[skip:])))


class States(NamedTuple):
    """How a cell's state is nested, and what its tensors are like."""

    nesting: pytree.TreeSpec
    rows: tuple[Row, ...]

    def __hash__(self) -> int:
        return hash(self.rows)  # not every version of PyTorch can hash the nesting


@dataclass
class Trace:
    """A node's `meta["val"]` is its result, as a tensor without data or as a symbol."""

    x: fx.Node
    states: list[fx.Node]
    weights: dict[str, fx.Node]  # those of the cell's tensors that the step reads
    captured: dict[fx.Node, Tensor]  # tensors that it reads from anywhere else
    literals: dict[fx.Node, Tensor]  # and those that it makes with `torch.tensor`
    nodes: list[fx.Node]  # the operations
    results: list[fx.Node]  # the output comes first; it may be the first state too
    nesting: pytree.TreeSpec  # of the next states; if the cell got None, of the results
    batch: Any  # its symbol, or None
    shapes: ShapeEnv

    @property
    def next_states(self) -> list[fx.Node]:
        return self.results[-len(self.states) :]

    def holds_for(self, rows: int) -> bool:
        """Whether the cell would take the same path at this batch size."""
        if self.batch is None:
            return bool(rows == self.x.meta["val"].shape[0])
        return guards_hold(self.shapes, self.batch, rows)

    @cached_property
    def invariants(self) -> set[fx.Node]:
        """The weights, and what follows from them alone. PyTorch computes it before the loop."""
        invariant, varying = {*self.weights.values(), *self.captured}, {self.x, *self.states}
        for node in self.nodes:
            if is_random(node) or symbols_in(node) or not varying.isdisjoint(node.all_input_nodes):
                varying.add(node)
            elif not invariant.isdisjoint(node.all_input_nodes):
                invariant.add(node)
        # A product in the loop reads a matrix in either order.
        return invariant - {
            node
            for node in invariant
            if node.target is torch.ops.aten.t.default and varying.issuperset(node.users)
        }

    @cached_property
    def operands(self) -> dict[str, fx.Node]:
        """The invariants that the loop reads, by the names of their blobs."""
        inside = (node for node in self.nodes if node not in self.invariants)
        read = [*(x for node in inside for x in node.all_input_nodes), *self.results]
        names = {node: _OWN + name for name, node in self.weights.items()}
        nodes = dict.fromkeys(node for node in read if node in self.invariants)
        return {names.get(node, f"weight_{index}"): node for index, node in enumerate(nodes)}

    def operand_values(self, tensors: Mapping[str, Tensor], device: torch.device) -> list[Tensor]:
        if all(name.startswith(_OWN) for name in self.operands):  # the usual case, and quick
            return [tensors[name.removeprefix(_OWN)] for name in self.operands]
        return self.evaluate(self.operands.values(), tensors, device)

    def evaluate(
        self,
        wanted: Iterable[fx.Node],
        tensors: Mapping[str, Tensor],
        device: torch.device,
        arguments: Sequence[Tensor] = (),
    ) -> list[Tensor]:
        """The values of some nodes, by PyTorch. The arguments are x and the states."""
        wanted = list(wanted)
        needed, pending = set(), list(wanted)
        while pending:
            if (node := pending.pop()) not in needed:
                needed.add(node)
                pending += node.all_input_nodes
        given = dict(zip([self.x, *self.states], arguments, strict=False))
        given |= {node: tensors[name] for name, node in self.weights.items()}
        given |= {n: tensor.to(device) for n, tensor in (self.captured | self.literals).items()}
        values = {n: x.to(working_type(x.dtype)) for n, x in given.items() if n in needed}
        with torch.autocast(device.type, enabled=False):
            for node in filter(needed.__contains__, self.nodes):
                args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
                placed = {"device": device} if "device" in kwargs else {}
                target: Any = node.target
                values[node] = target(*args, **{**kwargs, **placed})
        return [values[node] for node in wanted]


def is_random(node: fx.Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def symbols_in(node: fx.Node) -> set[Any]:
    """Those in its results, or in their shapes."""
    results = pytree.tree_leaves(node.meta.get("val"))
    numbers = (n for y in results for n in (y.shape if isinstance(y, Tensor) else [y]))
    return {s for n in numbers if isinstance(n, SYMBOLS) for s in expression_of(n).free_symbols}


def source_of(node: fx.Node) -> str:
    """The user's call that an operation came from."""
    return str(node.meta.get("stack_trace") or "the cell")
