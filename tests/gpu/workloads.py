"""The benchmark's workloads, built by the benchmark's own code."""

import importlib
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from netrt import brew, core, proto, rnn_cell, workspace
from netrt.models import model_helper
from netrt.runtime import Workspace
from netrt.runtime.current import WORKSPACES


def _load():
    """It asks for netrt under Caffe2's names, which are lent to it alone."""
    names = SimpleNamespace(
        brew=brew,
        gru_cell=rnn_cell,
        model_helper=model_helper,
        rnn_cell=rnn_cell,
        workspace=workspace,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "benchmarks" / "recurrent")
        patch.setitem(sys.modules, "caffe2.python", names)
        return importlib.import_module("workloads"), importlib.import_module("on_nets")


_workloads, _on_nets = _load()
WORKLOADS = _workloads.STOCK + _workloads.CUSTOM + _workloads.FURTHER


def ran(work, jit, device_type=proto.CPU):
    """A new workspace, after one run of the workload."""
    option = core.DeviceOption(device_type)
    with WORKSPACES.using(used := Workspace(jit=jit)), core.DeviceScope(option):
        workspace.RunNet(_on_nets.prepare(work)[0])
    return used


class _Traced(BaseException):
    pass


def traced_program(work):
    """The program that a back end would be given."""

    def stop(program, device):
        raise _Traced(program)

    with (
        mock.patch("netrt.runtime.specialization.compile_program", stop),
        pytest.raises(_Traced) as traced,
    ):
        ran(work, "always")
    return traced.value.args[0]
