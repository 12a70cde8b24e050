"""An expanded block as a Program."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import torch

from netrt.devices import Array, Arrays
from netrt.devices.arrays import Shape, Step
from netrt.errors import Error
from netrt.ir import build, control
from netrt.ir import primitives as p
from netrt.ir.dims import Dim, symbol
from netrt.ir.interpreter import interpret
from netrt.ir.primitives import ArrayType
from netrt.ir.program import Program
from netrt.ir.tracing.guards import Guards, unwrap_all
from netrt.ir.tracing.recorder import WIDEST_WINDOW
from netrt.ir.tracing.tracer import Tracer
from netrt.torch.aten.elementwise import rounded_to
from netrt.torch.aten.indexing import ranked
from netrt.torch.aten.table import Fill, Operation, rule_for
from netrt.torch.replay.blocks import (
    Block,
    CustomGradient,
    Loop,
    Node,
    Operand,
    ProgramCall,
    Special,
    TopK,
    Type,
    where,
)
from netrt.torch.replay.expansion import Constant
from netrt.torch.replay.sizes import with_sizes
from netrt.torch.replay.views import View
from netrt.torch.tensors import numpy_type, working_type


class Noise(NamedTuple):
    """An input that PyTorch fills with random numbers. It has an axis for each loop around it."""

    name: str
    fill: Fill
    order: Shape  # of its axes, from the order in memory, if that is another


# In eager order. A loop has a list of what each of its steps draws.
Draws: TypeAlias = list["Noise | Draws"]
# From a distribution, a type, a shape and the numbers of the enclosing loops' steps.
Generate: TypeAlias = Callable[[Arrays, Fill, p.DType, Shape, Sequence[Array]], Array]


class Lowered(NamedTuple):
    """The program takes the block's inputs, an empty array for each symbol, and the noises."""

    program: Program
    draws: Draws


def lowered(
    block: Block, dims: Sequence[Dim] | None = None, examples: Mapping[str, int] | None = None
) -> Lowered:
    """With `dims` for its sizes, of whose symbols it has the `examples`."""
    lowering = Lowering(examples or {})
    block = block if dims is None else lowering.symbolic(block, dims)
    inputs = [lowering.new_input(f"x{i}", x.types[0]) for i, x in enumerate(block.inputs)]  # type: ignore[arg-type]
    for name in examples or ():
        lowering.new_input(name, ((lowering.xp.guards.wrap(symbol(name)), 0), torch.uint8))
    outputs = {f"y{i}": y for i, y in enumerate(lowering.run(block, inputs))}
    return Lowered(lowering.program(outputs), lowering.draws)


class Lowering:
    """Random numbers are inputs, unless there is a way to `generate` them."""

    def __init__(self, examples: Mapping[str, int]) -> None:
        self.xp: Any = Tracer(Guards(examples), differentiable=True)
        self.generate: Generate | None = None
        self.draws: Draws = []
        self._inputs: dict[str, ArrayType] = {}
        self._loops: list[tuple[Any, Array]] = []  # each enclosing scan, and the number of its step

    def symbolic(self, block: Block, dims: Sequence[Dim]) -> Block:
        rest = iter(dims)
        return with_sizes(block, lambda _: self.xp.guards.wrap(next(rest)))

    def new_input(self, name: str, kind: Type) -> Array:
        self._inputs[name] = ArrayType(unwrap_all(kind[0]), numpy_type(working_type(kind[1])))
        x: Array = self.xp.wrap(build.input_(len(self._inputs) - 1, *self._inputs[name]))
        return x

    def program(self, outputs: Mapping[str, Any]) -> Program:
        guards = self.xp.guards
        if guards.pinned or guards.zero:
            raise Error("an operation is right only for one size")
        if self.xp.widest_window > WIDEST_WINDOW:
            raise Error(f"a window has over {WIDEST_WINDOW} elements")
        nodes = {name: y.node for name, y in outputs.items()}
        return Program(self._inputs, nodes, self.xp.checks, guards.conditions())

    def run(self, block: Block, inputs: Sequence[Array]) -> list[Array]:
        values: dict[Node, Sequence[Array]] = {
            x: [y] for x, y in zip(block.inputs, inputs, strict=True)
        }

        def value(x: Operand) -> Array:
            if x.result >= len(values[x.node]):
                raise Error(f"its result {x.result} is used")
            return functools.reduce(self._viewed, x.views, values[x.node][x.result])

        for node in block.nodes:
            values[node] = self._results(node, [*map(value, node.operands)])
        return [*map(value, block.outputs)]

    def _viewed(self, x: Array, view: View) -> Array:
        match view.kind:
            case "narrow":
                return p.narrow(self.xp, x, view.axis, view.start, view.shape[view.axis], view.step)
            case "reshape":
                return x.reshape(view.shape)
            case "permute":
                return x.transpose(view.order)
            case "expand":
                return self.xp.broadcast_to(x, view.shape)  # type: ignore[no-any-return]
        return p.stop_gradient(self.xp, x) if x.dtype.kind == "f" else x

    def _results(self, node: Node, operands: list[Array]) -> Sequence[Array]:
        match node.op:
            case None:
                return ()
            case Loop():
                return self._loop(node.op, operands)
            case CustomGradient():
                return self._custom_gradient(node, operands)
            case ProgramCall(program):
                return interpret(program, self.xp, operands)
            case Constant():
                return [self._operation(node, 0).cast(node.op.tensor)]
        args, kwargs = node.call(operands)
        if node.op is Special.CHECK:
            x, op = (
                args[0],
                self._operation(Node(None, [node.operands[0].type], source=node.source), 0),
            )
            if x.size:
                op.require(
                    (x == (y := op.cast(args[1]))) | ((x != x) & (y != y)),
                    "Python read another value when this was recorded",
                )
            return ()
        if (rule := _top_k_without_ties if type(node.op) is TopK else rule_for(node.op)) is None:
            raise Error(f"netrt lacks {node.name}")
        results = rule(self._operation(node, 0), *args, **kwargs)
        listed = results if isinstance(results, list) else [results]
        return [self._typed(node, index, y) for index, y in enumerate(listed)]

    def _operation(self, node: Node, result: int) -> Operation:
        shape, dtype = node.types[result]  # type: ignore[misc]
        # An exported file should not tell its maker's folders.
        source = where((Path(node.source[0]).name, node.source[1]))
        draw = functools.partial(self._draw, node)
        return Operation(self.xp, shape, numpy_type(working_type(dtype)), source, draw)

    def _typed(self, node: Node, result: int, x: Array) -> Array:
        op, dtype = self._operation(node, result), node.types[result][1]  # type: ignore[index]
        y = op.cast(x).reshape(op.shape)
        return y if dtype == working_type(dtype) else rounded_to(self.xp, y, dtype)

    def _draw(self, node: Node, fill: Fill, dtype: torch.dtype, shape: Shape) -> Array:
        if any(
            kind and kind[1] != working_type(kind[1])
            for kind in (*node.types, *(x.whole for x in node.operands))
        ):
            raise Error("it draws numbers of half precision")
        if self.generate:
            return self.generate(
                self.xp, fill, numpy_type(dtype), shape, [t for _, t in self._loops]
            )
        name, steps = (
            f"noise{len(self._inputs)}",
            [self.xp.guards.wrap(x.steps) for x, _ in self._loops],
        )
        layout = (
            node.layout
            if node.layout and len(node.layout) == len(shape)
            else tuple(range(len(shape)))
        )
        order = tuple(map(layout.index, range(len(shape))))
        self.draws.append(Noise(name, fill, order if [*order] != sorted(order) else ()))
        x: Any = self.new_input(name, ((*steps, *(shape[axis] for axis in layout)), dtype))
        for scan, _ in self._loops:
            x = self.xp.wrap(build.row(x.node, scan))
        return x.transpose(order)  # type: ignore[no-any-return]

    def _loop(self, loop: Loop, operands: list[Array]) -> list[Array]:
        xp, (body, steps, carries, sequences, stacks) = self.xp, loop
        following, wanted = [*body.outputs[:carries]], body.outputs[carries + stacks :]
        # A last value is carried, if it is not already. Comparing views would compare their sizes.
        bare = {x[:2]: place for place, x in enumerate(following) if not x.views}
        more = [place for place, x in enumerate(wanted) if x.views or x[:2] not in bare]
        zeros = [
            xp.full(wanted[at].shape, 0, numpy_type(working_type(wanted[at].whole[1])))
            for at in more
        ]

        def step(t: Array, carried: list[Array], rows: list[Array]) -> Step:
            self._loops.append((xp.region, t))
            results = self.run(body, [*carried[:carries], *rows, *operands[carries + sequences :]])
            self._loops.pop()
            lasts = [results[carries + stacks + at] for at in more]
            return Step([*results[:carries], *lasts], results[carries : carries + stacks])

        outer, self.draws = self.draws, []
        ends = control.scan(
            xp, step, steps, [*operands[:carries], *zeros], operands[carries : carries + sequences]
        )
        inner, self.draws = self.draws, outer
        if inner:
            outer.append(inner)
        places = (
            carries + more.index(at) if at in more else bare[x[:2]] for at, x in enumerate(wanted)
        )
        return [*ends.stacked, *(ends.carried[place] for place in places)]

    def _custom_gradient(self, node: Node, operands: list[Array]) -> list[Array]:
        xp, (body, places), count = self.xp, node.op, len(node.types)
        given = [p.stop_gradient(xp, x) if x.dtype.kind == "f" else x for x in operands]
        zeros = [
            xp.full(op.shape, 0, op.dtype)
            for op in (self._operation(node, i) for i in range(count))
        ]
        results = self.run(body, [*given, *zeros])[:count]
        floats = [at for at, y in enumerate(results) if y.dtype.kind == "f"]

        def pullback(cotangents: list[Array]) -> list[Array]:
            every = dict(enumerate(zeros)) | dict(zip(floats, cotangents, strict=True))
            return self.run(body, [*given, *every.values()])[count:]

        wrapped = control.custom_gradient(
            xp, [operands[at] for at in places], [results[at] for at in floats], pullback
        )
        return [*(dict(enumerate(results)) | dict(zip(floats, wrapped, strict=True))).values()]


def _top_k_without_ties(
    op: Operation, x: Array, k: int, dim: int = -1, largest: bool = True, is_sorted: bool = True
) -> list[Array]:
    if not is_sorted:
        raise Error("the order of its results is PyTorch's own")
    if x.ndim and (count := min(k + 1, x.shape[dim])) > 1:
        best = p.move_axis(ranked(op, x, dim, count, largest)[0], dim % x.ndim, 0)
        op.require(best[1:] != best[:-1], "topk meets equal elements")
    return ranked(op, x, dim, k, largest)
