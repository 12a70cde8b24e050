"""A traced step, and which of its operations need to be in the loop."""

import dataclasses
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, fx, nn

from netrt.torch.internals import expression_of, pytree
from netrt.torch.sizes import SYMBOLS, Sizes, evaluated
from netrt.torch.tensors import working_type

OWN = "cell."  # before the name of one of the cell's tensors

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]  # of a step's inputs, states and tensors


class RowType(NamedTuple):
    """The type of an input or a state, and its shape after the batch axis."""

    dtype: torch.dtype
    shape: tuple[int, ...]

    @classmethod
    def of(cls, tensor: Tensor, skip: int = 1) -> "RowType":
        return cls(working_type(tensor.dtype), tuple(tensor.shape[skip:]))


class Nested(NamedTuple):
    """How a step's input or state is nested, and what its tensors are like."""

    nesting: pytree.TreeSpec
    rows: tuple[RowType, ...]

    @property
    def types(self) -> Hashable:
        """Not every version of PyTorch can hash a nesting."""
        outline = None if self.nesting.is_leaf() else repr(self.nesting)
        return outline, *((row.dtype, len(row.shape)) for row in self.rows)


def names_for(stem: str, nesting: pytree.TreeSpec) -> list[str]:
    return [stem] if nesting.is_leaf() else [f"{stem}_{i}" for i in range(nesting.num_leaves)]


def state_names(count: int) -> list[str]:
    return [f"state_{index}" for index in range(count)]


@dataclass(frozen=True)
class CellCall:
    """A call of a cell, without data. It gets None if there are no `states`."""

    cell: nn.Module
    tensors: Mapping[str, Tensor]
    x: Nested
    states: Nested | None
    rows: int
    varying: Collection[tuple[str, int]]  # the axes, besides the batch, that are to be symbolic

    @cached_property
    def arguments(self) -> dict[str, RowType]:
        states = self.states.rows if self.states else ()
        names = [*names_for("x", self.x.nesting), *state_names(len(states))]
        return dict(zip(names, (*self.x.rows, *states), strict=True))

    @cached_property
    def shapes(self) -> Shapes:
        batched = {name: (self.rows, *row.shape) for name, row in self.arguments.items()}
        return batched | {OWN + name: tensor.shape for name, tensor in self.tensors.items()}

    def with_rows(self, rows: int) -> "CellCall":
        return dataclasses.replace(self, rows=rows)

    def with_states(self, states: Nested) -> "CellCall":
        return dataclasses.replace(self, states=states)


@dataclass
class StepTrace:
    """A node's `meta["val"]` is its result, as a tensor without data or as a symbol."""

    sequences: dict[str, fx.Node]  # the step's inputs
    states: dict[str, fx.Node]
    weights: dict[str, fx.Node]  # those of the cell's tensors that it reads, or whose shape varies
    captured: dict[fx.Node, Tensor]  # tensors that it reads from anywhere else
    literals: dict[fx.Node, Tensor]  # and those that it makes with `torch.tensor`
    nodes: list[fx.Node]  # the operations
    results: list[fx.Node]  # any outputs, and then the next states
    nesting: pytree.TreeSpec  # of the next states; if the cell got None, of the results
    output_nesting: pytree.TreeSpec  # without outputs of its own, that of the first state
    declared: dict[str, tuple[Any, ...]]  # its `Shapes`, in ints and SymPy's symbols
    guards: list[Any]  # what those symbols must satisfy for the cell to take this path
    fed: Collection[str] = ()  # those of the weights that an exported model takes as inputs

    @property
    def arguments(self) -> dict[str, fx.Node]:
        return self.sequences | self.states

    @property
    def next_states(self) -> list[fx.Node]:
        return self.results[-len(self.states) :]

    @property
    def output_names(self) -> list[str]:
        return [*names_for("output", self.output_nesting), *(f"final_{x}" for x in self.states)]

    @property
    def is_random(self) -> bool:
        return any(map(is_random, self.nodes))

    def sizes_for(self, shapes: Shapes) -> Sizes | None:
        """The value of each symbol, if the cell would take the same path at these shapes."""
        sizes: dict[Any, int] = {}
        for name, declared in self.declared.items():
            for axis, (size, actual) in enumerate(zip(declared, shapes[name], strict=True)):
                is_batch = axis == 0 and not name.startswith(OWN)
                if isinstance(size, int):
                    fits = size == actual
                else:  # PyTorch counts on symbols of 2 or more
                    fits = sizes.setdefault(size, actual) == actual and (is_batch or actual > 1)
                if not fits:
                    return None
        return sizes if all(evaluated(guard, sizes) for guard in self.guards) else None

    def holds_for(self, shapes: Shapes) -> bool:
        return self.sizes_for(shapes) is not None

    def depends_on_data(self, node: fx.Node) -> bool:
        return not self._symbols.issuperset(symbols_in(node))

    @cached_property
    def _symbols(self) -> set[Any]:
        return {size for shape in self.declared.values() for size in shape}

    @cached_property
    def invariants(self) -> set[fx.Node]:
        """The weights, and what follows from them alone. PyTorch computes it before the loop."""
        varying = {*self.arguments.values(), *(self.weights[name] for name in self.fed)}
        invariant = {*self.weights.values(), *self.captured} - varying
        for node in self.nodes:
            if (
                is_random(node)
                or self.depends_on_data(node)
                or not varying.isdisjoint(node.all_input_nodes)
            ):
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
        """By name: the invariants that the loop reads, and the weights that tell it a size."""
        inside = (node for node in self.nodes if node not in self.invariants)
        read = [*(x for node in inside for x in node.all_input_nodes), *self.results]
        read = [x for x in read if x in self.invariants and isinstance(x.meta.get("val"), Tensor)]
        names = {x: name if name in self.fed else OWN + name for name, x in self.weights.items()}
        for name, node in self.weights.items():
            if name in self.fed or not all(isinstance(x, int) for x in self.declared[OWN + name]):
                read.append(node)
        return {names.get(x, f"weight_{i}"): x for i, x in enumerate(dict.fromkeys(read))}

    @cached_property
    def operand_shapes(self) -> dict[str, tuple[Any, ...]]:
        def shape(name: str, node: fx.Node) -> tuple[Any, ...]:
            own = self.declared.get(OWN + name if name in self.fed else name)
            sizes = node.meta["val"].shape
            return own or tuple(x if isinstance(x, int) else expression_of(x) for x in sizes)

        return {name: shape(name, node) for name, node in self.operands.items()}

    def operand_values(self, tensors: Mapping[str, Tensor], device: torch.device) -> list[Tensor]:
        if all(name.startswith(OWN) for name in self.operands):  # the usual case, and quick
            return [tensors[name.removeprefix(OWN)] for name in self.operands]
        return self.evaluate(self.operands.values(), tensors, device)

    def evaluate(
        self,
        wanted: Iterable[fx.Node],
        tensors: Mapping[str, Tensor],
        device: torch.device,
        arguments: Sequence[Tensor] = (),
    ) -> list[Tensor]:
        """The values of some nodes, by PyTorch. The arguments are the inputs and the states."""
        wanted = list(wanted)
        needed, pending = set(), list(wanted)
        while pending:
            if (node := pending.pop()) not in needed:
                needed.add(node)
                pending += node.all_input_nodes
        given = dict(zip(self.arguments.values(), arguments, strict=False))
        given |= {node: tensors[name] for name, node in self.weights.items()}
        given |= {n: tensor.to(device) for n, tensor in (self.captured | self.literals).items()}
        values = {n: x.to(working_type(x.dtype)) for n, x in given.items() if n in needed}
        with torch.autocast(device.type, enabled=False):
            for node in filter(needed.__contains__, self.nodes):
                args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
                placed: dict[str, Any] = {"device": device} if "device" in kwargs else {}
                target: Any = node.target
                if str(getattr(target, "overloadpacket", "")).endswith("_ex"):  # a solver
                    placed = {"check_errors": True}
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
