"""Limiting each parameter's gradient on its own, between the backward pass and the optimizer."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar

from netrt import proto
from netrt.errors import Error, did_you_mean
from netrt.graph.blobs import Blob, BlobReference, GradientSlice
from netrt.graph.net import Net
from netrt.graph.scope import DeviceScope
from netrt.models.gradient_rows import Gradient, Mentions, beside, elements, values_of

__all__ = ["GradientClipping"]


@dataclass
class GradientClipping:
    """Call it with a net and the gradients to clip: `clip(model.net, None, model.param_to_grad)`.

    Gradients keep their blobs. A sparse one is clipped as the dense one that it stands for.

    Args:
        grad_clip_method: "by_norm" scales a gradient down to the norm `clip_threshold`;
            "by_value" holds each element between `clip_min` and `clip_max`.
        use_parameter_norm: the threshold is a multiple of the parameter's own norm.
        compute_norm_ratio: with that, `<param>_norm_ratio` is the gradient's norm over it.
    """

    BY_NORM: ClassVar[str] = "by_norm"
    BY_VALUE: ClassVar[str] = "by_value"
    L1_NORM: ClassVar[str] = "l1_norm"
    L2_NORM: ClassVar[str] = "l2_norm"

    grad_clip_method: str
    clip_norm_type: str = "l2_norm"
    clip_threshold: float = 0.1
    use_parameter_norm: bool = False
    compute_norm_ratio: bool = False
    clip_max: float = 1
    clip_min: float = -1
    blobs_to_include: Sequence[Blob] | None = None
    blobs_to_exclude: Sequence[Blob] | None = None

    def __post_init__(self) -> None:
        if self.grad_clip_method not in (self.BY_NORM, self.BY_VALUE):
            raise Error(f"expected 'by_norm' or 'by_value', got {self.grad_clip_method!r}")
        if self.clip_norm_type not in (self.L1_NORM, self.L2_NORM):
            raise Error(f"expected 'l1_norm' or 'l2_norm', got {self.clip_norm_type!r}")
        if self.grad_clip_method == self.BY_NORM and not self.clip_threshold > 0:
            raise Error(f"expected a clip_threshold above 0, got {self.clip_threshold}")
        if not self.clip_min <= self.clip_max:
            raise Error(f"expected clip_min <= clip_max, got {self.clip_min} and {self.clip_max}")

    def modify_net(
        self,
        net: Net,
        init_net: Net | None = None,
        grad_map: Mapping[Any, Gradient] | None = None,
        blob_to_device: Mapping[Any, proto.DeviceOption] | None = None,
        modify_output_record: bool = False,
    ) -> None:
        """Add the operators, on each parameter's device if given, or else on its gradient's."""
        if not grad_map:
            raise Error("GradientClipping: expected a grad_map, such as a model's param_to_grad")
        clip = self._by_norm if self.grad_clip_method == self.BY_NORM else self._by_value
        for param, gradient in self._chosen(grad_map).items():
            device = (blob_to_device or {}).get(param)
            with beside(net, gradient), DeviceScope(device) if device else nullcontext():
                clip(net, BlobReference(param), gradient)

    __call__ = modify_net

    def _chosen(self, grad_map: Mapping[Any, Gradient]) -> dict[str, Gradient]:
        gradients = {
            str(param): gradient if isinstance(gradient, GradientSlice) else values_of(gradient)
            for param, gradient in grad_map.items()
        }
        included = gradients if self.blobs_to_include is None else self.blobs_to_include
        names = [str(name) for name in included if name not in (self.blobs_to_exclude or ())]
        for name in names:
            if name not in gradients:
                hint = did_you_mean(name, gradients)
                raise Error(f"GradientClipping: {name!r} has no gradient{hint}")
        return {name: gradients[name] for name in names}

    def _by_norm(self, net: Net, param: BlobReference, gradient: Gradient) -> None:
        values = values_of(gradient)
        norms = [self._norm(net, elements(net, gradient), values)]
        if self.use_parameter_norm:
            norms.append(self._norm(net, param, param))
            if self.compute_norm_ratio:
                net.Div(norms, param + "_norm_ratio")
        net.ClipTensorByScaling([values, *norms], values, threshold=float(self.clip_threshold))

    def _norm(self, net: Net, blob: BlobReference, stem: BlobReference) -> BlobReference:
        name = net.NextBlob(f"{stem}_{self.clip_norm_type}")
        if self.clip_norm_type == self.L1_NORM:
            net.LpNorm(blob, name, p=1)
        else:
            net.Pow(net.LpNorm(blob, p=2), name, exponent=0.5)
        return name

    def _by_value(self, net: Net, param: BlobReference, gradient: Gradient) -> None:
        limits = {"min": float(self.clip_min), "max": float(self.clip_max)}
        if isinstance(gradient, GradientSlice):
            mentions = Mentions(net, gradient)
            clipped = mentions.spread(net.Clip(mentions.sums(), **limits))
            net.Copy(mentions.share(clipped), gradient.values)
        else:
            net.Clip(gradient, gradient, **limits)
