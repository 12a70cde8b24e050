"""Whether a net gives the same results on the chunks of a sequence as on the whole.

That is read off its trace, so it holds for any operator: outside the loops, no step may depend on
another, and nothing may depend on a step's number but its comparison with the rows' lengths.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple, TypeAlias

from netrt.deploy.streaming.stream import CannotStream
from netrt.ir import dims
from netrt.ir.dims import Dim, Dims, Polynomial
from netrt.ir.graph import LOOP_RESULTS, VIEWS, Graph, Node, users, walk


class Stepwise(NamedTuple):
    """A sequence. Along `axis`, each step has `width` neighbouring entries."""

    axis: int
    width: Dim = 1
    repeats: bool = False  # all entries along the axis are equal, so any width describes it


class Latest:
    """It depends on the last step or state, and on no other."""


class Mixed(NamedTuple):
    """It would differ in chunks."""

    reason: str


Role: TypeAlias = Stepwise | Latest | Mixed | None  # None: the same for every chunk
_MIXES = "reads other steps than the current one"


class Timeline:
    """The role of each value outside the loops, where `symbols` count the steps."""

    def __init__(self, symbols: Collection[str]) -> None:
        self._symbols = set(symbols)
        self.roles: dict[Node, Role] = {}

    def varies(self, dim: Dim) -> bool:
        return not self._symbols.isdisjoint(dims.symbols_of(dim))

    def is_steps(self, dim: Dim) -> bool:
        return any(dim == dims.symbol(name) for name in self._symbols)

    def role(self, value: Node, maker: str) -> Role:
        """`maker` is blamed for what goes wrong in the nodes that are new."""
        for node in walk([value], known=self.roles):
            if node not in self.roles:
                role = self._role(node)
                self.roles[node] = Mixed(f"{maker} {role}") if isinstance(role, str) else role
        return self.roles[value]

    def _role(self, node: Node) -> Role | str:
        operands = {x: self.roles[x] for x in node.inputs if self.roles[x] is not None}
        for role in operands.values():
            if isinstance(role, Mixed):
                return role
        axes = self.time_axes(node.shape)
        sequences = {x: role for x, role in operands.items() if isinstance(role, Stepwise)}
        if node.op in ("input", "iota", "broadcast") and axes and not operands:
            return self._sequence(node, axes)
        if not sequences and self._counts_steps(node):
            return "depends on the number of steps"
        if not operands:
            return None
        if node.scope or node.op == "loop" or node.op in LOOP_RESULTS:
            return "has a loop of its own"
        if not sequences:
            return "spreads the last step over all" if axes else Latest()
        if len(sequences) < len(operands):
            return "brings the last step into earlier ones"
        return self._from_sequences(node, sequences, axes)

    def time_axes(self, shape: Dims) -> list[int]:
        return [axis for axis, dim in enumerate(shape) if self.varies(dim)]

    def _steps_in(self, dim: Dim) -> Polynomial:
        return dims.symbol(next(x for x in dims.symbols_of(dim) if x in self._symbols))

    def _sequence(self, node: Node, axes: list[int]) -> Role | str:
        span = node.shape[axes[0]]
        width = dims.divide(span, self._steps_in(span))
        if axes[1:] or width is None or self.varies(width):
            return "has no equal share for each step"
        return Stepwise(axes[0], width, repeats=node.op == "broadcast")

    def _counts_steps(self, node: Node) -> bool:
        """For a node that reads no sequence."""
        if node.op == "scalar":
            return isinstance(node.attribute, Polynomial) and self.varies(node.attribute)
        if node.op == "loop":
            return self.varies(node.loop.steps)
        if node.op == "slice":
            return any(map(self.varies, (*node.attribute[0], *node.shape)))
        return False

    def _from_sequences(
        self, node: Node, sequences: Mapping[Node, Stepwise], axes: list[int]
    ) -> Role | str:
        x, role = min(sequences.items(), key=lambda pair: pair[1].repeats)
        if node.op == "slice":
            starts, steps = node.attribute
            if any(self.varies(n) for axis, n in enumerate(starts) if axis != role.axis):
                return _MIXES
            start, span = starts[role.axis], x.shape[role.axis]
            if role.repeats and not axes:
                return None
            if self.is_steps(span) and (start, node.shape[role.axis]) == (span - 1, 1) and not axes:
                return Latest()
            if (start, steps[role.axis]) != (0, 1):
                return _MIXES
        if len(axes) != 1:
            return _MIXES
        if node.op == "reshape":
            return self._reshaped(x, role, node, axes[0])
        # These pick rows of their first operand, and a product sums over one axis of each.
        summed = {"take": {0: 0}, "scatter_add": {0: 0, 1: 0, 2: 0}, "matmul": {0: -1, 1: -2}}
        for index, at in summed.get(node.op, {}).items():
            operand = node.inputs[index]
            if operand in sequences and sequences[operand].axis == at % len(operand.shape):
                return _MIXES
        for operand, other in sequences.items():
            if operand.shape[other.axis] != node.shape[axes[0]]:
                return _MIXES
            if other.width != role.width and not other.repeats:
                return _MIXES
        return role._replace(axis=axes[0])

    def _reshaped(self, x: Node, role: Stepwise, node: Node, axis: int) -> Role | str:
        span, behind = node.shape[axis], dims.product(node.shape[axis + 1 :])
        for width in (role.width, 1) if role.repeats else (role.width,):
            inner = dims.divide(width * dims.product(x.shape[role.axis + 1 :]), behind)
            if inner is not None and dims.divide(span, inner * self._steps_in(span)) is not None:
                is_whole = (span, inner) == (x.shape[role.axis], width)
                return Stepwise(axis, inner, role.repeats and is_whole)
        return _MIXES

    def lengths(self, graph: Graph, fed: Mapping[Node, str]) -> set[str]:
        """The inputs that a step's number is compared with. Both count from a chunk's start."""
        uses = [
            (user, _source(node))
            for node, readers in users(graph).items()
            for user in readers
            if user is None or not _is_alias(user)
        ]
        tests: dict[Node | None, Node] = {}  # each comparison, with its lengths
        for user, source in uses:
            steps = source.loop.steps if source.op == "step" else source.size
            if source.op in ("step", "iota") and self.varies(steps):
                lengths = _limit_of(source, user)
                if lengths is None or lengths.op != "input" or not self.is_steps(steps):
                    raise CannotStream("it uses a step's number, which starts again in every chunk")
                if lengths not in fed:
                    raise CannotStream("its sequence lengths are stored: make them an input")
                if lengths.dtype.kind not in "iu" or self.time_axes(lengths.shape):
                    raise CannotStream(f"it compares a step's number with {fed[lengths]!r}")
                tests[user] = lengths
        for user, source in uses:
            if source in tests.values() and user not in tests and not _caps(user, source, tests):
                raise CannotStream(f"it computes with the lengths {fed[source]!r}")
        return {fed[node] for node in tests.values()}


def _is_alias(node: Node) -> bool:
    """A narrow type would not hold every step's number."""
    return node.op in VIEWS or (node.op == "cast" and node.dtype.itemsize >= 4)


def _source(node: Node) -> Node:
    while _is_alias(node):
        node = node.inputs[0]
    return node


def _limit_of(position: Node, test: Node | None) -> Node | None:
    """The L of `position < L` or `L <= position`."""
    if test is None or test.op not in ("lt", "le"):
        return None
    left, right = map(_source, test.inputs if test.op == "lt" else test.inputs[::-1])
    return right if left is position else None


def _caps(node: Node | None, lengths: Node, tests: Mapping[Node | None, Node]) -> bool:
    """The minimum of `t < lengths` and the lengths is the former."""
    sources = [_source(x) for x in node.inputs] if node and node.op == "minimum" else []
    return any(tests.get(x) is lengths and x.op == "lt" for x in sources)
