"""A graph as text, with each region's nodes indented under its heading."""

from collections.abc import Iterable, Iterator

from netrt.ir import primitives as p
from netrt.ir.graph import Graph, Node
from netrt.ir.nesting import Nesting
from netrt.ir.regions import Region, Scan, While

_UNNAMED = p.Scalar, p.Index, p.Control
_SAID_ALREADY = {"shape", "dtype", "accumulator", "data"}  # by the type, or too long to say


def format_graph(graph: Graph) -> str:
    printer = _Printer(graph)
    return "\n".join([*printer.lines(None), f"return {printer.names(graph)}"])


class _Printer:
    def __init__(self, graph: Graph) -> None:
        self._nesting = Nesting(graph)
        named = (node for node in self._nesting.order if not isinstance(node.op, _UNNAMED))
        self._numbers = {node: number for number, node in enumerate(named)}

    def names(self, nodes: Iterable[Node]) -> str:
        return ", ".join(map(self._name, nodes))

    def _name(self, node: Node) -> str:
        if node in self._numbers:
            return f"%{self._numbers[node]}"
        return str(node.op.value if isinstance(node.op, p.Scalar) else node.op.regions[0])

    def lines(self, scope: Region | None) -> Iterator[str]:
        for node in self._nesting.bodies[scope]:
            if isinstance(node.op, p.Control):
                yield from self._construct(node)
            elif node in self._numbers:
                attributes = node.op.attributes.items()
                words = [node.op.name, *map(self._name, node.inputs)]
                words += [f"{key}={x!r}" for key, x in attributes if key not in _SAID_ALREADY]
                yield f"{self._name(node)}: {node.type} = {' '.join(words)}"

    def _construct(self, node: Node) -> Iterator[str]:
        region, *others = node.op.regions
        count = len(node.inputs) // 2
        first, following = self.names(node.inputs[:count]), self.names(node.inputs[count:])
        match region:
            case Scan(steps=steps, reverse=reverse):
                yield f"for {region} in {'reversed ' * reverse}{steps}, carrying ({first}):"
            case While(max_steps=most):
                bound = "" if most is None else f" < {most}"
                yield f"while {region}{bound}, carrying ({first}):"
            case _:
                yield (
                    f"if {following} as {region}:" if others else f"pullback {region} of ({first}):"
                )
        yield from self._indented(region)
        for other in others:
            yield f"else as {other}:"
            yield from self._indented(other)
        if not others:
            yield f"    next ({following})"

    def _indented(self, region: Region) -> Iterator[str]:
        return (f"    {line}" for line in self.lines(region))
