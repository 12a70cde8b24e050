"""Layers that slide a window over images. Further keywords are the operator's: `stride`, `pad`, ...

The arguments that tune cuDNN are accepted for old programs and change nothing.
"""

from collections.abc import Callable, Sequence
from typing import Any

from netrt.errors import Error
from netrt.graph.blobs import Blob, BlobReference
from netrt.models.brew.defaults import helper
from netrt.models.brew.parameters import bias_parameter, weight_parameter
from netrt.models.initializers import Fill, Initializer
from netrt.models.model_helper import ModelHelper

Kernel = int | Sequence[int]
TransformInputs = Callable[[ModelHelper, Blob, list[Blob]], object]


@helper
def conv_nd(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None,
    dim_in: int,
    dim_out: int,
    kernel: Kernel,
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
    WeightInitializer: type[Initializer] | None = None,
    BiasInitializer: type[Initializer] | None = None,
    group: int = 1,
    transform_inputs: TransformInputs | None = None,
    order: str = "NCHW",
    *,
    no_bias: bool = False,
    param_prefix: Blob | None = None,
    ws_nbytes_limit: int | None = None,
    **kwargs: Any,
) -> BlobReference:
    """A convolution over as many axes as `kernel` has extents, one to three.

    Its parameters are `<blob_out>_w` and, unless `no_bias`, `<blob_out>_b`, as in `fc`.
    `transform_inputs(model, blob_out, inputs)` may replace the operator's inputs in their list.
    """
    blob_out = blob_out or model.net.NextName()
    extents = list(kernel) if isinstance(kernel, Sequence) else [kernel]
    prefix, shape = param_prefix or blob_out, _filter_shape(dim_out, dim_in, extents, group, order)
    inputs = [blob_in, weight_parameter(model, prefix, shape, weight_init, WeightInitializer)]
    if not no_bias:
        inputs.append(bias_parameter(model, prefix, dim_out, bias_init, BiasInitializer))
    if transform_inputs:
        transform_inputs(model, blob_out, inputs)
    result: BlobReference = model.net.Conv(
        inputs, blob_out, **_window(extents, group, order), **kwargs
    )
    return result


@helper
def conv(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None,
    dim_in: int,
    dim_out: int,
    kernel: Kernel,
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
    WeightInitializer: type[Initializer] | None = None,
    BiasInitializer: type[Initializer] | None = None,
    group: int = 1,
    transform_inputs: TransformInputs | None = None,
    *,
    order: str = "NCHW",
    **kwargs: Any,
) -> BlobReference:
    """`conv_nd` in two dimensions: `kernel` is one extent, or a height and a width."""
    kwargs.update(WeightInitializer=WeightInitializer, BiasInitializer=BiasInitializer)
    kwargs.update(group=group, transform_inputs=transform_inputs, order=order)
    sizes = dim_in, dim_out, _height_and_width(kernel)
    return conv_nd(model, blob_in, blob_out, *sizes, weight_init, bias_init, **kwargs)


@helper
def group_conv(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None,
    dim_in: int,
    dim_out: int,
    kernel: Kernel,
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
    group: int = 1,
    **kwargs: Any,
) -> BlobReference:
    """`conv`, with `group` earlier among the arguments."""
    sizes = dim_in, dim_out, kernel
    return conv(model, blob_in, blob_out, *sizes, weight_init, bias_init, group=group, **kwargs)


@helper
def conv_transpose(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob | None,
    dim_in: int,
    dim_out: int,
    kernel: Kernel,
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
    use_cudnn: bool = False,
    order: str = "NCHW",
    cudnn_exhaustive_search: bool = False,
    ws_nbytes_limit: int | None = None,
    *,
    group: int = 1,
    no_bias: bool = False,
    **kwargs: Any,
) -> BlobReference:
    """The transpose of `conv`, which enlarges an image by its stride. Parameters as in `conv`."""
    blob_out = blob_out or model.net.NextName()
    extents = _height_and_width(kernel)
    shape = _filter_shape(dim_in, dim_out, extents, group, order)
    inputs = [blob_in, weight_parameter(model, blob_out, shape, weight_init)]
    if not no_bias:
        inputs.append(bias_parameter(model, blob_out, dim_out, bias_init))
    result: BlobReference = model.net.ConvTranspose(
        inputs, blob_out, **_window(extents, group, order), **kwargs
    )
    return result


@helper
def max_pool(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob,
    use_cudnn: bool = False,
    order: str = "NCHW",
    **kwargs: Any,
) -> BlobReference:
    """The maximum of each window of `kernel`, or with `global_pooling` of the whole image."""
    result: BlobReference = model.net.MaxPool(blob_in, blob_out, order=order, **kwargs)
    return result


@helper
def average_pool(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Blob,
    use_cudnn: bool = False,
    order: str = "NCHW",
    **kwargs: Any,
) -> BlobReference:
    """The mean of each window of `kernel`, or with `global_pooling` of the whole image."""
    result: BlobReference = model.net.AveragePool(blob_in, blob_out, order=order, **kwargs)
    return result


def _height_and_width(kernel: Kernel) -> list[int]:
    extents = list(kernel) if isinstance(kernel, Sequence) else [kernel, kernel]
    if len(extents) != 2:
        raise Error(f"expected a kernel of two extents, got {extents}; conv_nd takes others")
    return extents


def _filter_shape(
    filters: int, channels: int, kernel: list[int], group: int, order: str
) -> list[int]:
    if order not in ("NCHW", "NHWC"):
        raise Error(f"expected the order 'NCHW' or 'NHWC', got {order!r}")
    if group < 1 or filters % group or channels % group:
        raise Error(f"expected a group that divides {channels} and {filters} channels, got {group}")
    depth = channels // group
    return [filters, depth, *kernel] if order == "NCHW" else [filters, *kernel, depth]


def _window(kernel: list[int], group: int, order: str) -> dict[str, Any]:
    square = len(kernel) == 2 and kernel[0] == kernel[1]
    size = {"kernel": kernel[0]} if square else {"kernels": kernel}
    return {**size, "order": order, "group": None if group == 1 else group}
