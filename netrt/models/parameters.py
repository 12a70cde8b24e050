"""What a model knows about each of its parameters."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from netrt.errors import Error
from netrt.graph.blobs import BlobReference, GradientSlice

__all__ = ["ParameterInfo", "ParameterTags"]


class ParameterTags:
    """A parameter's role. A computed one, such as a running mean, is saved but not trained."""

    BIAS = "BIAS"
    WEIGHT = "WEIGHT"
    COMPUTED_PARAM = "COMPUTED_PARAM"


class ParameterInfo:
    """A parameter's blob, its shape where known, its gradient and its own optimizer, if any."""

    def __init__(
        self,
        param_id: int | None,
        param: BlobReference,
        key: object = None,
        shape: Sequence[int] | None = None,
        length: int | None = None,
        grad: BlobReference | GradientSlice | None = None,
        blob_copy: Mapping[int, BlobReference] | None = None,
    ) -> None:
        if not isinstance(param, BlobReference):
            raise Error(f"a parameter must be a BlobReference, got {type(param).__name__}")
        self.param_id = param_id
        self.name = str(param)
        self.blob = param
        self.key = key
        self.shape = shape
        self.size = None if shape is None else math.prod(shape)
        self.length = max(1, length or 1)
        self.grad = grad
        self.blob_copy = blob_copy
        self.optimizer: Any = None

    @property
    def parameter(self) -> BlobReference:
        return self.blob

    def __str__(self) -> str:
        return self.name
