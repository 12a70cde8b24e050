"""What is saved is seen only by loading it, so these samples are small nets."""

import numpy as np

from netrt import core
from tests.formats.values import scratch_folder
from tests.operators.sample import NetSample, extent, int64, normal, sample


def where(name):
    return {"db": f"{scratch_folder()}/{name}", "db_type": "minidb", "absolute_path": 1}


def samples():
    x = normal(extent(3), 2)
    net = core.Net("round_trip")
    net.Save("x", [], chunk_size=4, **where("saved"))
    reader = net.CreateDB([], "reader", db=where("saved")["db"], db_type="minidb")
    net.AddExternalOutput(net.Load(reader, "y", source_blob_names=["x"]))
    yield NetSample(net, {"x": x}, np.copy, (), title="Save-CreateDB-Load")

    net = core.Net("checkpoint")
    net.Checkpoint(["step", "x"], [], every=2, **where("at_%03d"))
    net.AddExternalOutput(net.Load([], "y", source_blob_names=["x"], **where("at_004")))
    yield NetSample(net, {"step": int64(4), "x": x}, lambda _, x: x, (), title="Checkpoint-Load")

    for name, exists in ((__file__, True), (f"{__file__}.not", False)):
        arguments = {"db_name": name, "db_type": "minidb", "absolute_path": 1}
        yield sample("DBExists", [], lambda exists=exists: np.array(exists), **arguments)
