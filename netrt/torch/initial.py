"""What `state=None` stands for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx, nn

from netrt.errors import Error
from netrt.torch.internals import pytree
from netrt.torch.tensors import working_type
from netrt.torch.trace import Row, States, Trace
from netrt.torch.tracing import CellFailure, states_in, trace

StateSize = int | torch.Size | Sequence[int | Sequence[int]]

_GUESSED_COUNTS = (2, 3, 4, 5, 6, 1)  # of the states in a tuple


@dataclass
class Start:
    """Zeros, or the values that a cell makes for itself when it gets None."""

    states: States
    step: Trace  # of the cell with a state
    first: Trace | None = None  # and with None
    made: dict[int, fx.Node] = field(default_factory=dict)  # the states' nodes in `first`

    def holds_for(self, rows: int) -> bool:
        return all(each.holds_for(rows) for each in (self.step, self.first) if each)

    def values(self, x_t: Tensor, tensors: Mapping[str, Tensor]) -> list[Tensor]:
        """PyTorch computes them, so that a learned initial state gets its gradient."""
        first = self.first or self.step
        values = first.evaluate(self.made.values(), tensors, x_t.device, [x_t])
        made = dict(zip(self.made, values, strict=True))
        return [
            made[i] if i in made else x_t.new_zeros((len(x_t), *row.shape), dtype=row.dtype)
            for i, row in enumerate(self.states.rows)
        ]


def find_start(
    cell: nn.Module, x: Row, rows: int, size: StateSize | None, tensors: Mapping[str, Tensor]
) -> Start:
    floats = [t.dtype for t in tensors.values() if t.is_floating_point()] or [torch.float32]
    dtype = x.dtype if x.dtype.is_floating_point else working_type(floats[0])
    if size is not None:
        return _zeros(cell, x, rows, size, dtype)
    try:
        first = trace(cell, x, None, rows)
    except CellFailure as failure:
        failures = {str(failure): "None"}
    else:
        return _own_start(cell, x, rows, first, tensors)
    if isinstance(width := getattr(cell, "hidden_size", None), int):
        # One tensor comes last, because `h, c = state` would take it apart by its rows.
        guesses: list[StateSize] = [*((width,) * n for n in _GUESSED_COUNTS), width]
        for guess in guesses:
            try:
                return _zeros(cell, x, rows, guess, dtype)
            except CellFailure as failure:
                failures.setdefault(str(failure), f"zeros of the sizes {guess}")
        if len(failures) == 1:  # so the state is not at fault
            raise CellFailure(*failures)
    raise Error(
        f"cannot tell the initial state of {type(cell).__name__}: pass a state, or give Recurrent "
        "a state_size. The cell fails"
        + "".join(f"\n  with {state}: {failure}" for failure, state in failures.items())
    )


def _zeros(cell: nn.Module, x: Row, rows: int, size: StateSize, dtype: torch.dtype) -> Start:
    is_one = isinstance(size, int | torch.Size)
    sizes: Any = [size] if is_one else size
    shapes = [(each,) if isinstance(each, int) else tuple(each) for each in sizes]
    nesting = pytree.tree_structure(0 if is_one else (0,) * len(shapes))
    states = States(nesting, tuple(Row(dtype, shape) for shape in shapes))
    return Start(states, trace(cell, x, states, rows))


def _own_start(
    cell: nn.Module, x: Row, rows: int, first: Trace, tensors: Mapping[str, Tensor]
) -> Start:
    """Where the step reads a state, the first step reads what the cell has made instead."""
    states, step = _second_step(cell, x, rows, first)
    matches = _Matches(step, first)
    if matches.pair(step.results, first.results):
        nodes = {index: matches.nodes.get(node) for index, node in enumerate(step.states)}
        start = Start(
            states, step, first, {i: node for i, node in nodes.items() if node is not None}
        )
    else:  # it may leave out the terms that would be zero
        start = Start(states, step)
    is_complete = start.first is not None or first.weights.keys() <= step.weights.keys()
    if is_complete and _gives_first_step(start, first, x, rows, tensors):
        return start
    raise Error(
        f"{type(cell).__name__} does something else with None than to make a state and take its "
        "usual step: pass a state"
    )


def _second_step(cell: nn.Module, x: Row, rows: int, first: Trace) -> tuple[States, Trace]:
    result = pytree.tree_unflatten([node.meta["val"] for node in first.results], first.nesting)
    failures = []
    for state in states_in(result):
        tensors, nesting = pytree.tree_flatten(state)
        states = States(nesting, tuple(map(Row.of, tensors)))
        try:
            return states, trace(cell, x, states, rows)
        except CellFailure as failure:
            failures.append(str(failure))
    raise CellFailure("; or with its second result as the state, ".join(failures))


class _Matches:
    """For nodes of one graph, the nodes of another that play the same part."""

    def __init__(self, step: Trace, first: Trace) -> None:
        self._states = set(step.states)
        self.nodes = {step.x: first.x}
        self.nodes |= {n: first.weights[k] for k, n in step.weights.items() if k in first.weights}

    def pair(self, ours: Any, theirs: Any) -> bool:
        pending = [(ours, theirs)]
        while pending:
            a, b = map(_uncopied, pending.pop())
            if isinstance(a, list | tuple) and isinstance(b, list | tuple) and len(a) == len(b):
                pending += zip(a, b, strict=True)
            elif not isinstance(a, fx.Node) or not isinstance(b, fx.Node):
                if a != b:
                    return False
            elif a in self.nodes:
                if self.nodes[a] is not b:
                    return False
            elif isinstance(a.meta.get("val"), torch.SymInt) or a.op == b.op == "get_attr":
                continue
            elif a in self._states:
                self.nodes[a] = b
            elif a.op == "call_function" and _kind(a) == _kind(b):
                self.nodes[a] = b
                pending.append((a.args, b.args))
            else:
                return False
        return True


def _uncopied(value: Any) -> Any:
    while isinstance(value, fx.Node) and value.target is torch.ops.aten.clone.default:
        value = value.args[0]
    return value


def _kind(node: fx.Node) -> str:
    return str(node.target).replace("_unsafe_", "")


def _gives_first_step(
    start: Start, first: Trace, x: Row, rows: int, tensors: Mapping[str, Tensor]
) -> bool:
    generator, host = torch.Generator().manual_seed(0), torch.device("cpu")

    def example(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Small positive floats, since weights that start as zeros would hide a difference."""
        values = torch.rand(shape, generator=generator, device=host) / (max(shape[-1:] or [1]) + 1)
        return values.to(working_type(dtype))

    x_t = example((rows, *x.shape), x.dtype)
    given = {
        name: example(tensor.shape, tensor.dtype) if tensor.is_floating_point() else tensor.cpu()
        for name, tensor in tensors.items()
    }
    results = []
    for step in (first, start.step):
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            states = [] if step is first else start.values(x_t, given)
            results.append(step.evaluate(step.results, given, host, [x_t, *states]))
    pairs = zip(*results, strict=True)
    return all(torch.allclose(a, b, rtol=1e-4, atol=1e-7, equal_nan=True) for a, b in pairs)
