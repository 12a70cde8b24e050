"""One step of a cell as a graph of ATen operations, by `make_fx` on tensors without data."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, fx, nn

from netrt.errors import Error
from netrt.torch import internals
from netrt.torch.attributes import TRACING, Changes, holding
from netrt.torch.decompositions import DECOMPOSITIONS
from netrt.torch.internals import pytree
from netrt.torch.places import call_cell, place_of
from netrt.torch.sizes import SYMBOLS
from netrt.torch.surrogates import Use, replacing_functions
from netrt.torch.tensors import working_type
from netrt.torch.trace import OWN, CellCall, StepTrace, source_of
from netrt.torch.watcher import Watcher, depends_on_data, watching_generators

_PRODUCTS = [getattr(torch.ops.aten, name) for name in ("addmm", "bmm", "convolution", "mm")]


class CellFailure(Error):
    """The cell raised an exception, as it would have in a loop of its own."""


def trace(call: CellCall) -> StepTrace:
    """Call `cell(x_t, state)`. With two rows or more, the batch size is a symbol."""
    cell, count, batched = call.cell, len(call.x.rows), len(call.arguments)
    nestings: list[pytree.TreeSpec] = []
    changes = Changes()
    uses: list[Use] = []

    def step(*inputs: Tensor) -> list[Tensor]:
        # Copies, because a cell may work in place on its arguments.
        copies = [tensor.clone() for tensor in inputs[:batched]]
        x_t = pytree.tree_unflatten(copies[:count], call.x.nesting)
        state = pytree.tree_unflatten(copies[count:], call.states.nesting) if call.states else None
        stand_ins = dict(zip(call.tensors, inputs[batched:], strict=True))
        with holding(cell, stand_ins, changes), replacing_functions(uses), Watcher():
            result = call_cell(cell, x_t, state)
        after = pytree.tree_leaves(result)
        if not after or not all(isinstance(tensor, Tensor) for tensor in after):
            raise CellFailure(
                f"expected the cell to return a tensor or a tuple of them, got {_outline(result)}"
            )
        following = new_state(result, state) if call.states else result
        nestings.extend(
            map(pytree.tree_structure, (following, 0 if following is result else result[0]))
        )
        _tie_sizes(inputs[0], inputs[count:batched], after)
        return after

    with (
        TRACING,
        watching_generators(cell),
        _explaining(),
        _plain_pytorch(),
        internals.fake_tensors() as symbols,
    ):
        inputs = _stand_ins(call, symbols)
        # Now, because a guard may later replace a symbol by its value.
        declared = {
            name: tuple(n if isinstance(n, int) else internals.expression_of(n) for n in x.shape)
            for name, x in inputs.items()
        }
        module = internals.functional_graph(step, [*inputs.values()], DECOMPOSITIONS)

    with _explaining():
        for use in uses:
            use.check(example_of)

    graph = module.graph
    given = list(zip(inputs, graph.find_nodes(op="placeholder"), strict=True))
    held = {node: getattr(module, node.target) for node in graph.nodes if node.op == "get_attr"}
    for node, tensor in held.items():
        node.meta.setdefault("val", tensor)  # older versions of PyTorch give them none
    lift = torch.ops.aten.lift_fresh_copy.default
    literals = {n: t for n, t in held.items() if all(user.target is lift for user in n.users)}
    traced = StepTrace(
        sequences=dict(given[:count]),
        states=dict(given[count:batched]),
        weights={
            name.removeprefix(OWN): node
            for name, node in given[batched:]
            if node.users or not all(isinstance(size, int) for size in declared[name])
        },
        captured={node: tensor for node, tensor in held.items() if node not in literals},
        literals=literals,
        nodes=[node for node in graph.nodes if node.op == "call_function"],
        results=list(graph.find_nodes(op="output")[0].args[0]),
        nesting=nestings[0],
        output_nesting=nestings[1],
        declared=declared,
        guards=symbols.guards,
    )
    # A hook may replace a tensor before anything reads it, as the older weight_norm does.
    assigned = [
        name for name in changes.assigned if name in traced.weights or name not in call.tensors
    ]
    _check_cell(cell, [*changes.written, *assigned, *changes.settings])
    _check_factors(graph)
    if call.states:
        _check_keeps_states(traced)
    return traced


def _stand_ins(call: CellCall, symbols: internals.Symbols) -> dict[str, Tensor]:
    dtypes = [
        *(row.dtype for row in call.arguments.values()),
        *(x.dtype for x in call.tensors.values()),
    ]
    batch, stand_ins = symbols.new(call.rows), {}
    for (name, shape), dtype in zip(call.shapes.items(), dtypes, strict=True):
        batched = int(name in call.arguments)
        sizes = [batch] * batched + [
            symbols.new(size) if (name, axis) in call.varying else size
            for axis, size in enumerate(shape[batched:], batched)
        ]
        stand_ins[name] = torch.empty(sizes, dtype=working_type(dtype), device="cpu")
    return stand_ins


def _tie_sizes(x: Tensor, states: Sequence[Tensor], results: Sequence[Tensor]) -> None:
    """Comparing two symbolic sizes makes it a guard that they are equal, or that they are not."""
    pairs = zip(reversed(states), reversed(results), strict=False)
    _ = (
        [a.shape == b.shape for a, b in pairs],
        [y.shape[:1] == x.shape[:1] for y in results if states],
    )


def example_of(size: Any) -> Any:
    return internals.example_of(size) if isinstance(size, SYMBOLS) else size


def new_state(result: Any, state: Any) -> Any:
    """The result, or the second half of `(output, state)`."""
    for candidate in states_in(result):
        if _outline(candidate) == _outline(state):
            return candidate
    raise CellFailure(
        f"expected the cell to return its new state as {_outline(state)}, alone or after an "
        f"output, got {_outline(result)}"
    )


def states_in(result: Any) -> list[Any]:
    """The parts of what a cell returns that may be its state."""
    is_pair = isinstance(result, tuple | list) and len(result) == 2
    return [result, result[1]] if is_pair else [result]


def _outline(value: Any) -> str:
    """How it is nested. Lists and all kinds of tuples are alike."""
    if isinstance(value, Tensor):
        return "Tensor"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key!r}: {_outline(item)}' for key, item in value.items())}}}"
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_outline, value))})"
    return type(value).__name__


def _check_cell(cell: nn.Module, changed: list[str]) -> None:
    if changed:
        raise Error(
            f"{type(cell).__name__} changes its own {changed[0]!r} in a step, which netrt cannot "
            "repeat: whatever changes from step to step must be part of the state"
        )


def _check_factors(graph: fx.Graph) -> None:
    """Products raise for mixed types on real tensors, but not on those without data."""
    for node in graph.nodes:
        if getattr(node.target, "overloadpacket", None) in _PRODUCTS:
            types = {str(x.meta["val"].dtype) for x in node.all_input_nodes}
            if len(types) > 1:
                got = " and ".join(sorted(types))
                raise Error(f"expected operands of one type in {source_of(node)}, got {got}")


def _check_keeps_states(step: StepTrace) -> None:
    """Raise unless the step returns states like those that it takes."""
    for node in step.results[: -len(step.states)]:
        if "[N" not in (got := _described(node.meta["val"], step)):
            raise CellFailure(
                f"expected the batch as the first axis of the cell's output, got {got}"
            )
    for index, pair in enumerate(zip(step.states.values(), step.next_states, strict=True)):
        before, after = (_described(node.meta["val"], step) for node in pair)
        if before != after:
            raise CellFailure(f"expected the cell to return state {index} as {before}, got {after}")


def _described(value: Tensor, step: StepTrace) -> str:
    batch = example_of(next(iter(step.sequences.values())).meta["val"].shape[0])
    sizes = enumerate(map(example_of, value.shape))
    extents = ("N" if (axis, size) == (0, batch) else str(size) for axis, size in sizes)
    return f"{str(value.dtype).removeprefix('torch.')}[{', '.join(extents)}]"


@contextmanager
def _plain_pytorch() -> Iterator[None]:
    """One trace serves every mode that the caller may be in."""
    log = logging.getLogger(internals.FAKE_TENSOR_LOG)  # it logs each exception that it raises
    was_disabled, log.disabled = log.disabled, True
    try:
        with (
            internals.without_onednn(),  # with it, an nn.LSTM would be one opaque operation
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast("cpu", enabled=False),
        ):
            yield
    finally:
        log.disabled = was_disabled


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:
        place = place_of(error)
        if isinstance(error, internals.NEEDS_DATA):
            raise depends_on_data(place) from error
        reason = str(error).partition("\n")[0]
        raise CellFailure(f"{type(error).__name__} at {place}: {reason}") from error
