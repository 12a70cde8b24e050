"""Running a plan: its steps in order, and the concurrent ones on threads that take turns."""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from netrt.errors import Error, did_you_mean
from netrt.formats.wire import decode
from netrt.graph import plans
from netrt.operators.io.queues import BlobsQueue
from netrt.operators.io.turns import Turns
from netrt.proto.caffe2_pb2 import ExecutionStep, PlanDef
from netrt.runtime.workspace import CreatedNet, Workspace

PlanLike = plans.Plan | plans.ExecutionStep | PlanDef | bytes

_MOST_THREADS = 1024  # of one step


def run_plan(workspace: Workspace, plan: PlanLike) -> None:
    if isinstance(plan, plans.ExecutionStep):
        plan = plans.Plan(plan)
    if isinstance(plan, plans.Plan):
        plan = plan.Proto()
    if isinstance(plan, bytes):
        plan = decode(PlanDef, plan)
    if not isinstance(plan, PlanDef):
        raise Error(f"expected a Plan, a step, a PlanDef or its bytes, got {type(plan).__name__}")
    _Run(plan, workspace).run()


class _Frame:
    """A workspace, and the plan's nets that have been created in it."""

    def __init__(self, workspace: Workspace, outer: "_Frame | None" = None) -> None:
        self.workspace, self.outer = workspace, outer
        self.nets: dict[str, CreatedNet] = {}

    def write_through(self) -> None:
        """A step's own workspace keeps only the blobs that no workspace around it has."""
        if self.outer:
            own, outer = self.workspace._store, self.outer.workspace._store
            for name in [name for name in dict.keys(own) if name in outer]:
                outer[name] = own.pop(name)
            self.outer.write_through()


class _Run:
    def __init__(self, plan: PlanDef, workspace: Workspace) -> None:
        self._plan, self._root = plan, _Frame(workspace)
        self._nets = {net.name: net for net in plan.network}
        if len(self._nets) < len(plan.network):
            raise Error(f"the plan {plan.name!r} has two nets of one name")
        self._turns = Turns()
        self._queues: set[BlobsQueue] = set()  # those that its nets have used
        self._failures: list[BaseException] = []

    def run(self) -> None:
        for step in self._plan.execution_step:
            self._check(step)
        for step in self._plan.execution_step:
            self._attempt(partial(self._run_step, step, self._root))
        if self._failures:
            raise self._failures[0]

    def _check(self, step: ExecutionStep) -> None:
        fault = ""
        if step.network and step.substep:
            fault = "has both nets and steps"
        elif step.should_stop_blob and step.HasField("num_iter"):
            fault = "has both should_stop_blob and num_iter"
        elif step.only_once and not step.should_stop_blob:
            fault = "has only_once without should_stop_blob"
        elif step.criteria_network:
            fault = "has a criteria_network, which should_stop_blob has replaced"
        elif len(step.substep) * step.num_concurrent_instances > _MOST_THREADS:
            fault = f"would run more than {_MOST_THREADS} steps side by side"
        for name in filter(None, [*step.network, step.report_net]):
            if name not in self._nets:
                fault = (
                    f"runs {name!r}, which is no net of the plan{did_you_mean(name, self._nets)}"
                )
        if fault:
            raise Error(f"the step {step.name!r} {fault}")
        for substep in step.substep:
            self._check(substep)

    def _attempt(self, work: Callable[[], None]) -> None:
        """After a failure nothing more starts, and nothing goes on waiting for a queue."""
        try:
            work()
        except BaseException as error:
            self._failures.append(error)
            for queue in list(self._queues):
                queue.close()

    def _run_step(self, step: ExecutionStep, frame: _Frame) -> None:
        if step.create_workspace:
            frame = _Frame(frame.workspace.child(), frame)
        reporters = [
            (each.run_every_ms / 1000, partial(self._run_step, each, frame))
            for each in step.substep
            if each.HasField("run_every_ms")
        ]
        if step.report_net:
            reporters.append((step.report_interval, partial(self._run_net, step.report_net, frame)))
        with self._reporting(reporters):
            parts = self._parts(step, frame)
            for _ in _iterations(step) if parts else ():
                for part in parts:
                    if self._failures:
                        return
                    part()
                    if self._should_stop(step, frame):
                        return

    def _parts(self, step: ExecutionStep, frame: _Frame) -> list[Callable[[], None]]:
        """What one iteration runs. The step may stop after each."""
        if step.network:
            return [partial(self._run_net, name, frame) for name in step.network]
        recurring = [each for each in step.substep if not each.HasField("run_every_ms")]
        parts: list[Callable[[], None]] = [partial(self._run_step, x, frame) for x in recurring]
        if step.num_concurrent_instances > 1 or (step.concurrent_substeps and len(parts) > 1):
            copies = parts * max(step.num_concurrent_instances, 1)
            return [lambda: self._join(self._start(copies))]
        return parts

    def _run_net(self, name: str, frame: _Frame) -> None:
        with self._turns.taken():
            net, store = self._nets[name], frame.workspace._store
            if name not in frame.nets:
                frame.nets[name] = frame.workspace.create_net(net, overwrite=True)
            first_inputs = (store.get(op.input[0]) for op in net.op if op.input)
            self._queues.update(x for x in first_inputs if isinstance(x, BlobsQueue))
            if not self._failures:
                frame.nets[name].run()
                frame.write_through()

    def _should_stop(self, step: ExecutionStep, frame: _Frame) -> bool:
        name = step.should_stop_blob
        if not name:
            return False
        with self._turns.taken():
            if frame.workspace._store.get(name) is None:
                if name in frame.workspace or self._is_written(name):
                    return False
                raise Error(f"the step {step.name!r} waits for {name!r}, which no net writes")
            value = np.asarray(frame.workspace.fetch(name))
        if value.dtype != np.bool_ or value.size != 1:
            raise Error(
                f"the step {step.name!r}: expected one boolean in {name!r}, "
                f"got {value.dtype}{list(value.shape)}"
            )
        return bool(value.item())

    def _is_written(self, name: str) -> bool:
        return any(name in op.output for net in self._nets.values() for op in net.op)

    @contextmanager
    def _reporting(self, reporters: Iterable[tuple[float, Callable[[], None]]]) -> Iterator[None]:
        done = threading.Event()

        def repeat(seconds: float, report: Callable[[], None]) -> None:
            while not done.wait(seconds):
                report()
            report()

        threads = self._start(partial(repeat, *reporter) for reporter in reporters)
        try:
            yield
        finally:
            done.set()
            self._join(threads)

    def _start(self, works: Iterable[Callable[[], None]]) -> list[threading.Thread]:
        threads = [threading.Thread(target=self._attempt, args=[x], daemon=True) for x in works]
        for thread in threads:
            thread.start()
        return threads

    @staticmethod
    def _join(threads: Iterable[threading.Thread]) -> None:
        for thread in threads:
            thread.join()


def _iterations(step: ExecutionStep) -> Iterable[int]:
    if step.should_stop_blob and not step.only_once:
        return itertools.count()
    return range(step.num_iter if step.HasField("num_iter") else 1)
