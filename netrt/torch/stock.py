"""nn.LSTM, nn.GRU and nn.RNN as layers of a ModelHelper."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from netrt.errors import Error
from netrt.functions import Value, apply, relu, sigmoid, split, tanh
from netrt.graph.blobs import Blob, BlobReference, Blobs, scoped_blob, scoped_blobs
from netrt.graph.scope import NameScope
from netrt.models.model_helper import ModelHelper
from netrt.models.options import valid_steps
from netrt.models.parameters import ParameterTags
from netrt.models.scan import scan
from netrt.torch import internals, probes
from netrt.torch.attributes import in_eval_mode
from netrt.torch.tensors import check_plain

# A parameter's blob by PyTorch's name, less the layer and direction: "weight_ih".
_Weights = Mapping[str, BlobReference]
_KINDS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")
# These make a weight before each call, and do nothing else.
_WEIGHT_HOOKS = (BasePruningMethod, SpectralNorm, WeightNorm)
_COMPUTING = ("__call__", "forward", "permute_hidden")


def import_rnn(
    model: ModelHelper,
    module: nn.RNNBase,
    inputs: Blob,
    seq_lengths: Blob | None = None,
    initial_states: Blobs | None = None,
    *,
    name: str = "rnn",
) -> tuple[BlobReference, tuple[BlobReference, ...]]:
    """Add the layers of an nn.LSTM, nn.GRU or nn.RNN, with float32 copies of its weights.

        output, (h_n, c_n) = import_rnn(model, lstm, "x", "lengths")

    All shapes are PyTorch's, by the module's `batch_first`. The parameters keep their layout and
    their names, as in `<name>/weight_ih_l0`, and `param_init_net` fills them. Dropout between the
    layers is on if the module is in training mode. A weight that is pruned, normalized or
    parametrized is copied as the module would compute it in eval mode.

    Args:
        seq_lengths: `[N]`. As with packed sequences, the output is zero from a row's length on.
        initial_states: `h_0`, and for an LSTM `c_0`. By default zeros.

    Returns:
        The output, and a tuple of `h_n` and, for an LSTM, `c_n`.
    """
    if not isinstance(model, ModelHelper):
        raise Error(f"import_rnn: expected a ModelHelper first, got {type(model).__name__}")
    if not isinstance(module, nn.LSTM | nn.GRU | nn.RNN):
        raise Error(
            f"import_rnn: expected an nn.LSTM, nn.GRU or nn.RNN, got {type(module).__name__}"
        )
    _check_is_stock(module)
    widths = [module.proj_size or module.hidden_size]
    widths += [module.hidden_size] if module.mode == "LSTM" else []
    given = None if initial_states is None else scoped_blobs(initial_states)
    if given is not None and len(given) != len(widths):
        raise Error(f"import_rnn: expected {len(widths)} initial states, got {len(given)}")
    x, lengths = scoped_blob(inputs), None if seq_lengths is None else scoped_blob(seq_lengths)
    with NameScope(name):
        if model.get_param_info(scoped_blob("weight_ih_l0")):  # which would keep its old values
            raise Error(f"import_rnn: the model already has a layer {name!r}: give another name")
        return _Layers(model, module).run(x, lengths, given, widths)


def _check_is_stock(module: nn.RNNBase) -> None:
    """Raise if a call of the module does more than PyTorch's own layer, with some weights."""
    probes.require(probes.find_the_hooks_of_a_module)
    name = type(module).__name__
    stock = next(kind for kind in (nn.LSTM, nn.GRU, nn.RNN) if isinstance(module, kind))
    for method in _COMPUTING:
        if getattr(getattr(module, method), "__func__", None) is not getattr(stock, method):
            raise Error(
                f"import_rnn: {name} overrides {method}, which netrt cannot import; for the plain "
                f"layer, load its weights into an nn.{stock.__name__}"
            )
    for hook in internals.forward_hooks(module).values():
        if not isinstance(hook, _WEIGHT_HOOKS):
            which = getattr(hook, "__name__", type(hook).__name__)
            raise Error(f"import_rnn: netrt cannot call the forward hook {which} of {name}")
    if internals.has_backward_hooks(module):
        raise Error(f"import_rnn: netrt cannot call the backward hooks of {name}")
    if internals.forward_hooks(None) or internals.has_backward_hooks(None):
        raise Error("import_rnn: netrt cannot call the hooks that are registered for all modules")


def _current_weights(module: nn.RNNBase) -> dict[str, Tensor]:
    """What a hook has left in an attribute is as old as the module's last call."""
    names = [
        f"{kind}_l{layer}{direction}"
        for kind in _KINDS
        for layer in range(module.num_layers)
        for direction in ("", "_reverse")
    ]
    with in_eval_mode(module):  # in which spectral_norm leaves its buffers alone
        for hook in internals.forward_hooks(module).values():
            hook(module, ())
        weights = {name: x for name in names if (x := getattr(module, name, None)) is not None}
    for name, weight in weights.items():
        check_plain(name, weight)
    return weights


class _Layers:
    def __init__(self, model: ModelHelper, module: nn.RNNBase) -> None:
        self._model, self._module = model, module
        self._tensors = _current_weights(module)
        self._directions = ["", "_reverse"] if module.bidirectional else [""]

    def run(
        self,
        x: BlobReference,
        lengths: BlobReference | None,
        given: Sequence[BlobReference] | None,
        widths: list[int],
    ) -> tuple[BlobReference, tuple[BlobReference, ...]]:
        module, net = self._module, self._model.net
        count = module.num_layers * len(self._directions)
        rows = [self._add("Split", [state], "initial", count, axis=0) for state in given or ()]
        initial = zip(*rows, strict=True) if rows else iter([widths] * count)
        x = self._swapped(x)
        mask = None if lengths is None else valid_steps(net, x, lengths, None, "")[0]
        finals = []
        for layer in range(module.num_layers):
            if layer and module.dropout and module.training:
                x, _ = self._add("Dropout", [x], "dropped", 2, ratio=module.dropout, is_test=0)
            outputs = []
            for direction in self._directions:
                suffix = f"l{layer}{direction}"
                step = _STEPS[module.mode](self._weights(suffix))
                options: dict[str, Any] = {"mask": mask, "go_backwards": bool(direction)}
                results = scan(self._model, step, x, next(initial), name=suffix, **options)
                outputs.append(results[0])
                finals.append(results[1::2])
            x = self._joined(outputs, "both", axis=2)
        if mask is not None:
            (x,) = self._add("SelectRows", [mask, x], "padded")
        states = zip(("h_n", "c_n"), zip(*finals, strict=True), strict=False)
        return (
            self._add("Alias", [self._swapped(x)], "output")[0],
            tuple(self._add("Concat", each, role, 2, axis=0)[0] for role, each in states),
        )

    def _weights(self, suffix: str) -> _Weights:
        weights = {}
        for kind in _KINDS:
            if (tensor := self._tensors.get(f"{kind}_{suffix}")) is not None:
                fill = "GivenTensorFill", {"values": tensor.float().numpy(force=True)}
                tag = ParameterTags.BIAS if kind.startswith("bias") else ParameterTags.WEIGHT
                weights[kind] = self._model.create_param(
                    f"{kind}_{suffix}", list(tensor.shape), fill, tag
                )
        return weights

    def _swapped(self, x: BlobReference) -> BlobReference:
        if not self._module.batch_first:
            return x
        return self._add("Transpose", [x], "swapped", axes=[1, 0, 2])[0]

    def _joined(self, blobs: Sequence[BlobReference], name: str, axis: int) -> BlobReference:
        return self._add("Concat", blobs, name, 2, axis=axis)[0] if blobs[1:] else blobs[0]

    def _add(
        self,
        op_type: str,
        inputs: Sequence[BlobReference],
        name: str,
        count: int = 1,
        **arguments: object,
    ) -> list[BlobReference]:
        outputs = [self._model.net.NextScopedBlob(name) for _ in range(count)]
        getattr(self._model.net, op_type)(list(inputs), outputs, **arguments)
        return outputs


def _linear(x: Value, weights: _Weights, side: str) -> Value:
    if f"bias_{side}" in weights:
        return apply("FC", x, weights[f"weight_{side}"], weights[f"bias_{side}"])
    return apply("MatMul", x, weights[f"weight_{side}"], trans_b=1)


def _lstm(weights: _Weights) -> Callable[..., Any]:
    def step(x: Value, h: Value, c: Value) -> tuple[Value, Value]:
        i, f, g, o = split(_linear(x, weights, "ih") + _linear(h, weights, "hh"), 4)
        c = sigmoid(f) * c + sigmoid(i) * tanh(g)
        h = sigmoid(o) * tanh(c)
        return _linear(h, weights, "hr") if "weight_hr" in weights else h, c

    return step


def _gru(weights: _Weights) -> Callable[..., Any]:
    def step(x: Value, h: Value) -> Value:
        x_reset, x_update, x_new = split(_linear(x, weights, "ih"), 3)
        h_reset, h_update, h_new = split(_linear(h, weights, "hh"), 3)
        new = tanh(x_new + sigmoid(x_reset + h_reset) * h_new)
        return new + sigmoid(x_update + h_update) * (h - new)

    return step


def _plain(activation: Callable[[Value], Value]) -> Callable[[_Weights], Callable[..., Any]]:
    return lambda weights: (
        lambda x, h: activation(_linear(x, weights, "ih") + _linear(h, weights, "hh"))
    )


_STEPS = {"LSTM": _lstm, "GRU": _gru, "RNN_TANH": _plain(tanh), "RNN_RELU": _plain(relu)}
