"""A graph as text, with each loop's nodes indented under it."""

from collections.abc import Iterator

from netrt.ir.graph import LOOP_RESULTS, Graph, Loop, Node, walk

__all__: list[str] = []

_UNNAMED = ("scalar", "step", "loop")


def format_graph(graph: Graph) -> str:
    nodes = walk(graph)
    # What a loop stacks or sums is part of it, so all of that comes before its first result.
    emitted: dict[Loop, list[Node]] = {node.loop: [] for node in nodes if node.op == "loop"}
    for node in nodes:
        if node.op in ("stack", "total"):
            emitted[node.loop].append(node.inputs[1])
    order = _in_order(graph, emitted)
    numbers = {node: i for i, node in enumerate(n for n in order if n.op not in _UNNAMED)}

    def name(node: Node) -> str:
        return str(node.attribute) if node.op in _UNNAMED else f"%{numbers[node]}"

    def lines(scope: Loop | None) -> Iterator[str]:
        for node in (node for node in order if node.scope is scope):
            if node.op == "loop":
                count, loop = len(node.inputs) // 2, node.loop
                direction = "reversed " if loop.reverse else ""
                initial = ", ".join(map(name, node.inputs[:count]))
                yield f"for {loop.name} in {direction}{loop.steps}, carrying ({initial}):"
                yield from (f"    {line}" for line in lines(loop))
                yield f"    next ({', '.join(map(name, node.inputs[count:]))})"
            elif node.op not in _UNNAMED:
                operands = node.inputs[1:] if node.op in LOOP_RESULTS else node.inputs
                loops = [node.loop.name] if node.op in LOOP_RESULTS else []
                words = [node.op, *loops, *map(name, operands)]
                if node.attribute is not None and node.op != "constant":
                    words.append(str(node.attribute))
                yield f"{name(node)}: {node.dtype}{list(node.shape)} = {' '.join(words)}"

    return "\n".join([*lines(None), f"return {', '.join(map(name, graph))}"])


def _in_order(graph: Graph, emitted: dict[Loop, list[Node]]) -> list[Node]:
    order: dict[Node, None] = {}

    def add(roots: list[Node]) -> None:
        for node in walk(roots):
            if node.op == "loop" and node not in order:
                add(emitted.pop(node.loop, []))
            order[node] = None

    add(list(graph))
    return list(order)
