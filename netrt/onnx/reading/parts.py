"""Some of a graph's nodes as array code, which can be cut where a shape depends on values."""

from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from netrt.devices import Arrays
from netrt.ir.tracing.array_code import RANDOM_KEY, Cut
from netrt.ir.tracing.traced import Traced, Untraceable
from netrt.onnx.reading.evaluation import Evaluation, NeedsValue, draws_numbers
from netrt.onnx.reading.graph import OnnxGraph, OnnxNode, needed
from netrt.onnx.reading.sizes import sizes_or_array
from netrt.operators.random import RandomKey


class GraphPart:
    """The `ArrayCode` that computes `outputs` from those of the `given` values that it needs."""

    def __init__(
        self, graph: OnnxGraph, given: Collection[str], outputs: Sequence[str], digest: str
    ) -> None:
        self._graph, self._given, self.outputs, self.digest = graph, given, outputs, digest
        self._nodes = needed(graph.nodes, outputs, given)
        made = {name for node in self._nodes for name in node.outputs if name not in given}
        read = dict.fromkeys([*(name for node in self._nodes for name in node.reads), *outputs])
        self.inputs = [name for name in read if name not in made and name not in graph.constants]
        self.inputs += [RANDOM_KEY] * any(map(draws_numbers, self._nodes))

    def run(self, xp: Arrays, values: Mapping[str, Any]) -> list[Any]:
        scope = ChainMap({name: _as_value(x) for name, x in values.items()}, self._graph.constants)  # type: ignore[arg-type]
        key = values.get(RANDOM_KEY)
        evaluation = Evaluation(xp, scope, None if key is None else RandomKey(key[:1], key[1:]))
        try:
            with np.errstate(all="ignore"):
                results = evaluation.run_nodes(self._nodes, self.outputs)
        except Untraceable as error:
            node, array = evaluation.node, error.array if isinstance(error, NeedsValue) else None
            name = next((x for x in node.reads if array is not None and scope[x] is array), None)
            raise Cut(f"{node}: {error}", self._nodes.index(node), name) from None
        if evaluation.is_traced and any(isinstance(y, tuple) for y in results):
            raise Untraceable("it passes a sequence on")
        return [y if isinstance(y, tuple) else evaluation.array(y) for y in results]

    def split(self, cut: Cut) -> Sequence["GraphPart"]:
        """What follows from shapes alone is computed again in each part that needs it."""
        node, earlier = self._nodes[cut.place], self._nodes[: cut.place]
        given = {*self._given, *_of_data(earlier, self._given)}
        if cut.needed:
            ends = [given | {cut.needed}]
        else:
            given |= {*node.reads} - self._graph.constants.keys()
            ends = [given, given | {*node.outputs}]
        parts: list[GraphPart] = []
        wanted = dict.fromkeys(self.outputs)
        for number, known in reversed([*enumerate([{*self._given}, *ends])]):
            outputs = [name for name in wanted if name not in known]
            if outputs:
                digest = f"{self.digest} {cut.place} {cut.needed!r} {number}"
                parts.insert(0, GraphPart(self._graph, known, outputs, digest))
                wanted = {name: None for name in wanted if name in known}
                wanted.update({name: None for name in parts[0].inputs if name != RANDOM_KEY})
        return parts if len(parts) > 1 else [self]


def _of_data(nodes: Sequence[OnnxNode], given: Collection[str]) -> set[str]:
    """The results that depend on more than the shapes of the given values."""
    names = set(given)
    for node in nodes:
        reads_data = node.type not in ("Shape", "Size") and not names.isdisjoint(node.reads)
        if reads_data or draws_numbers(node):
            names.update(filter(None, node.outputs))
    return names


def _as_value(x: Any) -> Any:
    """An integer input whose value is a symbolic dim is as good as a shape."""
    if isinstance(x, Traced) and x.elements:
        return sizes_or_array([*x.elements().flat], x.shape, x.dtype)
    return x
