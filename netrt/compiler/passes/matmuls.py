"""Giving matrix products the shapes that a tiled kernel is good at."""

from netrt.ir import build
from netrt.ir import primitives as p
from netrt.ir.graph import Graph, Node, replace, rewrite, users, walk
from netrt.ir.regions import loop_around
from netrt.ir.simplify import simplified, simplify

_REARRANGING = p.Concat, p.Cast, p.FromBfloat16, p.Input, p.Constant, p.Scalar


def drop_single_batches(graph: Graph) -> Graph:
    """A batch of one product is a plain product, which the other passes know more about."""

    def rule(node: Node) -> Node | None:
        if not isinstance(node.op, p.Matmul) or set(node.shape[:-2]) != {1}:
            return simplified(node)
        matrices = [build.reshape(x, x.shape[-2:]) for x in node.inputs]
        return build.reshape(Node(node.op, matrices), node.shape)

    return rewrite(graph, rule)


def expand_thin_matmuls(graph: Graph) -> Graph:
    """Write a product that reuses no operand as a multiplication and a sum, which can be fused."""

    def rule(node: Node) -> Node | None:
        if not isinstance(node.op, p.Matmul):
            return simplified(node)
        a, b = node.inputs
        *batch, rows, depth = a.shape
        columns = b.shape[-1]
        single_use = rows == 1 and (bool(batch) or loop_around(b.scope) is not None)
        has_kernel = node.dtype.kind == "f" or a.dtype != node.dtype
        if 1 not in (depth, columns) and not single_use and has_kernel:
            return simplified(node)
        a, b = build.cast(a, node.dtype), build.cast(b, node.dtype)
        shape = (*batch, rows, depth, columns)
        left = build.broadcast(build.reshape(a, (*a.shape, 1)), shape)
        right = build.broadcast(build.reshape(b, (*batch, 1, depth, columns)), shape)
        is_boolean = node.dtype.kind == "b"
        times, plus = (p.and_, p.Reduction.MAX) if is_boolean else (p.mul, p.Reduction.SUM)
        summed = build.reduce(plus, build.elementwise(times, left, right), [len(batch) + 1])
        return build.reshape(summed, node.shape)

    return rewrite(graph, rule)


def absorb_transposes(graph: Graph) -> Graph:
    """Compute `(a @ b).T` as `b.T @ a.T`, so that a weight's gradient needs no copy."""
    readers = users(graph)
    products: set[Node] = set()  # and sums of them, which nothing else reads

    def transposed(x: Node) -> Node:
        if x.op is p.add:
            return Node(p.add, [*map(transposed, x.inputs)])
        return Node(x.op, [build.transpose(y, (1, 0)) for y in reversed(x.inputs)])

    def rule(original: Node, node: Node) -> Node | None:
        if isinstance(node.op, p.Transpose) and original.inputs[0] in products:
            return transposed(node.inputs[0])
        is_sum = node.op is p.add and products.issuperset(original.inputs)
        is_product = isinstance(node.op, p.Matmul) and not is_given(node.inputs[1])
        is_alone = len(node.shape) == 2 and node.scope is None and len(readers[original]) == 1
        if is_alone and (is_sum or is_product):
            products.add(original)
        return None

    return simplify(replace(graph, rule))


def merge_matmuls(graph: Graph) -> Graph:
    """In a loop, multiply one operand by several weights at once: `a @ [W1, W2, ...]`."""
    groups: dict[Node, list[Node]] = {}
    for node in walk(graph):
        is_plain = isinstance(node.op, p.Matmul) and node.dtype == node.inputs[1].dtype
        if is_plain and loop_around(node.scope) and is_given(node.inputs[1]):
            groups.setdefault(node.inputs[0], []).append(node.inputs[1])

    def rule(original: Node, node: Node) -> Node | None:
        weights = groups.get(original.inputs[0], []) if isinstance(node.op, p.Matmul) else []
        if len(weights) < 2 or original.inputs[1] not in weights:
            return None
        axis = len(node.shape) - 1
        joined = build.concat(weights, axis)
        _, start, width = list(build.parts_of(joined))[weights.index(original.inputs[1])]
        return build.slice_along(build.matmul(node.inputs[0], joined), axis, start, width)

    return simplify(replace(graph, rule))


def release_weights(graph: Graph) -> Graph:
    """Take a product's weight out of the branches, so that it is not packed whenever they run."""

    def outside(node: Node) -> Node:
        if isinstance(node.op, p.Capture):
            return outside(node.inputs[0])
        is_plain_view = node.op.is_view and not isinstance(node.op, p.Row)
        return node.with_inputs([outside(node.inputs[0])]) if is_plain_view else node

    def rule(original: Node, node: Node) -> Node | None:
        if not isinstance(node.op, p.Matmul):
            return None
        rows, weight = node.inputs[0], outside(node.inputs[1])
        is_reused = is_given(weight) or loop_around(weight.scope) is not loop_around(node.scope)
        released = node.with_inputs([rows, weight])
        return released if is_reused and released.scope is node.scope else None

    return replace(graph, rule)


def is_given(node: Node) -> bool:
    """Whether a value only rearranges the graph's inputs and constants, as a weight does."""
    level = {node}
    while level and all(map(_rearranges, level)):
        level = {source for x in level for source in x.inputs}
    return not level


def _rearranges(node: Node) -> bool:
    """Scaling an int8 weight counts too."""
    if (op := node.op) is p.mul:
        x = node.inputs[0]
        return isinstance(x.op, p.Cast) and x.inputs[0].dtype == "i1"
    return isinstance(op, _REARRANGING) or (op.is_view and not isinstance(op, p.Parameter))
