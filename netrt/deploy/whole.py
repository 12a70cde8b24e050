"""Array code as one program, for what cannot run in stages: streams over time, and C libraries."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol, cast

from netrt.devices import Arrays
from netrt.errors import Error
from netrt.ir import build, dims
from netrt.ir.dims import FloorDiv
from netrt.ir.primitives import ArrayType
from netrt.ir.program import Program
from netrt.ir.tracing.array_code import Cut
from netrt.ir.tracing.guards import Guards
from netrt.ir.tracing.recorder import WIDEST_WINDOW
from netrt.ir.tracing.traced import Untraceable
from netrt.ir.tracing.tracer import Tracer


class Traceable(Protocol):
    """As much of an `ArrayCode` as is needed here."""

    @property
    def outputs(self) -> Sequence[str]: ...

    def run(self, xp: Arrays, values: Mapping[str, Any]) -> list[Any]: ...


class FixedSize(Untraceable):
    """The code needs the value of a symbol, or needs it to be a `multiple` of some number."""

    def __init__(self, symbols: Collection[str], multiple: int) -> None:
        super().__init__(f"it is right only for some sizes of {', '.join(sorted(symbols))}")
        self.multiple = multiple


def whole_program(
    code: Traceable,
    types: Mapping[str, ArrayType],
    sizes: Mapping[str, int],
    fixed: Mapping[str, Any],
) -> Program:
    """`sizes` has an example for each symbol in the `types`. The `fixed` inputs are constants."""
    xp = Tracer(Guards(sizes))
    given = {name: xp.wrap(build.input_(i, *x)) for i, (name, x) in enumerate(types.items())}
    try:
        results = code.run(cast(Any, xp), {**given, **fixed})
    except Cut as cut:
        if cut.needed in types:
            raise
        raise Error(f"it cannot be compiled in one piece: {cut}") from None
    if xp.widest_window > WIDEST_WINDOW:
        raise Error(f"a window has over {WIDEST_WINDOW} elements")
    facts = xp.guards
    if needed := facts.pinned.union(*map(dims.symbols_of, facts.zero)):
        atoms = [atom for equation in facts.zero for atom in dims.atoms_of(equation)]
        raise FixedSize(
            needed, max((x.divisor for x in atoms if isinstance(x, FloorDiv)), default=1)
        )
    outputs = {name: y.node for name, y in zip(code.outputs, results, strict=True)}
    return Program(types, outputs, xp.checks, facts.conditions())
