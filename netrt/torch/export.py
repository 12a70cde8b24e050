"""A layer as a model that runs without PyTorch."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from netrt.deploy.model import Model, TensorType
from netrt.errors import Error, did_you_mean
from netrt.operators.control.programs import net_of
from netrt.torch.attributes import tensors_of
from netrt.torch.cache import Cache, CellVersion
from netrt.torch.initial import Start, StateSize
from netrt.torch.internals import pytree
from netrt.torch.loop import CONTROLS, Passage, build_loop
from netrt.torch.tensors import check_plain, working_type
from netrt.torch.trace import OWN, CellCall, Nested, RowType, StepTrace, names_for, state_names

_STEPS, _ROWS = 3, 2  # in the inputs' types, where no example tells
_CONTROL_TYPES = dict(zip(CONTROLS, (torch.int64, torch.bool, torch.bool), strict=True))


def deployed(
    cell: nn.Module,
    layout: Passage,
    state_size: StateSize | None,
    latest: tuple[Nested, Nested] | None,
    inputs: Any,
    outputs: Any,
) -> Model:
    """`latest` is what the layer's last call took. It stands in for examples."""
    given = inputs if isinstance(inputs, Mapping) else {}
    examples = {str(name): _as_tensor(value) for name, value in given.items()}
    named, own = _names(inputs), tensors_of(cell)
    x, leading = _sequences(cell, examples, latest, layout)
    fed = {name: examples.get(name, own[name]) for name in named if name in own}
    cache = Cache()
    cache.varying = {(OWN + name, axis) for name, y in fed.items() for axis in range(y.ndim)}
    version = CellVersion(cell, cache, fed)
    first = version.call(x, None, leading[0 if layout.batch_first else 1])
    if latest and latest[0] == x and not fed:
        states = latest[1]
    else:
        states = _states_like(examples, latest) or version.start(first, state_size).states
    call, initial = first.with_states(states), state_names(len(states.rows))
    if fed:  # a state may have a place for each of their rows, as attention weights do
        cache.varying |= {
            (n, axis + 1) for n in initial for axis in range(len(call.arguments[n].shape))
        }
    named = _chosen("input", named or [*call.arguments], [*call.arguments, *CONTROLS, *own])
    if missing := [name for name in names_for("x", x.nesting) if name not in named]:
        raise Error(f"export: expected {missing[0]!r} among the inputs, got {named}")

    controls = [(n, examples[n].dtype if n in examples else _CONTROL_TYPES[n]) for n in CONTROLS]
    layout = layout._replace(
        controls=tuple(pair for pair in controls if pair[0] in named),
        stored_states=tuple(name for name in initial if name not in named),
    )
    step, sizes = _general_trace(version, call)
    step = dataclasses.replace(step, fed=_chosen("input", [*fed], [*step.weights]))
    program, noises = build_loop(step, layout, sizes)
    if noises:
        raise Error(f"export: {type(cell).__name__} draws random numbers in eval mode too")
    results = _chosen("output", _names(outputs) or step.output_names, step.output_names)
    program = dataclasses.replace(program, outputs={y: program.outputs[y] for y in results})

    weights = _weights(step, call)
    if layout.stored_states:
        fixed = _fixed_states(version.start(first, state_size), first)
        weights |= {f"initial_{name}": row for name, row in zip(initial, fixed, strict=True)}
    weights = {name: weights[name] for name in program.inputs if name not in named}
    _warn_of_stored_batches(cell, step, call)
    shapes = {name: leading + row.shape for name, row in call.arguments.items()}
    shapes |= {name: call.shapes[name] for name in initial} | {n: y.shape for n, y in fed.items()}
    shapes |= {"lengths": (call.rows,), "mask": leading, "resets": leading}
    types = {name: TensorType(program.inputs[name].dtype, tuple(shapes[name])) for name in named}
    return Model(net_of(program, "recurrent"), weights, tuple(named), tuple(results), types)


def _sequences(
    cell: nn.Module,
    examples: Mapping[str, Tensor],
    latest: tuple[Nested, Nested] | None,
    layout: Passage,
) -> tuple[Nested, tuple[int, ...]]:
    """What a step's input is like, and the first two dims of its sequences."""
    several = [examples[name] for i in range(len(examples)) if (name := f"x_{i}") in examples]
    if not (given := [examples["x"]] if "x" in examples else several):
        leading = (_ROWS, _STEPS) if layout.batch_first else (_STEPS, _ROWS)
        return latest[0] if latest else Nested(
            pytree.tree_structure(0), (_declared(cell),)
        ), leading
    if given[0].ndim < 2:
        raise Error(
            f"export: expected a sequence as the example of x, got shape {list(given[0].shape)}"
        )
    nesting = pytree.tree_structure(0 if "x" in examples else tuple(given))
    if several and latest and len(latest[0].rows) == len(given):
        nesting = latest[0].nesting
    return Nested(nesting, tuple(RowType.of(x, 2) for x in given)), tuple(given[0].shape[:2])


def _general_trace(version: CellVersion, call: CellCall) -> tuple[StepTrace, Any]:
    """The trace, and sizes at which none of its symbols is mistaken for a constant."""
    step = version.trace(call)
    return step, step.sizes_for(call.with_rows(max(call.rows, 2)).shapes) or step.sizes_for(
        call.shapes
    ) or {}


def _weights(step: StepTrace, call: CellCall) -> dict[str, Any]:
    tensors = {name: tensor.detach().cpu() for name, tensor in call.tensors.items()}
    operands = dict(
        zip(step.operands, step.operand_values(tensors, torch.device("cpu")), strict=True)
    )
    for name, operand in operands.items():
        check_plain(name, operand)
    return {name: _copied(operand) for name, operand in operands.items()}


def _warn_of_stored_batches(cell: nn.Module, step: StepTrace, call: CellCall) -> None:
    """A plain attribute that ties the batch size to its own holds one batch's data."""
    kept = {name for name, _ in (*cell.named_parameters(), *cell.named_buffers())}
    names = [
        name
        for name in step.weights
        if name not in kept
        and name not in step.fed
        and call.tensors[name].shape[:1] == (call.rows,)
    ]
    if names and not step.fed and not step.holds_for(call.with_rows(call.rows + 1).shapes):
        warnings.warn(
            f"export: {names[0]!r} has a row for each sequence, and is stored as a weight. To feed "
            f"it instead, name it among the inputs: inputs=['x', {names[0]!r}]",
            stacklevel=1,
        )


def _as_tensor(example: Any) -> Tensor:
    return example if isinstance(example, Tensor) else torch.from_numpy(np.array(example))


def _names(blobs: Any) -> list[str]:
    return [blobs] if isinstance(blobs, str) else list(dict.fromkeys(map(str, blobs or ())))


def _chosen(role: str, names: list[str], known: list[str]) -> list[str]:
    for name in names:
        if name not in known:
            raise Error(
                f"export: the layer has no {role} {name!r}{did_you_mean(name, known)} "
                f"(there are {', '.join(known)})"
            )
    return names


def _declared(cell: nn.Module) -> RowType:
    width, weight = getattr(cell, "input_size", None), next(cell.parameters(), None)
    if not isinstance(width, int) or weight is None:
        raise Error("export: call the layer once first, or give an example: inputs={'x': x}")
    return RowType(working_type(weight.dtype), (width,))


def _states_like(
    examples: Mapping[str, Tensor], latest: tuple[Nested, Nested] | None
) -> Nested | None:
    given = [examples[name] for name in state_names(len(examples)) if name in examples]
    if not given:
        return None
    nesting = pytree.tree_structure(tuple(given) if given[1:] else given[0])
    if latest and len(latest[1].rows) == len(given):
        nesting = latest[1].nesting
    return Nested(nesting, tuple(map(RowType.of, given)))


def _copied(tensor: Tensor) -> Any:
    return tensor.to(working_type(tensor.dtype)).numpy(force=True).copy()


def _fixed_states(start: Start, call: CellCall) -> list[Any]:
    """One row of each state that `state=None` stands for."""
    wider = call.with_rows(max(call.rows, 2))
    call = wider if start.holds_for(wider.shapes) else call
    numbers = torch.arange(call.rows) % 2
    x_t = [
        numbers.to(dtype).reshape(-1, *[1] * len(shape)).expand(-1, *shape).contiguous()
        for dtype, shape in call.x.rows
    ]
    tensors = {name: tensor.detach().cpu() for name, tensor in call.tensors.items()}
    values = [
        _copied(state) for state in start.values(dataclasses.replace(call, tensors=tensors), x_t)
    ]
    if not all(np.array_equal(rows[0], row, equal_nan=True) for rows in values for row in rows):
        raise Error("export: the cell's initial state differs from row to row: make it an input")
    return [rows[:1] for rows in values]
