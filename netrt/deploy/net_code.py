"""A net and its weights as array code."""

from collections.abc import Mapping, Sequence
from typing import Any

from netrt.deploy.subgraph import Subgraph
from netrt.devices import Arrays
from netrt.devices.device import HOST, Device
from netrt.graph import rewrite
from netrt.ir.pytree import is_array
from netrt.ir.tracing.array_code import RANDOM_KEY, Cut
from netrt.ir.tracing.traced import Untraceable
from netrt.ir.tracing.tracer import Tracer
from netrt.operators.random import RandomKey
from netrt.runtime.blobs import BlobStore, as_array
from netrt.runtime.calls import prepare
from netrt.runtime.function import placed
from netrt.runtime.segments import Interpreted
from netrt.runtime.traced_calls import UntraceableCall, trace_call


class NetCode:
    """The `ArrayCode` of a subgraph. It is one piece: if some of it cannot be traced, none is."""

    digest = None  # an operator may be the user's own

    def __init__(self, subgraph: Subgraph, device: Device) -> None:
        self._calls, self._device = prepare(placed(subgraph.net, device)), device
        read = {*rewrite.free_blobs(subgraph.net.op), *subgraph.outputs}
        self._weights = {name: x for name, x in subgraph.loaded.weights.items() if name in read}
        draws = any(
            x.record.random and not x.keywords.get("is_test") for c in self._calls for x in c.walk()
        )
        self.inputs, self.outputs = [*subgraph.inputs, *[RANDOM_KEY] * draws], subgraph.outputs

    def run(self, xp: Arrays, values: Mapping[str, Any]) -> list[Any]:
        numbers = values.get(RANDOM_KEY)
        key = None if numbers is None else RandomKey(numbers[:1], numbers[1:])
        if not isinstance(xp, Tracer):
            store = BlobStore()
            store.update(
                {name: as_array(name, x, self._device) for name, x in self._weights.items()}
            )
            store.update(values)
            Interpreted(self._calls, kept=frozenset(self.outputs)).run(store, key)
            return [store[name] for name in self.outputs]
        blobs = {name: _traced(xp, name, x) for name, x in {**self._weights, **values}.items()}
        for call in self._calls:
            if not all(each.record.traceable for each in call.walk()):
                raise Untraceable(f"the operator {call} cannot be traced")
            try:
                trace_call(call, blobs, key, xp)
            except UntraceableCall as error:
                raise Untraceable(str(error)) from None
        return [blobs[name] for name in self.outputs]

    def split(self, cut: Cut) -> Sequence["NetCode"]:
        return [self]


def _traced(xp: Tracer, name: str, x: Any) -> Any:
    if not is_array(x) or hasattr(x, "node") or x.dtype.hasobject:
        return x
    return xp.constant(as_array(name, x, HOST), x.dtype)
