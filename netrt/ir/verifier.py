"""The rules that every graph keeps. They are checked after each pass: native code trusts them."""

from collections.abc import Iterator

from netrt.ir import build
from netrt.ir.dims import surely_at_least
from netrt.ir.graph import ELEMENTWISE, LOOP_RESULTS, REDUCTIONS, Graph, Loop, Node, walk

__all__: list[str] = []


class InvalidGraph(Exception):
    """A fault of the compiler, never of its input."""


def verify(graph: Graph) -> None:
    nodes = walk(graph)
    runs = [node for node in nodes if node.op == "loop"]
    by_loop = {run.loop: run for run in runs}
    if len(by_loop) != len(runs):
        raise InvalidGraph("a loop is run twice")
    if any(node.scope for node in graph):
        raise InvalidGraph("an output is inside a loop")
    for node in nodes:
        for holds, rule in _rules(node, by_loop):
            if not holds:
                inputs = ", ".join(f"{x.dtype}{list(x.shape)}" for x in node.inputs)
                raise InvalidGraph(f"{node.op}({inputs}) -> {list(node.shape)}: {rule}")


def _rules(node: Node, runs: dict[Loop, Node]) -> Iterator[tuple[bool, str]]:
    op, inputs = node.op, node.inputs
    inner = node.loop if op == "loop" or op in LOOP_RESULTS else node.scope
    yield all(_encloses(x.scope, inner) for x in inputs), "it reads from inside another loop"
    if op in ELEMENTWISE:
        yield all(x.shape == node.shape for x in inputs), "the shapes differ"
        operands = inputs[1:] if op == "where" else inputs
        yield len({x.dtype for x in operands}) == 1, "the types differ"
    elif op in REDUCTIONS:
        yield _repeats_to(node, inputs[0]), "an axis is neither kept nor reduced"
    elif op == "broadcast":
        yield _repeats_to(inputs[0], node), "an axis is neither kept nor repeated"
    elif op == "reshape":
        yield node.size == inputs[0].size, "the size changes"
    elif op == "transpose":
        yield sorted(node.attribute) == list(range(len(inputs[0].shape))), "not a permutation"
    elif op == "slice":
        for start, step, count, dim in zip(
            *node.attribute, node.shape, inputs[0].shape, strict=True
        ):
            for index in (start, start + (count - 1) * step):
                outside = surely_at_least(index, dim) or surely_at_least(-1, index)
                yield count == 0 or not outside, "it is out of bounds"
    elif op == "concat":
        kinds = {(build.replaced(x.shape, node.attribute, 0), x.dtype) for x in inputs}
        yield len(kinds) == 1, "the parts differ"
    elif op == "matmul":
        a, b = inputs
        yield (*a.shape[:-2], a.shape[-1]) == b.shape[:-1], "the shapes do not match"
        yield a.dtype == b.dtype, "the types differ"
    elif op == "row":
        yield inputs[0].shape[0] == inputs[1].loop.steps, "the sequence has another length"
        yield inputs[0].scope is not node.scope, "the sequence is inside the loop"
    elif op == "carry":
        yield node.loop in runs, "its loop is never run"
        yield node.shape == runs[node.loop].inputs[node.attribute[1]].shape, "it has another shape"
    elif op == "loop":
        for first, following in build.carried_values(node):
            yield first.scope is not node.loop, "an initial value is inside the loop"
            yield (
                (first.shape, first.dtype) == (following.shape, following.dtype),
                "a carry changes",
            )


def _repeats_to(small: Node, large: Node) -> bool:
    pairs = zip(small.shape, large.shape, strict=False)
    return len(small.shape) == len(large.shape) and all(a in (1, b) for a, b in pairs)


def _encloses(outer: Loop | None, inner: Loop | None) -> bool:
    return outer is inner or (inner is not None and _encloses(outer, inner.parent))
