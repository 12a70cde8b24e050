"""A whole module as a model that runs without PyTorch."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from netrt.compiler.passes.wide_steps import draw_into_loops
from netrt.deploy.dynamic_axes import DynamicAxes, named_axes
from netrt.deploy.model import Model, TensorType
from netrt.devices import Array, Arrays
from netrt.devices.arrays import Shape
from netrt.errors import Error
from netrt.graph.operator_def import CreateOperator
from netrt.graph.rewrite import unused_name
from netrt.ir import primitives as p
from netrt.ir.program import Program
from netrt.operators.control.programs import net_of
from netrt.operators.random import RandomKey
from netrt.torch.aten.table import Fill
from netrt.torch.attributes import in_eval_mode
from netrt.torch.compiled import original_of
from netrt.torch.internals import pytree
from netrt.torch.replay.blocks import Block, Operand, Unreplayable, inlined, new_input, where
from netrt.torch.replay.expansion import expanded
from netrt.torch.replay.lowering import Lowering
from netrt.torch.replay.recording import Recording
from netrt.torch.replay.sizes import Formulas, fitted, taken_apart
from netrt.torch.replay.stages import obstacles
from netrt.torch.replay.watch import Watch
from netrt.torch.tensors import to_array, working_type

_SEED = "/seed"
_SMALLEST_TRIAL, _TRIALS = 12, (0, 5, 11, 18)  # sizes of a dynamic axis, and steps up from there


class _Call(NamedTuple):
    """The block takes the inputs, and then the weights."""

    block: Block
    weights: dict[str, Tensor]


def deployed_module(
    module: nn.Module, inputs: Any, outputs: Sequence[str] | None, dynamic_axes: DynamicAxes | None
) -> Model:
    if not isinstance(inputs, Mapping) or not inputs:
        raise Error(
            "export: expected examples, in the order of forward's arguments: inputs={'x': x}"
        )
    module = original_of(module)
    examples = {str(name): torch.as_tensor(x).detach() for name, x in inputs.items()}
    axes = named_axes(examples, dynamic_axes or {})
    trials = [_resized(examples, axes, trial) for trial in _TRIALS] if axes else [examples]
    with in_eval_mode(module), torch.no_grad():
        calls = [_recorded(module, each) for each in trials]
    block, weights = calls[0]
    count = len(block.outputs)
    names = (
        [*outputs]
        if outputs
        else ["output"]
        if count == 1
        else [f"output_{i}" for i in range(count)]
    )
    if len(names) != count or not examples.keys().isdisjoint(names):
        raise Error(f"export: expected a name for each of the {count} outputs, got {names}")
    program = _program(calls, [*examples], axes, names)
    net = net_of(program, type(module).__name__)
    if _SEED in program.inputs:
        net.op.insert(
            0, CreateOperator("UniformIntFill", [], [_SEED], shape=[2], min=0, max=2**31 - 1)
        )
        net.external_input.remove(_SEED)
    arrays = {name: to_array(x.to(working_type(x.dtype))).copy() for name, x in weights.items()}
    types = {
        name: TensorType(program.inputs[name].dtype, tuple(x.shape)) for name, x in examples.items()
    }
    return Model(net, arrays, tuple(examples), tuple(names), types)


def _resized(
    examples: Mapping[str, Tensor], axes: Mapping[tuple[str, int], str], trial: int
) -> dict[str, Tensor]:
    """Rows are repeated. No two symbols grow in step, so that each size tells which it goes by."""
    resized, sizes = dict(examples), dict[str, int]()
    for (name, axis), symbol in axes.items():
        x, number = resized[name], len(sizes)
        sizes.setdefault(
            symbol, max(x.shape[axis], _SMALLEST_TRIAL) + trial + number * (trial**2 % 7 + 1)
        )
        resized[name] = x.index_select(axis, torch.arange(sizes[symbol]) % x.shape[axis])
    return resized


def _recorded(module: nn.Module, examples: Mapping[str, Tensor]) -> _Call:
    """A first call may set the module up, as for a lazy layer. What is left of it is undone."""
    given = [x.clone() for x in examples.values()]
    recording = Recording(Watch(), lambda *xs: _tensors_of(module(*xs)), given, {})
    try:
        state = recording.state()
        script = recording.script(state, whole=True)
        for node, reason in obstacles(script.block):
            raise Unreplayable(f"{reason}, at {where(node.source)}")
    except Unreplayable as error:
        raise Error(
            f"export: netrt cannot compile all of {type(module).__name__}: {error}"
        ) from None
    finally:
        recording.undo()
    names = {id(x): name for name, x in (*module.named_buffers(), *module.named_parameters())}
    if kept := [names[id(x)] for at in script.writes if id(x := state.objects[at]) in names]:
        warnings.warn(
            f"export: each call changes {kept[0]!r}, which the file has as it is now", stacklevel=1
        )
    nodes = {id(x): new_input((tuple(x.shape), x.dtype)) for x in given}
    weights: dict[str, Tensor] = {}

    def operand(place: int | Tensor) -> Operand:
        x = state.objects[place] if isinstance(place, int) else place
        if id(x) not in nodes:
            weights[unused_name(names.get(id(x), "constant"), {*weights, *examples})] = x
            nodes[id(x)] = new_input((tuple(x.shape), x.dtype))
        return Operand(nodes[id(x)])

    body: list[Any] = []
    values = inlined(script.block, [*map(operand, script.inputs)], body)
    results = [
        (values[at] if is_output else operand(at)).viewed(*views)
        for is_output, at, views, _ in script.results
    ]
    results = results[: len(recording.result)]
    return _Call(expanded(Block([*nodes.values()], body, results)), weights)


def _tensors_of(result: Any) -> list[Tensor]:
    """Each a new one, so that they are the first of a script's results."""
    leaves = [*result.values()] if isinstance(result, Mapping) else result
    if not (tensors := [x.clone() for x in pytree.tree_leaves(leaves) if isinstance(x, Tensor)]):
        raise Error(
            f"export: expected tensors, alone or in tuples, lists and dicts, got {result!r}"
        )
    return tensors


def _program(
    calls: Sequence[_Call],
    inputs: Sequence[str],
    axes: Mapping[tuple[str, int], str],
    outputs: Sequence[str],
) -> Program:
    block, weights = calls[0]
    formulas, numbers = _formulas(calls, inputs, axes)
    lowering = Lowering({name: numbers[at] for name, at in formulas.places.items()})
    block = lowering.symbolic(block, formulas.dims)
    named = zip((*inputs, *weights), block.inputs, strict=True)
    given = [lowering.new_input(name, x.types[0]) for name, x in named]  # type: ignore[arg-type]
    if any(node.layout is not None for node in block.walk()):
        lowering.generate = _Generator(lowering.new_input(_SEED, ((2,), torch.int32)))
    try:
        return lowering.program(
            dict(zip(outputs, lowering.run(block, given), strict=True))
        ).transformed(draw_into_loops)
    except Error as error:
        raise Error(f"export: the axes cannot all be dynamic: {error}") from None


def _formulas(
    calls: Sequence[_Call], inputs: Sequence[str], axes: Mapping[tuple[str, int], str]
) -> tuple[Formulas, list[int]]:
    (block, weights), apart = calls[0], [taken_apart(call.block) for call in calls]
    ranks = [len(Operand(x).shape) for x in block.inputs]
    places = {
        symbol: sum(ranks[: inputs.index(name)]) + axis for (name, axis), symbol in axes.items()
    }
    formulas = (
        fitted([numbers for _, numbers in apart], places)
        if len({x for x, _ in apart}) == 1
        else None
    )
    is_alike = (
        formulas
        and formulas.places == places
        and all(
            x is y or (x.shape == y.shape and x.equal(y))
            for _, own in calls
            for x, y in zip(weights.values(), own.values(), strict=True)
        )
    )
    if not formulas or not is_alike:
        raise Error(
            f"export: the module does not compute in one way for all sizes of {', '.join(places)}: "
            "its operations or its Python numbers change with them, or its steps form no loop"
        )
    return formulas, apart[0][1]


class _Generator:
    """netrt's counter-based numbers, in the distributions of PyTorch's."""

    def __init__(self, seed: Array) -> None:
        wide = seed.astype(np.uint64)
        self._key, self._count = RandomKey(wide[:1], wide[1:]), 0

    def __call__(
        self, xp: Arrays, fill: Fill, dtype: p.DType, shape: Shape, steps: Sequence[Array]
    ) -> Array:
        def uniform() -> Array:
            self._count += 1
            key = self._key.within(self._count)
            for step in steps:
                key = key.within(step)
            return key.uniform(xp, shape, dtype if dtype.kind == "f" else np.float64)

        method, numbers, _ = fill
        if method == "bernoulli_":
            return (uniform() < numbers[0]).astype(dtype)
        if method == "exponential_":  # never zero, since it is divided by
            return xp.maximum(-xp.log1p(-uniform()), 1e-30) / (*numbers, 1)[0]
        if method == "random_":
            low, high = (0, *numbers)[-2:]
            return (xp.floor(uniform().astype(np.float64) * (high - low)) + low).astype(dtype)
        first, second = [*numbers, *[0.0, 1.0][len(numbers) :]]
        if method == "uniform_":
            return first + uniform() * (second - first)
        return first + second * xp.sqrt(-2 * xp.log1p(-uniform())) * p.cos(
            xp, 2 * math.pi * uniform()
        )
