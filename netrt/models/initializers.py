"""How a parameter gets its first value."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, cast

from netrt.errors import Error
from netrt.graph.blobs import Blob, BlobReference, scoped_blob
from netrt.graph.net import Net
from netrt.graph.operator_def import DataType
from netrt.models.parameters import ParameterInfo

__all__ = [
    "ExternalInitializer",
    "Initializer",
    "PseudoFP16Initializer",
    "ReversePseudoFP16Initializer",
    "update_initializer",
]


class Initializer:
    """Fills a parameter with an operator: `Initializer("GaussianFill", std=0.1)`."""

    def __init__(self, operator_name: str | None = None, **kwargs: Any) -> None:
        self.operator_name = operator_name
        self.operator_kwargs = kwargs

    def update(self, operator_name: str, kwargs: Mapping[str, Any]) -> None:
        """Choose the operator of an initializer that was made without one."""
        if self.operator_name is not None:
            raise Error(f"the initializer already has the operator {self.operator_name!r}")
        self.operator_name, self.operator_kwargs = operator_name, dict(kwargs)

    def create_param(
        self, param_name: Blob, init_net: Net, shape: Sequence[int] | None
    ) -> ParameterInfo:
        if self.operator_name is None:
            raise Error(f"the initializer of {str(param_name)!r} has no operator")
        fill = getattr(init_net, self.operator_name)
        param = fill([], param_name, **{"shape": shape, **self.operator_kwargs})
        return ParameterInfo(None, param, shape=shape)


Fill: TypeAlias = tuple[str, Mapping[str, Any]] | Initializer


class PseudoFP16Initializer(Initializer):
    """A float16 parameter, rounded from the float32 blob `<name>_fp32` that the operator fills."""

    def create_param(
        self, param_name: Blob, init_net: Net, shape: Sequence[int] | None
    ) -> ParameterInfo:
        wide = super().create_param(param_name + "_fp32", init_net, shape).blob
        param = init_net.FloatToHalf(wide, param_name)
        return ParameterInfo(None, param, shape=shape, blob_copy={DataType.FLOAT: wide})


class ReversePseudoFP16Initializer(Initializer):
    """A float32 parameter, with its first value also as float16 in `<name>_fp16`."""

    def create_param(
        self, param_name: Blob, init_net: Net, shape: Sequence[int] | None
    ) -> ParameterInfo:
        info = super().create_param(param_name, init_net, shape)
        narrow = init_net.FloatToHalf(info.blob, param_name + "_fp16")
        info.blob_copy = {DataType.FLOAT16: narrow}
        return info


class ExternalInitializer:
    """Adds no operator: the parameter is fed, loaded, or filled by another model."""

    def create_param(
        self, param_name: Blob, init_net: Net, shape: Sequence[int] | None
    ) -> ParameterInfo:
        return ParameterInfo(None, BlobReference(scoped_blob(param_name), init_net), shape=shape)


def update_initializer(
    initializer_class: type[Initializer] | None,
    operator_name_and_kwargs: Fill | None,
    default_operator_name_and_kwargs: Fill,
) -> Initializer:
    """An initializer for a layer's argument such as `weight_init=("XavierFill", {})`."""
    return as_initializer(
        operator_name_and_kwargs or default_operator_name_and_kwargs, initializer_class
    )


def as_initializer(fill: Any, kind: type[Initializer] | None = None) -> Initializer:
    """An initializer itself, or one of this kind for an operator's name and its arguments."""
    match fill:
        case (str(name), Mapping() as arguments, *more) if all(isinstance(x, dict) for x in more):
            return (kind or Initializer)(name, **ChainMap({**arguments}, *more))
        case Initializer() if kind is not None:
            return kind(fill.operator_name, **fill.operator_kwargs)
    if isinstance(fill, type) or not hasattr(fill, "create_param"):
        raise Error(
            'expected an initializer such as Initializer("GaussianFill", std=0.1) or '
            f'("GaussianFill", {{"std": 0.1}}), got {fill!r}'
        )
    return cast(Initializer, fill)
