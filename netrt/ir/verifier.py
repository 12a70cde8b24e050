"""The rules that every graph keeps. They are checked after each pass: native code trusts them."""

from collections.abc import Iterator, Sequence

from netrt.errors import Error
from netrt.ir import primitives as p
from netrt.ir.graph import Graph, Node, walk
from netrt.ir.regions import Region, encloses


class InvalidGraph(Exception):
    """A fault of whatever made the graph: a pass, or a damaged file."""


def verify(graph: Graph) -> None:
    nodes = walk(graph)
    owned = [(x, node) for node in nodes if isinstance(node.op, p.Control) for x in node.op.regions]
    owners = dict(owned)
    if len({region.name for region in owners}) != len(owned):
        raise InvalidGraph("a region is run twice, or two have one name")
    if any(node.scope or isinstance(node.op, p.Control) for node in graph):
        raise InvalidGraph("an output is inside a region")
    for node in nodes:
        try:
            broken = next((rule for holds, rule in _rules(node, owners) if not holds), None)
        except Error as error:
            broken = str(error)
        if broken:
            inputs = ", ".join(str(x.type) for x in node.inputs)
            raise InvalidGraph(f"{node.op.name}({inputs}) -> {node.type}: {broken}")


def _rules(node: Node, owners: dict[Region, Node]) -> Iterator[tuple[bool, str]]:
    op, inputs = node.op, node.inputs
    yield op.result_type(*inputs) == node.type, "its type rule gives another type"
    values = inputs[1:] if isinstance(op, p.Result) else inputs
    yield not any(isinstance(x.op, p.Control) for x in values), "an operand has no value"
    scopes = zip(values, _readable_scopes(node, len(values)), strict=True)
    yield all(encloses(x.scope, scope) for x, scope in scopes), "it reads from another region"
    if isinstance(op, p.Parameter):
        yield node.scope in owners, "its region is never run"
    match op:
        case p.Carry(region, index):
            initial = owners[region].inputs[: len(owners[region].inputs) // 2]
            yield 0 <= index < len(initial), "its loop has no such carry"
            yield initial[index].type == node.type, "its first value has another type"
        case p.Cond(if_true, if_false):
            yield if_true.parent is if_false.parent, "its branches are in different regions"


def _readable_scopes(node: Node, count: int) -> Sequence[Region | None]:
    """For each operand that is a value, the innermost region that it may be in."""
    match node.op:
        case p.Parameter():
            return [node.op.regions[0].parent] * count
        case p.Loop(region) | p.CustomGradient(region):
            return [region.parent] * (count // 2) + [region] * (count // 2)
        case p.Merge():
            return node.inputs[0].op.regions
        case p.Stack() | p.Total() | p.Collect():
            return node.inputs[0].op.regions
    return [node.scope] * count
