"""What can be found out about a model by tracing it. Nothing is computed, and nothing is run."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from netrt.cli.outline import Outline, is_runnable
from netrt.cli.text import first_line
from netrt.deploy.feeds import feeder_for
from netrt.deploy.model import TensorType
from netrt.deploy.streaming.analysis import analyze
from netrt.deploy.streaming.refusal import CannotStream
from netrt.deploy.streaming.stateful import check_operators, make_stateful
from netrt.devices.device import HOST
from netrt.errors import Error
from netrt.graph import rewrite
from netrt.operators.definition import unknown_arguments
from netrt.operators.registry import OPERATORS
from netrt.proto import NetDef, OperatorDef
from netrt.runtime.calls import Call, prepare
from netrt.runtime.executor import obstacle_to_compiling
from netrt.runtime.function import placed
from netrt.runtime.inference import Described, Inference


class Survey:
    """All of it is for the CPU, so that it needs no GPU.

    Attributes:
        types: for each operator of the net, those of its outputs that could be inferred.
        problems: why operators would fail.
        compiling: for each loop, and each operator that is never compiled, what becomes of it.
    """

    def __init__(self, outline: Outline, given: Mapping[str, Any]) -> None:
        self.outline, self.model = outline, outline.model
        self._net = placed(self.model.net, HOST)
        stored = {name: Described(x.shape, x.dtype) for name, x in self.model.input_types.items()}
        self.inputs = stored | feeder_for(self.model, {}).blobs(given)
        self.types: list[dict[str, Described]] = []
        self.problems: list[str] = []
        self.compiling: list[tuple[str, str]] = []
        self._values = {**self.model.weights, **self.inputs}
        self._inference = Inference(self._values)
        for op in rewrite.all_operators(self._net.op):
            for message in unknown_arguments(op) if op.type in OPERATORS else ():
                warnings.warn(f"{message} (it is ignored)", stacklevel=1)
        with warnings.catch_warnings(action="ignore"):  # each part would warn again
            for op in self._net.op:
                self._advance(op)
            self.streaming = self._streaming()
        self.outputs = self._inference.known(self.model.outputs)

    def _advance(self, op: OperatorDef) -> None:
        written, read = rewrite.blobs_written(op), rewrite.blobs_read(op)
        try:
            if lacking := lacking_in([op]):
                self._inference.forget(written)
                if op.type in OPERATORS and OPERATORS[op.type].loops:
                    label = f"{op.type} -> {op.output[0]!r}" if op.output else op.type
                    self.compiling.append((label, f"cannot run: netrt lacks {lacking[0]}"))
            else:
                (call,) = prepare(NetDef(op=[op]))
                examples = self._inference.known(read)
                if is_runnable(op):
                    self._inference.advance(call)
                else:
                    self._inference.forget(written)
                is_known = examples.keys() >= set(read)
                self.compiling += self._verdicts(call, examples if is_known else None)
        except Error as error:
            self._inference.forget(written)
            self.problems.append(first_line(error))
        for name in written:
            self._values.pop(name, None)
        self.types.append(self._inference.known(op.output))

    def _verdicts(
        self, call: Call, types: Mapping[str, Described] | None
    ) -> Iterator[tuple[str, str]]:
        if obstacle := obstacle_to_compiling(call):
            yield str(call), f"interpreted: {obstacle}"
            for _, calls in call.nested.values() if call.record.control_flow else ():
                for inner in calls:
                    yield from self._verdicts(inner, None)
        elif call.has_loop and types is None:
            yield str(call), "compiles, as far as can be told without shapes"
        elif call.has_loop and types is not None:
            try:
                analyze(NetDef(op=[call.op]), _examples(types, self._values), {}, ())
                yield str(call), "compiles"
            except Error as error:
                yield str(call), f"interpreted: {first_line(error)}"

    def _streaming(self) -> str:
        model = self.model
        net = rewrite.prune(self._net, (), model.outputs)
        if lacking := lacking_in(net.op):
            return f"no: netrt lacks {lacking[0]}"
        try:
            check_operators(net)
            values = {**model.weights, **self.inputs}
            if any(values.get(name) is None for name in rewrite.free_blobs(net.op)):
                return "perhaps: no operator is in the way, but the shapes are not known"
            plan = make_stateful(net, model.weights, _examples(self.inputs, values), model.outputs)
        except CannotStream as error:
            return f"no: {first_line(error).partition(': ')[2]}"
        except Error as error:
            return f"not known: {first_line(error)}"
        return f"yes, in chunks of {', '.join(map(repr, plan.sequences))}"


def lacking_in(ops: Iterable[OperatorDef]) -> list[str]:
    """The operator types that are not registered, nested ones too."""
    types = dict.fromkeys(op.type for op in rewrite.all_operators(ops))
    return [name for name in types if name not in OPERATORS]


def _examples(types: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """An array of each type: the real one, where that is at hand."""
    return {
        name: values[name] if type(values.get(name)) is np.ndarray else _ones(x)
        for name, x in types.items()
    }


def _ones(kind: Described) -> Any:
    """Unlike zero, one will do as a count."""
    blank = TensorType(kind.dtype, kind.shape).zeros()
    return np.broadcast_to(np.ones((), blank.dtype), blank.shape)
