"""Code for a fused kernel: threads for each kept element, which share the terms that it reduces."""

from collections.abc import Sequence

from netrt.compiler.cuda.arithmetic import compute, literal, register_type
from netrt.compiler.cuda.spreading import PART, Spread, spread
from netrt.compiler.cuda.target import THREADS
from netrt.compiler.cuda.writer import Writer, index_type
from netrt.compiler.primitives import Accumulate
from netrt.compiler.schedule.axes import Axis
from netrt.compiler.schedule.kernels import Fused
from netrt.compiler.schedule.views import View
from netrt.ir import primitives as p
from netrt.ir.dims import symbol

_UNROLLED = 4


def emit_fused(writer: Writer, kernel: Fused) -> None:
    shares = spread(kernel, writer.sharers)
    kept, _, group, spacing = shares
    index, each_tile = index_type(shares.results), THREADS // group
    reductions = {
        number: (op.reduction, dtype, result)
        for number, (op, dtype, _, result) in enumerate(kernel.instructions)
        if isinstance(op, p.Reduce) and result
    }
    exists = f"kept < {writer.dim(shares.results)}"
    with writer.tiles([writer.pieces(shares.results, each_tile)], index):
        own = f"thread % {spacing}" if spacing > 1 else f"thread / {group}"
        writer.line(f"const {index} kept = tile * {each_tile} + {own};")
        at = writer.unflatten("kept", [writer.dim(axis.dim) for axis in kept], index)
        if not reductions:
            with writer.block(f"if ({exists})"):
                _body(writer, kernel, kept, at)
            return
        writer.line(f"const int member = thread / {spacing} % {group};")
        for number, (reduction, dtype, _) in reductions.items():
            start = literal(reduction.identity(dtype), dtype)
            writer.line(f"{register_type(dtype)} v{number} = {start};")
        with writer.block(f"if ({exists})"):
            _terms(writer, kernel, shares, at)
        for number, (reduction, dtype, _) in reductions.items():
            type_, step = register_type(dtype), compute(reduction.step, dtype, dtype, "a", "b")
            function = f"[]({type_} a, {type_} b) {{ return {step}; }}"
            writer.line(f"v{number} = combine<{group}, {spacing}>(v{number}, {function});")
        with writer.block(f"if ({exists} && member == 0)"):
            for number, (_, _, result) in reductions.items():
                writer.store(_along(result, kept), at, f"v{number}")


def _terms(writer: Writer, kernel: Fused, shares: Spread, at: list[str]) -> None:
    (kept, reduced, group, _), terms = shares, shares.terms
    index, parts = index_type(terms), writer.launch.parts
    first = f"member + {writer.dim(group * symbol(PART))}" if parts > 1 else "member"
    header = f"for ({index} term = {first}; term < {writer.dim(terms)}; term += {group * parts})"
    with writer.block(header, _UNROLLED):
        within = writer.unflatten("term", [writer.dim(axis.dim) for axis in reduced], index)
        _body(writer, kernel, kept + reduced, at + within)


def _body(writer: Writer, kernel: Fused, axes: Sequence[Axis], at: Sequence[str]) -> None:
    """All loads come first, so that their waits overlap. None reads what another thread stores."""
    totals = [x.result for x in kernel.instructions if isinstance(x.op, Accumulate) and x.result]
    names: dict[View | int, str] = {}
    for number, view in enumerate(dict.fromkeys([*kernel.reads, *totals])):
        names[view] = f"x{number}"
        value = writer.load(_along(view, axes), at)
        writer.line(f"const {register_type(view.dtype)} x{number} = {value};")
    for number, (op, dtype, sources, result) in enumerate(kernel.instructions):
        names[number] = name = f"v{number}"
        operands = [names[source] for source in sources]
        if isinstance(op, p.Reduce):
            writer.line(f"{name} = {compute(op.reduction.step, dtype, dtype, name, *operands)};")
            continue
        if isinstance(op, Accumulate) and result:
            op, operands = p.add, [names[result], *operands]
        last = sources[-1]
        given = last.dtype if isinstance(last, View) else kernel.instructions[last].dtype
        value = compute(op, dtype, given, *operands)
        writer.line(f"const {register_type(dtype)} {name} = {value};")
        if result:
            writer.store(_along(result, axes), at, name)


def _along(view: View, axes: Sequence[Axis]) -> View:
    shape, strides = tuple(x.dim for x in axes), tuple(x.strides[view] for x in axes)
    return View(view.buffer, view.offset, shape, strides)
