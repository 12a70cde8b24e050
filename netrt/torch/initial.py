"""What `state=None` stands for, or a first state that broadcasts."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, fx, nn

from netrt.errors import Error
from netrt.torch.internals import pytree
from netrt.torch.sizes import value_of
from netrt.torch.tensors import working_type
from netrt.torch.trace import CellCall, Nested, RowType, Shapes, StepTrace
from netrt.torch.tracing import CellFailure, example_of, new_state, states_in, trace

StateSize = int | torch.Size | Sequence[int | Sequence[int]]

_GUESSED_COUNTS = (2, 3, 4, 5, 6, 1)  # of the states in a tuple


@dataclass
class Start:
    """Zeros, or the values that a cell makes for itself when it gets None."""

    states: Nested
    step: StepTrace  # of the cell with a state
    first: StepTrace | None = None  # and with None
    made: dict[int, fx.Node] = field(default_factory=dict)  # the states' nodes in `first`

    def holds_for(self, shapes: Shapes) -> bool:
        return self.first is None or self.first.holds_for(shapes)

    def values(self, call: CellCall, x_t: Sequence[Tensor]) -> list[Tensor]:
        """PyTorch computes them, so that a learned initial state gets its gradient."""
        shapes: Any = [(call.rows, *row.shape) for row in self.states.rows]
        made = {}
        if first := self.first:
            values = first.evaluate(self.made.values(), call.tensors, x_t[0].device, x_t)
            made = dict(zip(self.made, values, strict=True))
            sizes, results = first.sizes_for(call.shapes) or {}, first.results[-len(shapes) :]
            shapes = [[value_of(size, sizes) for size in y.meta["val"].shape] for y in results]
        return [
            made[i] if i in made else x_t[0].new_zeros(shapes[i], dtype=row.dtype)
            for i, row in enumerate(self.states.rows)
        ]


def find_start(call: CellCall, size: StateSize | None) -> Start:
    dtypes = [*(row.dtype for row in call.x.rows), *(x.dtype for x in call.tensors.values())]
    dtype = working_type(next((x for x in dtypes if x.is_floating_point), torch.float32))
    if size is not None:
        return _zeros(call, size, dtype)
    try:
        first = trace(call)
    except CellFailure as failure:
        failures = {str(failure): "None"}
    else:
        return _own_start(call, first)
    if isinstance(width := getattr(call.cell, "hidden_size", None), int):
        # One tensor comes last, because `h, c = state` would take it apart by its rows.
        guesses: list[StateSize] = [*((width,) * n for n in _GUESSED_COUNTS), width]
        for guess in guesses:
            try:
                return _zeros(call, guess, dtype)
            except CellFailure as failure:
                failures.setdefault(str(failure), f"zeros of the sizes {guess}")
        if len(failures) == 1:  # so the state is not at fault
            raise CellFailure(*failures)
    raise Error(
        f"cannot tell the initial state of {type(call.cell).__name__}: pass a state, or give "
        "Recurrent a state_size. The cell fails"
        + "".join(f"\n  with {state}: {failure}" for failure, state in failures.items())
    )


def _zeros(call: CellCall, size: StateSize, dtype: torch.dtype) -> Start:
    is_one = isinstance(size, int | torch.Size)
    sizes: Any = [size] if is_one else size
    shapes = [(each,) if isinstance(each, int) else tuple(each) for each in sizes]
    nesting = pytree.tree_structure(0 if is_one else (0,) * len(shapes))
    states = Nested(nesting, tuple(RowType(dtype, shape) for shape in shapes))
    return Start(states, trace(call.with_states(states)))


def _own_start(call: CellCall, first: StepTrace) -> Start:
    """Where the step reads a state, the first step reads what the cell has made instead."""
    states, step = _second_step(call, first)
    matches, start = _Matches(step, first), Start(states, step, first)
    # If they do not match, it may leave out the terms that would be zero.
    if is_matched := matches.pair(step.results, first.results):
        nodes = enumerate(map(matches.nodes.get, step.states.values()))
        start.made = {index: node for index, node in nodes if node is not None}
    is_complete = is_matched or first.weights.keys() <= step.weights.keys()
    if is_complete and _gives_first_step(start, first, call):
        return start
    raise Error(
        f"{type(call.cell).__name__} does something else with None than to make a state and take "
        "its usual step: pass a state"
    )


def _second_step(call: CellCall, first: StepTrace) -> tuple[Nested, StepTrace]:
    result = pytree.tree_unflatten([node.meta["val"] for node in first.results], first.nesting)
    failures = []
    for state in states_in(result):
        tensors, nesting = pytree.tree_flatten(state)
        rows = (
            RowType(working_type(x.dtype), tuple(map(example_of, x.shape[1:]))) for x in tensors
        )
        states = Nested(nesting, tuple(rows))
        try:
            return states, trace(call.with_states(states))
        except CellFailure as failure:
            failures.append(str(failure))
    raise CellFailure("; or with its second result as the state, ".join(failures))


def broadcast_rows(cell: nn.Module, x_t: Any, state: Any) -> list[RowType]:
    """What a first state of numbers, or of tensors without a batch, grows into by broadcasting.

    Empty if the cell does anything else with it.
    """

    def step(state: Any) -> Any:
        copies = pytree.tree_map(torch.clone, (x_t, state))
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            return cell(*copies)

    leaves, nesting = pytree.tree_flatten(state := pytree.tree_map(torch.as_tensor, state))
    try:
        after = pytree.tree_leaves(new_state(first := step(state), state))
        grown = [x.to(y).expand_as(y) for x, y in zip(leaves, after, strict=True)]
        torch.testing.assert_close(
            step(pytree.tree_unflatten(grown, nesting)), first, equal_nan=True
        )
    except (AssertionError, CellFailure, IndexError, RuntimeError, ValueError):
        return []
    rows = len(pytree.tree_leaves(x_t)[0])
    return (
        [RowType(y.dtype, y.shape[1:]) for y in after]
        if all(y.shape[:1] == (rows,) for y in after)
        else []
    )


class _Matches:
    """For nodes of one graph, the nodes of another that play the same part."""

    def __init__(self, step: StepTrace, first: StepTrace) -> None:
        self._states = set(step.states.values())
        self.nodes = {node: first.sequences[name] for name, node in step.sequences.items()}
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


def _gives_first_step(start: Start, first: StepTrace, call: CellCall) -> bool:
    generator, host = torch.Generator().manual_seed(0), torch.device("cpu")

    def example(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Small positive floats, since weights that start as zeros would hide a difference."""
        values = torch.rand(shape, generator=generator, device=host) / (max(shape[-1:] or [1]) + 1)
        return values.to(working_type(dtype))

    x_t = [example((call.rows, *row.shape), row.dtype) for row in call.x.rows]
    given = {
        name: example(tensor.shape, tensor.dtype) if tensor.is_floating_point() else tensor.cpu()
        for name, tensor in call.tensors.items()
    }
    results = []
    for step in (first, start.step):
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            states = [] if step is first else start.values(replace(call, tensors=given), x_t)
            results.append(step.evaluate(step.results, given, host, [*x_t, *states]))
    pairs = zip(*results, strict=True)
    return all(torch.allclose(a, b, rtol=1e-4, atol=1e-7, equal_nan=True) for a, b in pairs)
