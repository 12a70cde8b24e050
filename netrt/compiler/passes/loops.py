"""Moving work out of loops. One large product beats a small one in every step."""

import functools
from collections.abc import Mapping

from netrt.compiler.passes.slices import column_block
from netrt.ir import build, dims
from netrt.ir import primitives as p
from netrt.ir.dims import surely_at_least
from netrt.ir.graph import Graph, Node, replace, rewrite, users, walk, without_reshapes
from netrt.ir.regions import Scan
from netrt.ir.simplify import simplified, simplify

_PLAIN_VIEWS = p.Reshape, p.Transpose, p.Broadcast, p.Slice, p.Unfold
_BATCHABLE = *_PLAIN_VIEWS, p.Elementwise, p.Cast, p.Reduce, p.Concat, p.Matmul, p.Take
_SCATTER_ADD = p.ScatterRows(p.Reduction.SUM)


def hoist_matmuls(graph: Graph) -> Graph:
    """Multiply all steps' rows by a weight before the loop, where they need no carried value."""

    @functools.cache
    def known_ahead(node: Node) -> bool:
        """Whether a value in a loop depends only on the step's number and on sequences."""
        if isinstance(node.op, p.Index | p.Row):
            return True
        if isinstance(node.op, p.Take) and node.inputs[0].scope is node.scope:
            return False
        inner = [x for x in node.inputs if x.scope is node.scope]
        return isinstance(node.op, _BATCHABLE) and all(map(known_ahead, inner))

    def rule(node: Node) -> Node | None:
        if not isinstance(node.scope, Scan):
            return None
        ahead = known_ahead(node)  # asked of every node in order, so that it never recurses far
        if not is_weight_matmul(node) or _is_recomputed(node):
            return None
        if ahead:
            return build.row(_for_all_steps(node, node.scope), node.scope)
        # Of [x, h] @ W, the part x @ W[:k] can still be done ahead.
        joined, weight = without_reshapes(node.inputs[0]), node.inputs[1]
        side_by_side = (
            isinstance(joined.op, p.Concat) and joined.shape[joined.op.axis :] == weight.shape[:1]
        )
        if side_by_side and any(x.scope is node.scope and known_ahead(x) for x in joined.inputs):
            return _product_by_parts(joined, node)
        return None

    return simplify(rewrite(graph, rule))


def sink_sums(graph: Graph) -> Graph:
    """Turn the sum over the steps of `a @ b`, a weight's gradient, into one product afterwards.

    Likewise, the rows that the steps add to a table's gradient are added all at once.
    """
    sinkable: set[Node] = set()  # those two, and sums that have one among their terms

    def rule(node: Node) -> Node | None:
        if node.op is p.add or isinstance(node.op, p.Reshape):
            if not sinkable.isdisjoint(node.inputs):
                sinkable.add(node)
        elif isinstance(node.op, p.Matmul) or node.op == _SCATTER_ADD:
            sinkable.add(node)
        if not isinstance(node.op, p.Total):
            return simplified(node)
        (run, x), scan = node.inputs, build.scan_of(node)
        if x.op is p.add and x in sinkable:
            return x.with_inputs([build.total(run, term) for term in x.inputs])
        if x.op == _SCATTER_ADD and x.scope is scan:
            table, indices, updates = x.inputs
            rows = _steps_as_rows(build.stack(run, updates))
            every = build.reshape(build.stack(run, indices), rows.shape[:1])
            return build.scatter_add(build.total(run, table), every, rows)
        of_step = all(y.scope is scan for y in x.inputs)
        if isinstance(x.op, p.Matmul) and 1 not in x.shape[-2:] and of_step:
            a, b = x.inputs
            left = _swap_last_axes(_steps_as_rows(build.stack(run, _swap_last_axes(a))))
            return build.matmul(left, _steps_as_rows(build.stack(run, b)))
        return simplified(node)

    return rewrite(graph, rule)


def sink_reductions(graph: Graph) -> Graph:
    """Sum over the steps first, and over other axes after the loop.

    Adding up a whole array fuses with whatever makes it, and keeps the batch rows apart.
    """
    stacks = {node.inputs for node in walk(graph) if isinstance(node.op, p.Stack)}

    def rule(original: Node, node: Node) -> Node | None:
        if _is_sum(node) and isinstance(without_reshapes(node.inputs[0]).op, p.Total):
            total, axes = node.inputs[0], node.op.attributes["axes"]
            run, terms = without_reshapes(total).inputs
            terms = build.reshape(terms, total.shape)
            is_stacked = without_reshapes(original.inputs[0]).inputs in stacks
        elif isinstance(node.op, p.Total) and _is_sum(node.inputs[1]):
            run, terms = node.inputs[0], node.inputs[1].inputs[0]
            axes = node.inputs[1].op.attributes["axes"]
            is_stacked = (
                original.inputs[0],
                without_reshapes(original.inputs[1].inputs[0]),
            ) in stacks
        else:
            return None
        if not is_stacked:
            return build.reduce(p.Reduction.SUM, build.total(run, terms), axes)
        axes = [0, *(axis + 1 for axis in axes)]
        return build.reshape(
            build.reduce(p.Reduction.SUM, build.stack(run, terms), axes), node.shape
        )

    return simplify(replace(graph, rule))


def _is_sum(node: Node) -> bool:
    return isinstance(node.op, p.Reduce) and node.op.reduction is p.Reduction.SUM


def split_matmuls(graph: Graph) -> Graph:
    """Where later steps need only some blocks of a product's columns, multiply each on its own.

    So it is with the gradient of `[x, h] @ W`: x's block is then done after the loop, or not at
    all.
    """
    needed, readers = _needed_by_later_steps(graph), users(graph)
    products: dict[Node, Node] = {}  # of each block
    for node in readers:
        blocks = _column_blocks(node, readers) if is_weight_matmul(node) else []
        width = dims.total(block.shape[-1] for block in blocks)
        carried = dims.total(block.shape[-1] for block in blocks if block in needed)
        if blocks and surely_at_least(node.shape[-1], width) and carried != node.shape[-1]:
            products.update(dict.fromkeys(blocks, node))

    def rule(original: Node, node: Node) -> Node | None:
        if original not in products or not (block := column_block(node)):
            return None
        rows, weight = without_reshapes(node.inputs[0]).inputs
        columns = build.slice_along(weight, 1, *block)
        return build.reshape(build.matmul(rows, columns), node.shape)

    return simplify(replace(graph, rule)) if products else graph


def _column_blocks(node: Node, readers: Mapping[Node, list[Node | None]]) -> list[Node]:
    """The slices of its last axis that read a value. Empty if anything else does."""
    blocks = []
    for reader in readers[node]:
        if reader and isinstance(reader.op, p.Reshape) and reader.shape[-1:] == node.shape[-1:]:
            found = _column_blocks(reader, readers)
        else:
            found = [reader] if reader and column_block(reader) else []
        if not found:
            return []
        blocks += found
    return blocks


def _needed_by_later_steps(graph: Graph) -> set[Node]:
    runs = {node: node.op.region for node in walk(graph) if isinstance(node.op, p.Loop)}
    return {node for run, loop in runs.items() for node in walk(run.inputs) if node.scope is loop}


def sink_matmuls(graph: Graph) -> Graph:
    """Multiply by a weight after the loop, where no later step needs the result."""
    needed = _needed_by_later_steps(graph)

    def rule(original: Node, node: Node) -> Node | None:
        if not isinstance(node.op, p.Stack) or original.inputs[1] in needed:
            return None
        run, x = node.inputs
        if not is_weight_matmul(x):
            return None
        rows = _steps_as_rows(build.stack(run, x.inputs[0]))
        return build.reshape(build.matmul(rows, x.inputs[1]), node.shape)

    return simplify(replace(graph, rule))


def shorten_histories(graph: Graph) -> Graph:
    """Keep no history of a carried value when only its last row is read."""
    readers = users(graph)

    def is_last_row(node: Node | None, history: Node) -> bool:
        scan = build.scan_of(history)
        last = 0 if scan.reverse else scan.steps
        return node is not None and node.key() == build.slice_along(history, 0, last, 1).key()

    def rule(original: Node, node: Node) -> Node | None:
        if not isinstance(node.op, p.Slice):
            return None
        if not isinstance((history := original.inputs[0]).op, p.History):
            return None
        if not all(is_last_row(reader, history) for reader in readers[history]):
            return None
        return build.reshape(build.final(node.inputs[0].inputs[0], history.op.index), node.shape)

    return simplify(replace(graph, rule))


def is_weight_matmul(node: Node) -> bool:
    """A product in a scan of rows and a matrix from outside it."""
    if not isinstance(node.op, p.Matmul) or not isinstance(node.scope, Scan):
        return False
    return len(node.shape) == 2 and node.inputs[1].scope is not node.scope


def _is_recomputed(product: Node) -> bool:
    """Going back over a forward loop's states, a product is repeated rather than kept."""
    rows = without_reshapes(product.inputs[0])
    if isinstance(rows.op, p.Concat):
        rows = without_reshapes(rows.inputs[0])
    if not isinstance(rows.op, p.Row) or not rows.op.region.reverse:
        return False
    sequence = rows.inputs[0]
    while isinstance(sequence.op, _PLAIN_VIEWS):
        sequence = sequence.inputs[0]
    return isinstance(sequence.op, p.History) and not build.scan_of(sequence).reverse


def _product_by_parts(joined: Node, product: Node) -> Node:
    terms = []
    for part, start, width in build.parts_of(joined):
        rows = build.reshape(part, (product.shape[0], width))
        terms.append(build.matmul(rows, build.slice_along(product.inputs[1], 0, start, width)))
    return functools.reduce(functools.partial(build.elementwise, p.add), terms)


def _for_all_steps(root: Node, loop: Scan) -> Node:
    """`root` of every step, computed without the loop."""
    stacked: dict[Node, Node] = {}

    def of(x: Node) -> Node:
        return stacked[x] if x.scope is loop else build.broadcast(x, (loop.steps, *x.shape))

    def batched(node: Node) -> Node:
        shape, inputs = (loop.steps, *node.shape), node.inputs
        match node.op:
            case p.Index():
                return build.iota(loop.steps, node.dtype)
            case p.Row():
                return inputs[0]
            case op if op.is_view:
                return build.view_with_leading_axis(node, of(inputs[0]))
            case p.Concat(axis):
                return build.concat([of(x) for x in inputs], axis + 1)
            case p.Reduce(reduction, axes):
                return build.reduce(reduction, of(inputs[0]), [axis + 1 for axis in axes])
            case p.Take():
                indices = build.reshape(of(inputs[1]), (loop.steps * inputs[1].size,))
                return build.reshape(build.take(inputs[0], indices), shape)
            case p.Matmul() if is_weight_matmul(node):
                return build.reshape(build.matmul(_steps_as_rows(of(inputs[0])), inputs[1]), shape)
        return Node(node.op, [of(x) for x in inputs])

    for node in walk([root]):
        if node.scope is loop:
            stacked[node] = batched(node)
    return stacked[root]


def _steps_as_rows(x: Node) -> Node:
    """`[T, ..., R, C]` as `[..., T * R, C]`."""
    steps, *batch, rows, columns = x.shape
    order = [*range(1, len(batch) + 1), 0, len(batch) + 1, len(batch) + 2]
    return build.reshape(build.transpose(x, order), (*batch, steps * rows, columns))


def _swap_last_axes(x: Node) -> Node:
    ndim = len(x.shape)
    return build.transpose(x, [*range(ndim - 2), ndim - 1, ndim - 2])
