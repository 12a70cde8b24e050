from netrt import core
from tests.operators.sample import NetSample, extent, normal


def samples():
    net = core.Net("there_and_back")
    net.AddExternalOutput(net.CopyCPUToGPU(net.CopyGPUToCPU("x", "on_host"), "y"))
    yield NetSample(net, [normal(extent(3), 2)], lambda x: x, (0,), title="CopyGPUToCPU")
