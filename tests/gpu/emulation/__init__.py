"""What the fake of CuPy needs to run generated CUDA: raw kernels, streams and graphs."""

from tests.gpu.emulation import kernels, streams
from tests.gpu.fake import machine

machine.WATCHERS.append(streams.refuse_during_capture)


def plug_into(cupy):
    cupy.RawModule = kernels.RawModule
    cupy.cuda.Stream, cupy.cuda.get_current_stream = streams.Stream, streams.get_current_stream
    cupy.cuda.Device.attributes = property(lambda device: dict(kernels.ATTRIBUTES))
