"""Making a layer's parameters."""

from collections.abc import Sequence

from netrt.graph.blobs import Blob, BlobReference
from netrt.models.initializers import ExternalInitializer, Initializer
from netrt.models.model_helper import ModelHelper

__all__: list[str] = []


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
