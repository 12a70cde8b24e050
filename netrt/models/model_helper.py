"""ModelHelper: a net, the net that initializes its parameters, and the list of those."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from netrt.errors import Error
from netrt.graph.blobs import (
    Blob,
    BlobReference,
    Blobs,
    GradientSlice,
    check_operator_method,
    scoped_blob,
)
from netrt.graph.gradients import GradientMap
from netrt.graph.net import Net
from netrt.graph.scope import SEPARATOR, CurrentNameScope
from netrt.models.extract import ExtractPredictorNet
from netrt.models.gradient_rows import Gradient, copied, values_of
from netrt.models.initializers import ExternalInitializer, Fill, as_initializer
from netrt.models.parameter_sharing import parameter_sharing_context
from netrt.models.parameters import ParameterInfo, ParameterTags
from netrt.operators.registry import OPERATORS
from netrt.proto import NetDef

__all__ = ["ExtractPredictorNet", "ModelHelper"]

_INIT_MARK = "/param_init_net"
_DEFAULT_ARG_SCOPE = {"order": "NCHW", "use_cudnn": True, "cudnn_exhaustive_search": False}
# Operators whose inputs beyond the first are parameters, which a layer helper would register.
_WITH_PARAMETERS = frozenset(
    {"Conv", "ConvTranspose", "FC", "FCTransposed", "InstanceNorm", "PRelu", "SpatialBN"}
)


class ModelHelper:
    """Holds `net` and `param_init_net`. An operator called on the model is added to `net`.

    Args:
        init_params: false if layers are to leave their parameters for someone else to fill.
        allow_not_known_ops: false to refuse, on the model itself, operators that take parameters,
            so that none is left out of `params` by mistake.
        skip_sparse_optim: optimizers leave out parameters whose gradient is sparse.
        param_model: a model whose parameters and `param_init_net` this one shares.
        arg_scope: default arguments for the layer helpers.
    """

    def __init__(
        self,
        name: str | None = None,
        init_params: bool = True,
        allow_not_known_ops: bool = True,
        skip_sparse_optim: bool = False,
        param_model: "ModelHelper | None" = None,
        arg_scope: Mapping[str, Any] | None = None,
    ) -> None:
        self.name = name or "model"
        self.net = Net(self.name)
        self.init_params = init_params
        self.allow_not_known_ops = allow_not_known_ops
        self.skip_sparse_optim = skip_sparse_optim
        self.arg_scope: dict[str, Any] = {**_DEFAULT_ARG_SCOPE, **(arg_scope or {})}
        self.gradient_ops_added = False
        self._end_of_backward = 0
        self.grad_map: GradientMap = {}
        self.param_to_grad: GradientMap = {}
        self.weights: list[BlobReference] = []
        self.biases: list[BlobReference] = []
        shared = param_model
        self.param_init_net: Net = shared.param_init_net if shared else Net(f"{self.name}_init")
        self.params: list[BlobReference] = shared.params if shared else []
        self._computed_params: list[BlobReference] = shared._computed_params if shared else []
        self._parameters_info: dict[str, ParameterInfo] = shared._parameters_info if shared else {}

    def get_name(self) -> str:
        return self.name

    def Proto(self) -> NetDef:
        return self.net.Proto()

    def InitProto(self) -> NetDef:
        return self.param_init_net.Proto()

    def RunAllOnGPU(self, gpu_id: int = 0, use_cudnn: bool = False) -> None:
        self.param_init_net.RunAllOnGPU(gpu_id, use_cudnn)
        self.net.RunAllOnGPU(gpu_id, use_cudnn)

    def GetCompleteNet(self) -> Net:
        """Both nets as one, in which the `debug_info` of each initializing operator says so."""
        complete = Net(f"{self.name}_complete_net").AppendNet(self.param_init_net)
        for op in complete.Proto().op:
            op.debug_info += _INIT_MARK
        if self.Proto().HasField("type"):
            complete.Proto().type = self.Proto().type
        return complete.AppendNet(self.net)

    def ConstructInitTrainNetfromNet(self, net: Net) -> None:
        """Replace both nets by the two parts of what `GetCompleteNet` gave."""
        marked = [_INIT_MARK in op.debug_info for op in net.Proto().op]

        def part(name: str, initializes: bool) -> Net:
            indices = [index for index, mark in enumerate(marked) if mark == initializes]
            return net.Clone(f"{net}/{name}", op_id_mask=indices, update_external_list=True)

        self.param_init_net = part("generated_param_init_net", initializes=True)
        self.net = part("generated_net", initializes=False)

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        check_operator_method(self, op_type)
        if op_type in _WITH_PARAMETERS and not self.allow_not_known_ops:
            raise Error(f"{op_type} takes parameters: add it with brew, or on the model's net")
        method: Callable[..., Any] = getattr(self.net, op_type)
        return method

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *OPERATORS})

    # Data sets

    def CreateDB(self, blob_out: Any, *args: Any, **kwargs: Any) -> Any:
        """`CreateDB(blob_out, db, db_type)`: a reader, which the init net opens."""
        if blob_out in ([], ()):  # the operator's own form, with its inputs first
            return self.net.CreateDB([], *args, **kwargs)
        named = dict(zip(("db", "db_type"), args, strict=False))
        return self.param_init_net.CreateDB([], blob_out, **named, **kwargs)

    def TensorProtosDBInput(
        self, unused_blob_in: Blobs, blob_out: Blobs, batch_size: int, db: str, db_type: str
    ) -> Any:
        """At each run, the next batch of the "minidb" or "lmdb" `db`: a blob for each field."""
        if unused_blob_in:
            raise Error("to pass a reader of your own, call model.net.TensorProtosDBInput")
        reader = self.CreateDB(f"dbreader_{db}", os.fspath(db), db_type)
        return self.net.TensorProtosDBInput(reader, blob_out, batch_size=batch_size)

    # Parameters

    def create_param(
        self,
        param_name: Blob,
        shape: Sequence[int] | None,
        initializer: Fill | ExternalInitializer,
        tags: str | Iterable[str] | None = None,
    ) -> BlobReference:
        """Add a parameter and its fill. A name that is already a parameter's gives that one."""
        if isinstance(param_name, str):
            param_name = BlobReference(parameter_sharing_context.get_parameter_name(param_name))
        blob = scoped_blob(param_name)
        if shape is not None and not isinstance(shape, Iterable):
            raise Error(f"expected a list as the shape of {str(blob)!r}, got {shape!r}")
        if known := self._parameters_info.get(str(blob)):
            if None not in (shape, known.shape) and list(shape or ()) != list(known.shape or ()):
                raise Error(f"the parameter {known.name!r} has shape {known.shape}, not {shape}")
            return known.blob
        info = as_initializer(initializer).create_param(blob, self.param_init_net, shape)
        self._parameters_info[info.name] = info
        self.AddParameter(info.blob, tags)
        return info.blob

    def AddParameter(self, param: BlobReference, tags: str | Iterable[str] | None = None) -> None:
        """Register a blob that is filled elsewhere as a parameter."""
        roles = {tags} if isinstance(tags, str) else set(tags or ())
        computed = ParameterTags.COMPUTED_PARAM in roles
        (self._computed_params if computed else self.params).append(param)
        if ParameterTags.WEIGHT in roles:
            self.weights.append(param)
        if ParameterTags.BIAS in roles:
            self.biases.append(param)
        if str(param) not in self._parameters_info:
            self._describe(param)

    def get_param_info(self, param: Blob) -> ParameterInfo | None:
        # Programs also append to `params` directly.
        if str(param) not in self._parameters_info and param in self.params:
            self._describe(BlobReference(param, self.param_init_net))
        return self._parameters_info.get(str(param))

    def _describe(self, param: BlobReference) -> None:
        shapes = (
            list(argument.ints)
            for op in self.InitProto().op
            if op.type.endswith("Fill") and str(param) in op.output
            for argument in op.arg
            if argument.name == "shape"
        )
        self._parameters_info[str(param)] = ParameterInfo(None, param, shape=next(shapes, None))

    def GetParams(
        self, namescope: str | None = None, top_scope: bool = False
    ) -> list[BlobReference]:
        """The trained parameters within a name scope, by default the current one.

        `top_scope` is accepted and changes nothing.
        """
        return _within(namescope, self.params)

    def GetComputedParams(self, namescope: str | None = None) -> list[BlobReference]:
        return _within(namescope, self._computed_params)

    def GetAllParams(self, namescope: str | None = None) -> list[BlobReference]:
        return self.GetParams(namescope) + self.GetComputedParams(namescope)

    def Validate(self) -> None:
        """Raise if a parameter is listed twice, and so would be updated twice."""
        counts = Counter(map(str, self.params))
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise Error(f"the model {self.name!r} lists parameters twice: {', '.join(repeated)}")

    # Gradients

    def AddGradientOperators(self, *args: Any, **kwargs: Any) -> GradientMap:
        """`Net.AddGradientOperators`, which here also fills `param_to_grad`."""
        if self.gradient_ops_added:
            raise Error(f"the model {self.name!r} already has its gradient operators")
        self.Validate()
        self.grad_map = self.net.AddGradientOperators(*args, **kwargs)
        self.gradient_ops_added = True
        # Parameters that are added to each other get one blob as their gradient. Clipping and decay
        # change a gradient in place, so each needs its own.
        taken: set[BlobReference] = set()
        for param, gradient in self.get_param_to_grad(self.params).items():
            if values_of(gradient) in taken:
                gradient = copied(self.net, gradient, self.net.NextBlob(f"{param}_grad"))
            taken.add(values_of(gradient))
            self._set_gradient(param, gradient)
        self._end_of_backward = len(self.Proto().op)
        return self.grad_map

    def _set_gradient(self, param: Blob, gradient: Gradient) -> None:
        self.grad_map[param] = self.param_to_grad[param] = gradient
        if info := self.get_param_info(param):
            info.grad = gradient

    def get_param_to_grad(self, params: Iterable[Blob]) -> GradientMap:
        """The gradients of those of `params` that have one."""
        if not self.gradient_ops_added:
            raise Error(f"the model {self.name!r} has no gradients: call AddGradientOperators")
        return {param: self.grad_map[param] for param in params if param in self.grad_map}

    def GetOptimizationParamInfo(self, params: Iterable[Blob] | None = None) -> list[ParameterInfo]:
        """The parameters that an optimizer is to update, of all or of `params`."""
        gradients = self.get_param_to_grad(params or ())
        infos = []
        for param, gradient in (gradients if params else self.param_to_grad).items():
            info = self.get_param_info(param)
            if info and not (self.skip_sparse_optim and isinstance(gradient, GradientSlice)):
                info.grad = gradient
                infos.append(info)
        return infos


def _within(namescope: str | None, params: list[BlobReference]) -> list[BlobReference]:
    prefix = CurrentNameScope() if namescope is None else namescope
    if prefix and not prefix.endswith(SEPARATOR):
        prefix += SEPARATOR
    return [param for param in params if str(param).startswith(prefix)]
