"""Two MPI ranks, each with its blobs on a GPU of its own. Run as a program, this is one of them."""

from pathlib import Path

import numpy as np
import pytest

from netrt import core, proto
from netrt.devices.device import Device
from netrt.devices.ranks import job
from netrt.runtime import Workspace
from tests.gpu.fake import installed
from tests.models.launch import launch


def exchange(rank):
    ws, net, gpu = Workspace(), core.Net("net"), core.DeviceOption(proto.CUDA, rank)
    ws.feed("x", np.float32([[rank + 1, 4]]), gpu)
    ws.feed("at", [rank], gpu)
    net.Allreduce("x", "sum")
    net.Broadcast("x", "first", device_option=gpu)
    net.SparseAllreduce(["at", "x"], ["all_at", "all_x"])
    ws.run(net)
    expected = {"sum": [[3, 8]], "first": [[1, 4]], "all_at": [0, 1], "all_x": [[1, 4], [2, 4]]}
    for name, values in expected.items():
        assert (ws.fetch(name).tolist(), ws.blobs[name].device) == (values, Device(rank))


def test_results_come_back_to_each_ranks_gpu():
    pytest.importorskip("mpi4py")
    finished = launch(2, __file__, PYTHONPATH=str(Path(__file__).parents[2]))
    assert finished.returncode == 0, finished.stderr


if __name__ == "__main__":
    with installed():
        exchange(job().rank)
