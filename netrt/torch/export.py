"""A layer as a model that runs without PyTorch."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from netrt.deploy.model import Model, TensorType
from netrt.errors import Error, did_you_mean
from netrt.graph import rewrite
from netrt.graph.net import Net
from netrt.graph.scope import EmptyDeviceScope, EmptyNameScope
from netrt.proto import NetDef
from netrt.torch.cache import CellVersion
from netrt.torch.initial import Start, StateSize
from netrt.torch.internals import pytree
from netrt.torch.loop import CONTROLS, Layout, build_loop, state_names
from netrt.torch.tensors import check_plain, numpy_type, working_type
from netrt.torch.trace import Row, States

_STEPS, _ROWS = 3, 2  # in the inputs' types, where no example tells


def deployed(
    version: CellVersion,
    layout: Layout,
    state_size: StateSize | None,
    latest: tuple[Row, States] | None,
    inputs: Any,
    outputs: Any,
) -> Model:
    """`latest` is what the layer's last call took. It stands in for examples."""
    given = inputs if isinstance(inputs, Mapping) else {}
    examples = {str(name): _as_tensor(value) for name, value in given.items()}
    named = _names(inputs)
    if "x" in examples:
        x, leading = Row.of(examples["x"], 2), tuple(examples["x"].shape[:2])
    else:
        x = latest[0] if latest else _declared(version.cell)
        leading = (_ROWS, _STEPS) if layout.batch_first else (_STEPS, _ROWS)
    if len(leading) < 2:
        raise Error(f"export: expected a sequence as the example of x, got shape {list(leading)}")
    rows = leading[0 if layout.batch_first else 1]
    if latest and latest[0] == x:
        states = latest[1]
    else:
        states = _states_like(examples) or version.start(x, rows, state_size).states
    initial = state_names(len(states.rows))
    named = _chosen("input", named or ["x", *initial], ["x", *initial, *CONTROLS])
    if "x" not in named:
        raise Error(f"export: expected 'x' among the inputs, got {named}")

    step = version.trace(x, states, rows)
    loop = build_loop(
        step,
        layout._replace(controls=tuple(name for name in CONTROLS if name in named)),
        forward_only=True,
    )
    if loop.supplies.noises:
        raise Error(f"export: {type(version.cell).__name__} draws random numbers in eval mode too")
    tensors = {name: tensor.detach().cpu() for name, tensor in version.tensors.items()}
    operands = step.operand_values(tensors, torch.device("cpu"))
    for name, operand in zip(step.operands, operands, strict=True):
        check_plain(name, operand)
    weights = dict(zip(step.operands, map(_copied, operands), strict=True))
    weights |= loop.supplies.constants
    net = loop.net
    if omitted := [name for name in initial if name not in named]:
        fixed = _fixed_states(version.start(x, rows, state_size), x, tensors)
        weights |= {f"initial_{name}": row for name, row in zip(initial, fixed, strict=True)}
        net = _starting_from(net, omitted, layout.batch_first)
    results = _chosen("output", _names(outputs) or loop.outputs, loop.outputs)
    net = rewrite.prune(net, named, results)
    used = {name: weights[name] for name in net.external_input if name not in named}

    kinds = {"x": (x.dtype, leading + x.shape), "lengths": (torch.int64, (rows,))}
    kinds |= {
        n: (row.dtype, (rows, *row.shape)) for n, row in zip(initial, states.rows, strict=True)
    }
    kinds |= dict.fromkeys(("mask", "resets"), (torch.bool, leading))
    kinds |= {n: (examples[n].dtype, kinds[n][1]) for n in CONTROLS if n in examples}
    types = {name: TensorType(numpy_type(kinds[name][0]), kinds[name][1]) for name in named}
    return Model(net, used, tuple(named), tuple(results), types)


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


def _declared(cell: nn.Module) -> Row:
    width, weight = getattr(cell, "input_size", None), next(cell.parameters(), None)
    if not isinstance(width, int) or weight is None:
        raise Error("export: call the layer once first, or give an example: inputs={'x': x}")
    return Row(working_type(weight.dtype), (width,))


def _states_like(examples: Mapping[str, Tensor]) -> States | None:
    given = [examples[name] for name in state_names(len(examples)) if name in examples]
    if not given:
        return None
    nesting = pytree.tree_structure(tuple(given) if given[1:] else given[0])
    return States(nesting, tuple(map(Row.of, given)))


def _copied(tensor: Tensor) -> Any:
    return tensor.to(working_type(tensor.dtype)).numpy(force=True).copy()


def _fixed_states(start: Start, x: Row, tensors: Mapping[str, Tensor]) -> list[Any]:
    """One row of each state that `state=None` stands for."""
    x_t = torch.tensor([0, 1], dtype=x.dtype).reshape(2, *[1] * len(x.shape)).expand(2, *x.shape)
    values = [_copied(state) for state in start.values(x_t.contiguous(), tensors)]
    if not all(np.array_equal(first, second, equal_nan=True) for first, second in values):
        raise Error("export: the cell's initial state differs from row to row: make it an input")
    return [rows[:1] for rows in values]


def _starting_from(loop: NetDef, states: list[str], batch_first: bool) -> NetDef:
    """The loop after operators that repeat each `initial_<state>` for the rows of x."""
    net = Net("initial")
    with EmptyNameScope(), EmptyDeviceScope():
        rows = net.Shape("x", "rows", axes=[0 if batch_first else 1])
        first = net.ConstantFill(rows, "first_row", value=0, input_as_shape=True)
        for name in states:
            net.Gather([f"initial_{name}", first], name)
    return rewrite.clone(loop, [*net.Proto().op, *loop.op])
