"""Queues, counters and data sets. Their state is seen only by using it, so these are small nets."""

import numpy as np

from netrt import core
from netrt.formats import databases
from netrt.formats.tensors import tensor_to_proto
from netrt.proto.caffe2_pb2 import TensorProtos
from tests.formats.values import scratch_folder
from tests.operators.sample import NetSample, extent, int32, normal


def samples():
    net = core.Net("queue")
    queue = net.CreateBlobsQueue([], "queue", capacity=3)
    net.EnqueueBlobs([queue, net.Copy("a", "first")], "first")
    net.SafeEnqueueBlobs([queue, net.Copy("b", "second")], ["second", "is_closed"])
    net.CloseBlobsQueue(queue, [])
    net.AddExternalOutput(net.DequeueBlobs(queue, "y"), *net.SafeDequeueBlobs(queue, ["z", "end"]))
    inputs = {"a": normal(extent(3)), "b": normal(2, 2)}
    yield NetSample(net, inputs, lambda a, b: (a, b, np.array(False)), (), title="BlobsQueue")

    net = core.Net("counter")
    counter = net.CreateCounter([], "counter", init_count=1)
    steps = net.CountUp, net.CountDown, net.ResetCounter, net.CountDown, net.RetrieveCount
    net.AddExternalOutput(*(step(counter, f"y{i}") for i, step in enumerate(steps)))
    counts = tuple(map(np.array, (1, False, 1, True, -1)))
    yield NetSample(net, {}, lambda: counts, (), title="Counter")

    rows, path = [int32(1, 2), int32(3, 4)], f"{scratch_folder()}/rows"
    databases.create("minidb", path, keep=False)
    protos = (TensorProtos(protos=[tensor_to_proto(row)]).SerializeToString() for row in rows)
    databases.add_records("minidb", path, zip([b"a", b"b"], protos, strict=True))
    net = core.Net("data_set")
    net.TensorProtosDBInput(
        net.CreateDB([], "reader", db=path, db_type="minidb"), "y", batch_size=3
    )
    yield NetSample(net, {}, lambda: np.stack([*rows, rows[0]]), (), title="TensorProtosDBInput")
