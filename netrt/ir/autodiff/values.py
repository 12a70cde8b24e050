"""How the backward pass gets at the forward pass's values."""

from collections.abc import Container, Hashable

from netrt.ir import build
from netrt.ir import primitives as p
from netrt.ir.graph import Node, walk
from netrt.ir.nesting import Nesting
from netrt.ir.regions import Branch, Region, Scan
from netrt.ir.simplify import simplified


def is_always_recomputed(node: Node) -> bool:
    """It costs no work, and saving it would take no less room than saving its operand."""
    if isinstance(node.op, p.Carry | p.Slice):
        return False
    return node.op.is_view or not node.inputs or isinstance(node.op, p.CustomResult)


class ForwardValues:
    """Gives each forward node's value as a node of the backward graph.

    Each forward region has a mirror there. A value that is not recomputed is carried out of its
    regions (stacked by a scan, merged by a cond), saved, and taken apart again in the mirrors.
    """

    def __init__(self, nesting: Nesting, recomputed: Container[Node], first_input: int) -> None:
        self.mirrors: dict[Region | None, Region | None] = {None: None}
        self.saved: list[Node] = []  # the backward program's inputs from `first_input` on
        self.read: dict[Node, Node] = {}  # what was asked for, and the answers
        self._nesting, self._recomputed, self._first_input = nesting, recomputed, first_input
        self._values: dict[Node, Node] = {}
        self._unique: dict[Hashable, Node] = {node.key(): node for node in nesting.order}

    def __getitem__(self, node: Node) -> Node:
        self.read[node] = self._value(node)
        return self.read[node]

    def _value(self, node: Node) -> Node:
        node = self._unique.setdefault(node.key(), node)
        if node not in self._values:
            for x in walk([node], self._values, self._operands):
                self._values[x] = self._recompute(x) if self._is_recomputed(x) else self._load(x)
        return self._values[node]

    def _is_recomputed(self, node: Node) -> bool:
        return node in self._recomputed or is_always_recomputed(node)

    def _operands(self, node: Node) -> tuple[Node, ...]:
        is_custom = isinstance(node.op, p.CustomResult)
        return node.inputs[is_custom:] if self._is_recomputed(node) else ()

    def _recompute(self, node: Node) -> Node:
        operands = [self._values[x] for x in self._operands(node)]
        if isinstance(node.op, p.CustomResult):
            return operands[0]
        if isinstance(node.op, p.Parameter):
            return Node(type(node.op)(self.mirrors[node.scope]), operands)  # type: ignore[call-arg]
        return node.with_inputs(operands)

    def _load(self, node: Node) -> Node:
        if isinstance(node.op, p.Stack) and (simpler := simplified(node)):
            # A view of what is kept anyway, such as the rows of a carry's history.
            return self._view(simpler)
        if node.scope is None:
            self.saved.append(node)
            return build.input_(self._first_input + len(self.saved) - 1, *node.type)
        owner, mirror = self._nesting.owners[node.scope], self.mirrors[node.scope]
        if isinstance(mirror, Scan):
            return build.row(self._value(build.stack(owner, node)), mirror)
        assert isinstance(mirror, Branch)
        sides = [node if x is node.scope else build.zeros_like(node) for x in owner.op.regions]
        return Node(p.Capture(mirror), [self._value(build.merge(owner, *sides))])

    def _view(self, node: Node) -> Node:
        if node.op.is_view and not isinstance(node.op, p.Parameter):
            return node.with_inputs([self._view(node.inputs[0])])
        return self._value(node)
