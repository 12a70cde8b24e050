"""Scans, whiles and conds as ONNX's Scan, Loop and If."""

import numpy as np

from netrt.ir import primitives as p
from netrt.ir.dims import Dims
from netrt.ir.regions import Scan, While
from netrt.onnx.writing import arithmetic
from netrt.onnx.writing.values import INT64, Body, Builder, OnnxValue, Port


class LoopOperator:
    """Gathers what a loop reads and gives. A state's key is a carry's index or a total's node."""

    def __init__(self, b: Builder, loop: Scan | While) -> None:
        self._b, self._loop = b, loop
        self.value = OnnxValue(
            "Scan" if isinstance(loop, Scan) else "Loop", INT64, scope=loop.parent
        )
        self._states: dict[object, Port] = {}
        self._carried: dict[
            object, tuple[OnnxValue, OnnxValue]
        ] = {}  # the first value, and the next
        self._finals: dict[object, OnnxValue] = {}
        self._rows: list[tuple[OnnxValue, Port]] = []
        self._stacks: list[tuple[OnnxValue, Port]] = []
        self._iteration = self._parameter(INT64, "iteration")  # of a while

    def step(self) -> OnnxValue:
        b = self._b
        if isinstance(self._loop, While):
            return b.cast(self._iteration, np.int32)
        return self.row(b.cast(b.numbers_below(self._loop.steps), np.int32), ())

    def row(self, sequence: OnnxValue, shape: Dims) -> OnnxValue:
        row = self._parameter(sequence.dtype, "row")
        self._rows.append((sequence, Port(row, shape)))
        return row

    def state(self, key: object, like: p.Typed) -> OnnxValue:
        state = Port(self._parameter(like.dtype, "state"), like.shape)
        return self._states.setdefault(key, state).value

    def carry(self, key: object, first: OnnxValue, following: OnnxValue) -> None:
        self._carried[key] = first, following

    def final(self, key: object) -> OnnxValue:
        return self._finals.setdefault(key, self.value.result(self._states[key].value.dtype))

    def stack(self, x: Port) -> OnnxValue:
        self._stacks.append((self.value.result(x.value.dtype), x))
        return self._stacks[-1][0]

    def collect(self, x: Port, shape: Dims) -> OnnxValue:
        """Without a step, a Loop does not know the shape of its rows."""
        b = self._b
        rows = b("Reshape", self.stack(x), b.vector((-1, *x.shape)))
        padded = b("Concat", rows, b.zeros(shape, x.value.dtype), axis=0)
        return b("Slice", padded, b.vector([0]), b.vector(shape[:1]))

    def total(self, node: p.Typed, x: OnnxValue) -> OnnxValue:
        following = arithmetic.elementwise(self._b, p.add, [self.state(node, node), x])
        self.carry(node, self._b.zeros(node.shape, x.dtype), following)
        return self.final(node)

    def close(self) -> None:
        keys, operator, loop = list(self._carried), self.value, self._loop
        operator.number([*map(self.final, keys), *(x for x, _ in self._stacks)])
        operands = [self._carried[key][0] for key in keys]
        inputs = [self._states[key] for key in keys]
        outputs = [Port(self._carried[key][1], self._states[key].shape) for key in keys]
        if isinstance(loop, While):
            most = np.iinfo(INT64).max if loop.max_steps is None else loop.max_steps
            operands[:0] = self._b.scalar(most), operands[0]
            inputs[:0] = Port(self._iteration, ()), Port(self._parameter(p.BOOL, "goes_on"), ())
            outputs[:0] = outputs[:1]
        else:
            if not self._rows:  # a Scan counts its steps by its sequences
                self.step()
            operands += [sequence for sequence, _ in self._rows]
            inputs += [row for _, row in self._rows]
            operator.attributes = {"num_scan_inputs": len(self._rows)}
            if loop.reverse:
                operator.attributes["scan_input_directions"] = [1] * len(self._rows)
                if self._stacks:
                    operator.attributes["scan_output_directions"] = [1] * len(self._stacks)
        operator.operands = operands
        operator.bodies = {"body": Body(loop, inputs, [*outputs, *(x for _, x in self._stacks)])}

    def _parameter(self, dtype: p.DType, label: str) -> OnnxValue:
        return OnnxValue("parameter", dtype, scope=self._loop, label=label)


class IfOperator:
    def __init__(self, cond: p.Cond, predicate: OnnxValue) -> None:
        self.value = OnnxValue("If", INT64, [predicate], scope=cond.if_true.parent)
        self.value.bodies["then_branch"] = Body(cond.if_true, [], [])
        self.value.bodies["else_branch"] = Body(cond.if_false, [], [])
        self._results: list[OnnxValue] = []

    def merge(self, if_true: Port, if_false: Port) -> OnnxValue:
        for body, port in zip(self.value.bodies.values(), (if_true, if_false), strict=True):
            body.outputs.append(port)
        self._results.append(self.value.result(if_true.value.dtype))
        self.value.number(self._results)
        return self._results[-1]
