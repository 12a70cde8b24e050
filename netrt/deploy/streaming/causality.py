"""Whether a net gives the same results on the chunks of a sequence as on the whole.

That is read off its trace, so it holds for any operator: outside the loops, no step may depend on
another, and nothing may depend on a step's number but its comparison with the rows' lengths.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple, TypeAlias

from netrt.deploy.streaming.refusal import CannotStream
from netrt.ir import dims
from netrt.ir import primitives as p
from netrt.ir.dims import Dim, Dims, Polynomial
from netrt.ir.graph import Graph, Node, users, walk
from netrt.ir.program import Guard
from netrt.ir.regions import Scan, encloses, loop_around
from netrt.ir.tracing.trace import SMALLEST_SYMBOL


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
_OF_LOOPS = p.Loop, p.Final, p.History, p.Stack, p.Total, p.Collect


class Timeline:
    """The role of each value outside the loops, where `symbols` count the steps."""

    def __init__(self, symbols: Collection[str], scans: Iterable[Scan] = ()) -> None:
        """The `scans` go on from chunk to chunk."""
        self._symbols, self._scans = set(symbols), set(scans)
        self.roles: dict[Node, Role] = {}

    def varies(self, dim: Dim) -> bool:
        return not self._symbols.isdisjoint(dims.symbols_of(dim))

    def is_steps(self, dim: Dim) -> bool:
        return any(dim == dims.symbol(name) for name in self._symbols)

    def tells_chunks_apart(self, guard: Guard) -> bool:
        """Whether it asks more of the steps than every trace does."""
        is_usual = self.is_steps(guard.dim + SMALLEST_SYMBOL)
        return self.varies(guard.dim) and not guard.nonzero and not is_usual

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
        if scan := next((x for x in self._scans if _belongs(node, x)), None):
            return self._of_scan(node, scan, operands)
        axes = self.time_axes(node.shape)
        sequences = {x: role for x, role in operands.items() if isinstance(role, Stepwise)}
        if isinstance(node.op, p.Input | p.Iota | p.Broadcast) and axes and not operands:
            return self._sequence(node, axes)
        if not sequences and self._counts_steps(node):
            return "depends on the number of steps"
        if not operands:
            return None
        if loop_around(node.scope) or isinstance(node.op, _OF_LOOPS):
            return "has a loop of its own"
        if not sequences:
            return "spreads the last step over all" if axes else Latest()
        if len(sequences) < len(operands):
            return "brings the last step into earlier ones"
        return self._from_sequences(node, sequences, axes)

    def _of_scan(self, node: Node, scan: Scan, operands: Mapping[Node, Role]) -> Role | str:
        """What is in a step has no role: it is computed alike in any chunk."""
        if scan.reverse:
            return "runs backward in time"
        if isinstance(node.op, p.Row) and node.op.region is scan:
            role = operands.get(node.inputs[0])
            fits = isinstance(role, Stepwise) and (role.axis, role.width) == (0, 1)
            return None if fits and not self.time_axes(node.shape) else _MIXES
        if operands:
            return "starts a loop from other steps, or lets each step read them"
        if node.scope:
            is_counted = self.time_axes(node.shape) or self._counts_steps(node)
            return "depends on the number of steps" if is_counted else None
        if isinstance(node.op, p.History | p.Total):
            return _MIXES
        return {p.Stack: Stepwise(0), p.Final: Latest()}.get(type(node.op))  # type: ignore[return-value]

    def time_axes(self, shape: Dims) -> list[int]:
        return [axis for axis, dim in enumerate(shape) if self.varies(dim)]

    def _steps_in(self, dim: Dim) -> Polynomial:
        return dims.symbol(next(x for x in dims.symbols_of(dim) if x in self._symbols))

    def _sequence(self, node: Node, axes: list[int]) -> Role | str:
        span = node.shape[axes[0]]
        width = dims.divide(span, self._steps_in(span))
        if axes[1:] or width is None or self.varies(width):
            return "has no equal share for each step"
        return Stepwise(axes[0], width, repeats=isinstance(node.op, p.Broadcast))

    def _counts_steps(self, node: Node) -> bool:
        """For a node that reads no sequence."""
        if isinstance(node.op, p.Scalar):
            return isinstance(node.op.value, Polynomial) and self.varies(node.op.value)
        is_plain = isinstance(node.op, p.Parameter | p.Broadcast | p.Reshape)
        return not is_plain and any(map(self.varies, node.op.dims))

    def _from_sequences(
        self, node: Node, sequences: Mapping[Node, Stepwise], axes: list[int]
    ) -> Role | str:
        x, role = min(sequences.items(), key=lambda pair: pair[1].repeats)
        if isinstance(node.op, p.Slice):
            starts, steps = node.op.starts, node.op.steps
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
        if isinstance(node.op, p.Reshape):
            return self._reshaped(x, role, node, axes[0])
        for index, operand in enumerate(node.inputs):
            mixed = mixed_axes(node.op, index, len(operand.shape))
            if operand in sequences and sequences[operand].axis in mixed:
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
            if self.varies(steps := _counted(source)):
                lengths = _limit_of(source, user)
                if (
                    lengths is None
                    or not isinstance(lengths.op, p.Input)
                    or not self.is_steps(steps)
                ):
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


def _belongs(node: Node, scan: Scan) -> bool:
    """Whether it is in the scan, runs it or is one of its results."""
    control = node.inputs[0] if isinstance(node.op, p.Result) else node
    return encloses(scan, node.scope) or scan in control.op.regions


def mixed_axes(op: p.Primitive, operand: int, ndim: int) -> Collection[int]:
    """Those of an operand along which an element of the result may read other places than its own.

    It may leave out an axis whose dim changes. What is not listed is taken to mix all.
    """
    match op:
        case p.Take():
            return [0] if operand == 0 else []
        case p.ScatterRows():
            return [0]
        case p.Gather(axis):
            return [axis] if operand == 0 else []
        case p.Scatter(_, axis) | p.Cumulative(_, axis) | p.Unfold(axis):
            return [axis]
        case p.Matmul():
            return [ndim - 1 - operand]
        case p.ArgSort():
            return [ndim - 1]
        case p.Pad(before, after, between):
            return [i for i in range(ndim) if (before[i], after[i], between[i]) != (0, 0, 0)]
        case p.Convolve() | p.ConvolveTransposed() | p.MaxPool() | p.SumPool() if operand == 0:
            return range(1, ndim)
        case p.Reduce() | p.Concat() | p.Merge() | p.CustomResult():
            return []
    return [] if op.is_view or op.is_elementwise else range(ndim)


def _counted(node: Node) -> Dim:
    """How many places a node numbers, if it is such a number."""
    match node.op:
        case p.Index(Scan(steps=count)) | p.Iota(count):
            return count
    return 0


def _is_alias(node: Node) -> bool:
    """A narrow type would not hold every step's number."""
    return node.op.is_view or (isinstance(node.op, p.Cast) and node.dtype.itemsize >= 4)


def _source(node: Node) -> Node:
    while _is_alias(node):
        node = node.inputs[0]
    return node


def _limit_of(position: Node, test: Node | None) -> Node | None:
    """The L of `position < L` or `L <= position`."""
    if test is None or test.op not in (p.lt, p.le):
        return None
    left, right = map(_source, test.inputs if test.op is p.lt else test.inputs[::-1])
    return right if left is position else None


def _caps(node: Node | None, lengths: Node, tests: Mapping[Node | None, Node]) -> bool:
    """The minimum of `t < lengths` and the lengths is the former."""
    sources = [_source(x) for x in node.inputs] if node and node.op is p.minimum else []
    return any(tests.get(x) is lengths and x.op is p.lt for x in sources)
