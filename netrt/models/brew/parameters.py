"""Making a layer's parameters."""

from collections.abc import Sequence

from netrt.graph.blobs import Blob, BlobReference
from netrt.models.initializers import ExternalInitializer, Fill, Initializer, update_initializer
from netrt.models.model_helper import ModelHelper
from netrt.models.parameters import ParameterTags


def parameter(
    model: ModelHelper,
    name: Blob,
    shape: Sequence[int],
    initializer: Initializer,
    tag: str | None = None,
) -> BlobReference:
    """A parameter that `initializer` fills, unless the model leaves filling to someone else."""
    filler = initializer if model.init_params else ExternalInitializer()
    return model.create_param(name, shape, filler, tag)


def constant_parameter(
    model: ModelHelper, name: Blob, size: int, value: float, tag: str | None = None
) -> BlobReference:
    """A vector parameter that starts with one value throughout."""
    return parameter(model, name, [size], Initializer("ConstantFill", value=float(value)), tag)


def weight_parameter(
    model: ModelHelper,
    prefix: Blob,
    shape: Sequence[int],
    fill: Fill | None,
    kind: type[Initializer] | None = None,
) -> BlobReference:
    """`<prefix>_w`, by default from XavierFill."""
    initializer = update_initializer(kind, fill, ("XavierFill", {}))
    return parameter(model, prefix + "_w", shape, initializer, ParameterTags.WEIGHT)


def bias_parameter(
    model: ModelHelper,
    prefix: Blob,
    size: int,
    fill: Fill | None,
    kind: type[Initializer] | None = None,
    tag: str = ParameterTags.BIAS,
) -> BlobReference:
    """`<prefix>_b`, by default zero."""
    initializer = update_initializer(kind, fill, ("ConstantFill", {}))
    return parameter(model, prefix + "_b", [size], initializer, tag)
