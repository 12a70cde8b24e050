"""A net and its inputs, run again and again out of everyone else's sight."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from netrt import workspace
from netrt.core import GradientSlice, Net
from netrt.errors import Error
from netrt.graph.gradients import backward_pass
from netrt.graph.rewrite import all_operators, blobs_read, free_blobs
from netrt.operators.registry import OPERATORS
from netrt.proto import DeviceOption, NetDef, OperatorDef
from netrt.runtime.inference import infer
from netrt.runtime.settings import JitMode
from netrt.runtime.workspace import CreatedNet, Workspace

Placement: TypeAlias = Mapping[Any, DeviceOption] | None


class Trial:
    """Every run starts from the same inputs and draws the same random numbers."""

    def __init__(
        self,
        net: NetDef,
        inputs: Mapping[Any, object],
        home: Workspace,
        placement: Placement = None,
    ) -> None:
        self._net, self._home = net, home
        self._placement = {str(name): device for name, device in (placement or {}).items()}
        self._random = any(
            op.type in OPERATORS and OPERATORS[op.type].random for op in all_operators(net.op)
        )
        self._scratch = home.child()
        self._created: CreatedNet | None = None
        self._feed(home, inputs)

    @classmethod
    def of_net(
        cls, net: Net | NetDef, inputs: Mapping[Any, object], jit: JitMode | None = None
    ) -> "Trial":
        """It also sees the blobs of the current workspace."""
        definition = net if isinstance(net, NetDef) else net.Proto()
        return cls(definition, inputs, Workspace(workspace.current(), jit=jit))

    @classmethod
    def of_operator(
        cls,
        device: DeviceOption,
        op: OperatorDef,
        inputs: Sequence[object],
        placement: Placement,
        *,
        jit: JitMode | None = None,
        setup: Net | NetDef | None = None,
    ) -> "Trial":
        """It sees only `inputs`, and whatever the net `setup` makes."""
        if len(inputs) < len(op.input) and setup is None:
            raise Error(f"{op.type}: expected a value for each of {op.input}, got {len(inputs)}")
        net = NetDef(name=f"check_{op.type}", op=[op], device_option=device)
        net.op[0].device_option.CopyFrom(device)
        trial = cls(net, dict(zip(op.input, inputs, strict=False)), Workspace(jit=jit), placement)
        if setup is not None:
            trial._home.run(setup)
        return trial

    def input(self, name: str) -> NDArray[Any]:
        return np.asarray(self._home.fetch(name))

    def fetch(self, name: str) -> NDArray[Any]:
        """A blob as the last run left it."""
        return np.asarray(self._scratch.fetch(name))

    def run(
        self, outputs: Sequence[str], changed: Mapping[str, object] | None = None
    ) -> list[NDArray[Any]]:
        """These outputs of one run, with some inputs `changed` for that run only."""
        if self._created is None or self._random:  # a net's runs are counted in its random key
            self._scratch = Workspace(self._home, seed=1)
            self._created = self._scratch.create_net(self._net)
        self._scratch.clear()
        self._feed(self._scratch, changed or {})
        self._created.run()
        return [self.fetch(name) for name in outputs]

    def gradients(
        self, seeds: Mapping[str, NDArray[Any]], grad_ops: Sequence[OperatorDef] | None = None
    ) -> dict[str, NDArray[Any]]:
        """Go back through the last run from some outputs' gradients to the inputs', made dense."""
        inputs = free_blobs(self._net.op)
        blobs: Mapping[Any, Any]
        if grad_ops is None:
            seed_blobs = {name: f"{name}_grad_seed" for name in seeds}
            grad_ops, blobs = backward_pass(self._net.op, seed_blobs)
        else:
            seed_blobs = {name: f"{name}_grad" for name in seeds}
            written = {name for op in grad_ops for name in op.output}
            blobs = {name: f"{name}_grad" for name in inputs if f"{name}_grad" in written}
        for name, seed in seeds.items():
            self._scratch.feed(seed_blobs[name], seed, self._device_of(name))
        backward = NetDef(name=f"{self._net.name}_grad", op=grad_ops)
        backward.device_option.CopyFrom(self._net.device_option)
        self._scratch.run(backward)
        return {name: self._dense(name, blobs[name]) for name in inputs if blobs.get(name)}

    def check_inference(self) -> None:
        """Check that inference, which computes nothing, finds the outputs' shapes and types."""
        names = list(self._net.op[-1].output)
        self.run([])
        given = arrays(self._home, free_blobs(self._net.op))
        found = checked_inference(self._net, given, self._scratch)
        for name in arrays(self._scratch, names):
            if name not in found:
                raise AssertionError(f"the shape of the output {name!r} is not inferred")

    def listing(self) -> str:
        return "\n".join(
            f"{', '.join(op.output)} = {op.type}({', '.join(op.input)})" for op in self._net.op
        )

    def _dense(self, name: str, gradient: object) -> NDArray[Any]:
        if not isinstance(gradient, GradientSlice):
            return self.fetch(str(gradient))
        indices, values = (self.fetch(str(blob)) for blob in gradient)
        return densify(f"the gradient of {name!r}", indices, values, self.input(name).shape)

    def _feed(self, where: Workspace, values: Mapping[Any, object]) -> None:
        for blob, value in values.items():
            name = str(blob)
            if name not in self._placement:
                self._placement[name] = self._device_of(name)
            where.feed(name, value, self._placement[name])

    def _device_of(self, name: str) -> DeviceOption:
        """That of the first operator that uses the blob."""
        for op in self._net.op:
            if name in op.output or name in blobs_read(op):
                return (op if op.HasField("device_option") else self._net).device_option
        return self._net.device_option


def arrays(workspace: Workspace, names: Iterable[str]) -> dict[str, NDArray[Any]]:
    """Those of the blobs that exist and are not opaque."""
    values = {name: workspace.fetch(name) for name in names if name in workspace}
    return {name: np.asarray(value) for name, value in values.items() if not isinstance(value, str)}


def checked_inference(net: NetDef, given: Mapping[str, Any], real: Workspace) -> list[str]:
    """The blobs whose shapes and types are inferred, having compared those with a real run's."""
    found = infer([net], given)
    for name, value in arrays(real, found).items():
        actual, inferred = (f"{x.dtype}{list(x.shape)}" for x in (value, found[name]))
        if actual != inferred:
            raise AssertionError(f"the blob {name!r} is {actual}, but inferred as {inferred}")
    return list(found)


def densify(
    what: str, indices: NDArray[Any], values: NDArray[Any], shape: tuple[int, ...]
) -> NDArray[Any]:
    """The sparse gradient of an array of this shape, with repeated rows summed."""
    expected = [*indices.shape, *shape[1:]]
    if list(values.shape) != expected:
        raise AssertionError(f"{what}: expected rows of shape {expected}, got {list(values.shape)}")
    outside = indices[(indices < -shape[0]) | (indices >= shape[0])]
    if outside.size:
        raise AssertionError(f"{what}: expected indices of {shape[0]} rows, got {outside[0]}")
    dense = np.zeros(shape, values.dtype)
    np.add.at(dense, indices, values)
    return dense


def pick(kind: str, names: Sequence[str], indices: Sequence[int]) -> list[str]:
    """The names at one or more indices: a check of nothing could not fail."""
    if not len(indices) or not all(-len(names) <= index < len(names) for index in indices):
        raise Error(f"expected one or more indices of the {kind}s {list(names)}, got {indices}")
    return [names[index] for index in indices]
