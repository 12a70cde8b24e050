"""Plans under construction: which nets run, in what order, how often and side by side."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

from netrt.errors import Error
from netrt.graph.blobs import Blob, ScopedName
from netrt.graph.net import Net
from netrt.proto import caffe2_pb2


class ExecutionStep:
    """Some nets, or else some steps, and how to repeat them. `execution_step` explains the options.

    A step cannot change once it is part of a plan or of another step.
    """

    def __init__(
        self, name: str | None, nets: Net | Iterable[Net] | None = None, num_iter: int | None = None
    ) -> None:
        self._proto = caffe2_pb2.ExecutionStep(name=name or "step", num_iter=num_iter)
        self._nets: dict[str, Net] = {}
        self._substeps: list[ExecutionStep] = []
        self._is_used = False
        listed: Any = [nets] if isinstance(nets, Net) else nets or ()
        for net in listed:
            self.AddNet(net)

    def Proto(self) -> caffe2_pb2.ExecutionStep:
        return self._proto

    def Name(self) -> str:
        return self._proto.name

    def __str__(self) -> str:
        return self.Name()

    def HasNets(self) -> bool:
        return bool(self._proto.network)

    def HasSubsteps(self) -> bool:
        return bool(self._proto.substep)

    def Nets(self) -> list[Net]:
        """Its own nets, and those of its substeps."""
        return list(self._nets.values())

    def Substeps(self) -> list["ExecutionStep"]:
        return self._substeps

    def get_net(self, name: str) -> Net:
        return self._nets[name]

    def get_all_attributes(self, name: str) -> list[Any]:
        return [value for net in self.Nets() for value in net.get_attributes(name)]

    def AddNet(self, net: Net) -> Self:
        self._expect_empty(self._proto.substep)
        self._editable().network.append(_enter(self._nets, net))
        return self

    def AddSubstep(self, substep: "ExecutionStep") -> Self:
        self._expect_empty(self._proto.network)
        steps = self._editable().substep
        if substep._use():
            for net in substep.Nets():
                _enter(self._nets, net)
            self._substeps.append(substep)
            steps.append(substep.Proto())
        return self

    def SetIter(self, num_iter: int) -> None:
        self._editable().num_iter = num_iter

    def SetShouldStopBlob(self, should_stop_blob: Blob) -> None:
        self._editable().should_stop_blob = str(should_stop_blob)

    def SetOnlyOnce(self, only_once: bool) -> None:
        self._editable().only_once = only_once

    def SetConcurrentSubsteps(self, concurrent_substeps: bool) -> None:
        self._editable().concurrent_substeps = concurrent_substeps

    def SetNumConcurrentInstances(self, num_concurrent_instances: int) -> None:
        self._editable().num_concurrent_instances = num_concurrent_instances

    def SetCreateWorkspace(self, create_workspace: bool) -> None:
        self._editable().create_workspace = create_workspace

    def SetReportNet(self, report_net: Net, report_interval: int) -> None:
        self._editable().report_net = _enter(self._nets, report_net)
        self._proto.report_interval = report_interval

    def RunEveryMillis(self, interval: int) -> None:
        self._editable().run_every_ms = interval

    def _editable(self) -> caffe2_pb2.ExecutionStep:
        if self._is_used:
            raise Error(f"the step {self.Name()!r} cannot change: it is part of a plan or a step")
        return self._proto

    def _expect_empty(self, others: object) -> None:
        if others:
            raise Error(f"the step {self.Name()!r} can hold nets or steps, but not both")

    def _use(self) -> bool:
        """Freeze it, and tell whether it has anything to run."""
        self._is_used = True
        return self.HasNets() or self.HasSubsteps()


class Plan:
    """Steps that `workspace.RunPlan` runs in order, with copies of their nets."""

    def __init__(self, name_or_step: str | ExecutionStep) -> None:
        if not isinstance(name_or_step, str | ExecutionStep):
            raise Error(f"Plan: expected a name or a step, got {type(name_or_step).__name__}")
        self._proto = caffe2_pb2.PlanDef(name=str(name_or_step))
        self._nets: dict[str, Net] = {}
        self._steps: list[ExecutionStep] = []
        if isinstance(name_or_step, ExecutionStep):
            self.AddStep(name_or_step)

    def Proto(self) -> caffe2_pb2.PlanDef:
        return self._proto

    def __str__(self) -> str:
        return self._proto.name

    def Nets(self) -> list[Net]:
        return list(self._nets.values())

    def Steps(self) -> list[ExecutionStep]:
        return self._steps

    def get_all_attributes(self, name: str) -> list[Any]:
        return [value for net in self.Nets() for value in net.get_attributes(name)]

    def AddNets(self, nets: Iterable[Net]) -> None:
        for net in nets:
            known = len(self._nets)
            _enter(self._nets, net)
            if len(self._nets) > known:
                self._proto.network.append(net.Proto())

    def AddStep(self, step: ExecutionStep) -> None:
        if not isinstance(step, ExecutionStep):
            raise Error(f"expected a step, as `execution_step` makes, got {type(step).__name__}")
        if step._use():
            self.AddNets(step.Nets())
            self._steps.append(step)
            self._proto.execution_step.append(step.Proto())


def execution_step(
    default_name: str | None,
    steps_or_nets: Any,
    num_iter: int | None = None,
    report_net: Net | None = None,
    report_interval: int | None = None,
    concurrent_substeps: bool | None = None,
    should_stop_blob: Blob | None = None,
    only_once: bool | None = None,
    num_concurrent_instances: int | None = None,
    create_workspace: bool = False,
    run_every_ms: int | None = None,
) -> ExecutionStep:
    """A step that runs a net, a step, or a list of those.

    Args:
        num_iter: how often; by default once.
        should_stop_blob: instead, repeat until this boolean is true after some net or substep.
        only_once: with `should_stop_blob`, do not repeat: the blob only skips the rest.
        concurrent_substeps: run the substeps side by side.
        num_concurrent_instances: run so many copies of each substep side by side.
        create_workspace: blobs that the step creates are its own, and end with it.
        report_net: runs every `report_interval` seconds while the step does, and at its end.
        run_every_ms: makes it such a reporter for the step that it is part of.
    """
    if should_stop_blob is not None and num_iter is not None:
        raise Error(f"the step {default_name!r}: expected should_stop_blob or num_iter, got both")
    step = ExecutionStep(default_name)
    fields: dict[str, Any] = {  # None leaves one unset
        "num_iter": 1 if should_stop_blob is None and num_iter is None else num_iter,
        "should_stop_blob": None if should_stop_blob is None else str(should_stop_blob),
        "only_once": only_once,
        "concurrent_substeps": concurrent_substeps,
        "num_concurrent_instances": num_concurrent_instances,
        "create_workspace": create_workspace or None,
        "run_every_ms": run_every_ms or None,
    }
    step.Proto().MergeFrom(caffe2_pb2.ExecutionStep(**fields))
    if report_net is not None:
        if report_interval is None:
            raise Error(f"the step {default_name!r}: expected a report_interval with report_net")
        step.SetReportNet(report_net, report_interval)
    parts = list(_parts(steps_or_nets))
    nets_only = all(isinstance(part, Net) for part in parts)
    for part in parts:
        if nets_only:
            step.AddNet(part)
        else:
            step.AddSubstep(to_execution_step(part))
    return step


def scoped_execution_step(name: str | None, *args: Any, **kwargs: Any) -> ExecutionStep:
    """`execution_step`, named within the current name scope."""
    return execution_step(name and ScopedName(name), *args, **kwargs)


def to_execution_step(step_or_nets: Any, default_name: str | None = None) -> ExecutionStep:
    """A step as it is, or one that runs a net, a list, or what Caffe2's `NetBuilder` has built."""
    if isinstance(step_or_nets, ExecutionStep):
        return step_or_nets
    if _is_builder(step_or_nets):
        name, stop = default_name or step_or_nets.name, step_or_nets._stop_blob
        return execution_step(name, step_or_nets.get(), should_stop_blob=stop)
    return execution_step(default_name, step_or_nets)


def _is_builder(value: object) -> bool:
    return hasattr(value, "_stop_blob")


def _parts(given: Any) -> Iterator[Any]:
    if isinstance(given, list | tuple):
        yield from given
    elif isinstance(given, Net | ExecutionStep) or _is_builder(given):
        yield given
    elif given is not None:
        raise Error(f"expected a net, a step or a list of those, got {type(given).__name__}")


def _enter(nets: dict[str, Net], net: Net) -> str:
    """Add a net under its name, which is how steps refer to it."""
    if not isinstance(net, Net):
        raise Error(f"expected a Net, got {type(net).__name__}")
    if nets.setdefault(net.Name(), net) is not net:
        raise Error(f"expected nets of different names, got two that are called {net.Name()!r}")
    return net.Name()
