"""A subject's forward and backward runs, which the laws share."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from netrt.errors import Error
from netrt.graph.blobs import GradientSlice
from netrt.graph.net import Net
from netrt.graph.rewrite import all_operators, clone
from netrt.graph.scope import EmptyNameScope
from netrt.operators.registry import find_operator
from netrt.proto import NetDef
from netrt.runtime.workspace import Workspace
from netrt.testing.comparison import Tolerance
from netrt.testing.properties.cases import Blobs, Subject
from netrt.testing.properties.engines import Engine
from netrt.testing.trial import arrays, densify

# The rounding error allowed in each float type, as a share of the largest element or of 1.
_ROUNDING = {"float64": 1e-12, "float32": 1e-5, "float16": 2e-2}


class Outcome(NamedTuple):
    """The outputs that are arrays, and the inputs' gradients, made dense."""

    outputs: Blobs
    gradients: Blobs

    def labelled(self) -> Blobs:
        return {f"the output {name!r}": value for name, value in self.outputs.items()} | {
            f"the gradient of {name!r}": value for name, value in self.gradients.items()
        }


class Training(NamedTuple):
    """A net that runs forward and then back from its seeds, and its inputs' gradient blobs."""

    net: NetDef
    gradients: dict[str, Any]


class Experiment:
    """`engines` are the interpreter, and then the others that must agree with it."""

    def __init__(self, subject: Subject, engines: Sequence[Engine], slack: float) -> None:
        self.subject, self._slack = subject, slack
        self.interpreter = engines[0]
        self._engines = engines
        self._forward: dict[np.dtype[Any], Workspace] = {}
        self._outcomes: dict[tuple[Engine, np.dtype[Any]], Outcome] = {}

        self.records = records = [find_operator(op.type) for op in all_operators(subject.net.op)]
        self.random = any(record.random for record in records)
        self.effectful = any(record.effectful for record in records)
        self.causal = all(record.causal for record in records)

        self._convertible = [name for name, x in subject.inputs.items() if x.dtype == np.float64]
        self.wrt = self._convertible if subject.wrt is None else subject.wrt
        floats = [name for name, x in subject.inputs.items() if x.dtype.kind == "f"]
        for name in self.wrt or (floats if subject.wrt is None else []):
            if name not in self._convertible:
                raise Error(
                    f"{subject.title}: expected {name!r} as float64, to check its gradient; "
                    f"got {subject.inputs[name].dtype}"
                )

    @cached_property
    def engines(self) -> list[Engine]:
        able = [engine for engine in self._engines if engine.accepts(self.training.net)]
        return [engine for engine in able if not (engine.on_gpu and self._has_strings())]

    def _has_strings(self) -> bool:
        left = self.forward(self.float_types[0])
        return any(x.dtype.kind in "OS" for x in arrays(left, list(left.blobs)).values())

    @property
    def float_types(self) -> list[DTypeLike]:
        if not self._convertible:
            return [np.float32]
        return [np.float64] if self.effectful else [np.float64, np.float32, np.float16]

    def inputs(self, dtype: DTypeLike) -> Blobs:
        given = self.subject.inputs
        return given | {name: given[name].astype(dtype) for name in self._convertible}

    def forward(self, dtype: DTypeLike) -> Workspace:
        """What the interpreter leaves, without a backward pass."""
        key = np.dtype(dtype if self._convertible else None)
        if key not in self._forward:
            self._forward[key] = self.interpreter.run(self.subject.net, self.inputs(dtype)).left
        return self._forward[key]

    def outputs(self, workspace: Workspace) -> Blobs:
        return arrays(workspace, self.subject.outputs)

    # The backward pass

    @cached_property
    def through(self) -> list[str]:
        if not self.wrt:
            return []
        outputs = self.outputs(self.forward(np.float64))
        floats = [name for name, value in outputs.items() if value.dtype.kind == "f"]
        return floats if self.subject.through is None else self.subject.through

    @cached_property
    def training(self) -> Training:
        return self.differentiated(self.subject.net, self.through)

    def differentiated(self, net: NetDef, outputs: Sequence[str], **options: Any) -> Training:
        if not outputs:
            return Training(net, {})
        builder = Net(clone(net))
        with EmptyNameScope():
            found = builder.AddGradientOperators({y: seed_of(y) for y in outputs}, **options)
        builder.Proto().name = net.name
        gradients = {str(blob): gradient for blob, gradient in found.items()}
        inputs = [name for name in self.subject.inputs if name in gradients]
        return Training(builder.Proto(), {name: gradients[name] for name in inputs})

    def seeded(self, inputs: Blobs) -> Blobs:
        """The inputs, and a gradient for each output that brings one."""
        if not self.through:
            return inputs
        outputs = self.outputs(self.interpreter.run(self.subject.net, inputs).left)
        seeds = {seed_of(y): noise(outputs[y], i) for i, y in enumerate(self.through)}
        return inputs | seeds

    def read(self, workspace: Workspace, training: Training, inputs: Blobs) -> Outcome:
        gradients = {}
        for name, blob in training.gradients.items():
            if isinstance(blob, GradientSlice):
                indices, values = map(workspace.fetch, blob)
                shape = inputs[name].shape
                gradients[name] = densify(f"the gradient of {name!r}", indices, values, shape)
            else:
                gradients[name] = workspace.fetch(blob)
        return Outcome(self.outputs(workspace), gradients)

    def train(self, engine: Engine, feeds: Blobs, training: Training | None = None) -> Outcome:
        training = training or self.training
        return self.read(engine.run(training.net, feeds).left, training, feeds)

    def outcome(self, engine: Engine, dtype: DTypeLike) -> Outcome:
        """The first run forward and backward on the subject's own inputs."""
        key = engine, np.dtype(dtype)
        if key not in self._outcomes:
            self._outcomes[key] = self.train(engine, self.seeded(self.inputs(dtype)))
        return self._outcomes[key]

    # Comparing

    def check_close(
        self, what: str, actual: Any, expected: Any, dtype: DTypeLike | None = None
    ) -> None:
        """Equal but for the rounding of `dtype`, or of the actual type if that is coarser."""
        allowed = 0.0
        if actual.dtype.kind == "f":
            finite = np.abs(expected[np.isfinite(expected)], dtype=np.float64)
            rounding = max(_ROUNDING[actual.dtype.name], _ROUNDING[np.dtype(dtype).name])
            allowed = self._slack * rounding * finite.max(initial=1)
        Tolerance(0, allowed).check(what, actual, expected)

    def check_alike(self, what: str, actual: Blobs, expected: Blobs, dtype: DTypeLike) -> None:
        """The same blobs, of the same types, and close."""
        if differing := sorted(set(actual) ^ set(expected)):
            raise AssertionError(f"{what}: only one of them has {differing[0]}")
        for name, value in actual.items():
            check_type(f"{name}, {what}", value, expected[name].dtype)
            self.check_close(f"{name}, {what}", value, expected[name], dtype)


def check_type(what: str, actual: NDArray[Any], expected: DTypeLike) -> None:
    if actual.dtype != expected:
        raise AssertionError(f"{what}: expected the type {np.dtype(expected)}, got {actual.dtype}")


def check_equal(what: str, actual: Mapping[str, Any], expected: Mapping[str, Any]) -> None:
    for name, value in actual.items():
        Tolerance(0, 0).check(f"{name}, {what}", value, expected[name])


def seed_of(output: str) -> str:
    return f"{output}_grad_seed"


def noise(like: NDArray[Any], *seed: int) -> NDArray[Any]:
    """Random numbers that are the same in float32 and float64."""
    random = np.random.default_rng([*seed, *like.shape])
    return np.asarray(random.standard_normal(like.shape, np.float32), like.dtype)
