"""A loop of the traced graph as ONNX's Scan."""

import numpy as np

from netrt.onnx.writing import arithmetic
from netrt.onnx.writing.values import INT64, Body, Builder, Port, Value
from netrt.ir.dims import Dims
from netrt.ir.graph import Loop, Node


class Scan:
    """Gathers what a loop reads and gives. A state's key is a carry's index or a total's node."""

    def __init__(self, b: Builder, loop: Loop) -> None:
        self._b, self._loop = b, loop
        self.value = Value("Scan", INT64, scope=loop.parent)
        self._states: dict[object, Port] = {}
        self._carried: dict[object, tuple[Value, Value]] = {}  # the first value, and the next
        self._finals: dict[object, Value] = {}
        self._rows: list[tuple[Value, Port]] = []
        self._stacks: list[tuple[Value, Port]] = []

    def step(self) -> Value:
        return self.row(self._b.cast(self._b.numbers_below(self._loop.steps), np.int32), ())

    def row(self, sequence: Value, shape: Dims) -> Value:
        row = Value("parameter", sequence.dtype, scope=self._loop, label="row")
        self._rows.append((sequence, Port(row, shape)))
        return row

    def state(self, key: object, like: Node) -> Value:
        state = Value("parameter", like.dtype, scope=self._loop, label="state")
        return self._states.setdefault(key, Port(state, like.shape)).value

    def carry(self, key: object, first: Value, following: Value) -> None:
        self._carried[key] = first, following

    def final(self, key: object) -> Value:
        return self._finals.setdefault(key, self._result(self._states[key].value))

    def stack(self, x: Port) -> Value:
        self._stacks.append((self._result(x.value), x))
        return self._stacks[-1][0]

    def total(self, node: Node, x: Value) -> Value:
        b = self._b
        zeros = b("Expand", b.constant(0, x.dtype), b.vector(node.shape))
        self.carry(node, zeros, arithmetic.elementwise(b, "add", [self.state(node, node), x]))
        return self.final(node)

    def close(self) -> None:
        if not self._rows:  # a Scan counts its steps by its sequences
            self.step()
        keys, scan = list(self._carried), self.value
        for index, result in enumerate([*map(self.final, keys), *(x for x, _ in self._stacks)]):
            result.index, scan.results = index, index + 1
        scan.operands = [
            *(self._carried[key][0] for key in keys),
            *(sequence for sequence, _ in self._rows),
        ]
        following = [Port(self._carried[key][1], self._states[key].shape) for key in keys]
        scan.body = Body(
            self._loop,
            [*(self._states[key] for key in keys), *(row for _, row in self._rows)],
            [*following, *(x for _, x in self._stacks)],
        )
        scan.attributes = {"num_scan_inputs": len(self._rows)}
        if self._loop.reverse:
            scan.attributes["scan_input_directions"] = [1] * len(self._rows)
            if self._stacks:
                scan.attributes["scan_output_directions"] = [1] * len(self._stacks)

    def _result(self, like: Value) -> Value:
        return Value("result", like.dtype, [self.value], scope=self._loop.parent)
