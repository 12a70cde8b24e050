"""Cutting the net that predicts out of the net that trains."""

from collections.abc import Iterable, Mapping
from typing import Any

from netrt.errors import Error, did_you_mean
from netrt.graph import rewrite
from netrt.graph.blobs import Blob, BlobReference
from netrt.graph.net import Net
from netrt.proto import DeviceOption, NetDef

_TRAINING_ARGUMENTS = frozenset(
    {
        "backward_link_external",
        "backward_link_internal",
        "backward_link_offset",
        "backward_step_net",
        "gradient_steps",
        "outputs_with_grads",
        "param",
        "param_grads",
        "recompute_blobs_on_backward",
    }
)


def ExtractPredictorNet(
    net_proto: NetDef | Net,
    input_blobs: Blob | Iterable[Blob],
    output_blobs: Blob | Iterable[Blob],
    device: DeviceOption | None = None,
    renames: Mapping[Any, Blob] | None = None,
    disabled_inputs: Blob | Iterable[Blob] | None = None,
) -> tuple[Net, list[str]]:
    """A new net that computes `output_blobs` from `input_blobs`, and the other blobs that it reads.

    Those others are the parameters to save with it. Its external inputs are `input_blobs`, in that
    order, and then those; its external outputs are `output_blobs`.

    Args:
        device: where all of its operators run, those of nested nets too.
        renames: new names for any of its blobs.
        disabled_inputs: blobs that it must not read. Operators that need them are left out.
    """
    if not isinstance(net_proto, NetDef):
        net_proto = net_proto.Proto()
    inputs, outputs = _names(input_blobs), _names(output_blobs)
    _check_known("input", inputs, rewrite.all_names(net_proto.op).union(net_proto.external_input))
    disabled = set(_names(disabled_inputs or ()))
    forward, computed = _forward_part(net_proto, disabled)
    _check_known("output", outputs, computed.union(inputs))

    rewrite.drop_padding_fills(forward := rewrite.clone(forward))
    net = rewrite.prune(forward, inputs, outputs)
    _drop_backward_steps(net)
    if device is not None:
        net.device_option.CopyFrom(device)
        rewrite.place(net, device)
    names = {str(old): str(new) for old, new in (renames or {}).items()}
    _check_distinct(net, names)
    net = rewrite.rename(net, names)
    net.name = f"{net_proto.name}_predict"
    return Net(net, inplace=True), net.external_input[len(inputs) :]


def _names(blobs: Blob | Iterable[Blob]) -> list[str]:
    listed = [blobs] if isinstance(blobs, str | BlobReference) else blobs
    return list(dict.fromkeys(map(str, listed)))


def _forward_part(net: NetDef, disabled: set[str]) -> tuple[NetDef, set[str]]:
    """The operators that need no gradient and no disabled blob, and the blobs that they yield."""
    ops = []
    computed: set[str] = set()
    unavailable = set(disabled)
    for op in net.op:
        if op.is_gradient_op or unavailable.intersection(rewrite.blobs_read(op)):
            # A parameter that an optimizer updates is still there without that update.
            unavailable |= set(op.output) - (set(op.input) - computed)
        else:
            ops.append(op)
            computed |= rewrite.blobs_written(op)
            unavailable -= set(op.output) - disabled
    return rewrite.clone(net, ops), computed - unavailable


def _drop_backward_steps(net: NetDef) -> None:
    for op in net.op:
        if op.type == "RecurrentNetwork":
            arguments = [
                argument for argument in op.arg if argument.name not in _TRAINING_ARGUMENTS
            ]
            del op.arg[:]
            op.arg.extend(arguments)
        rewrite.edit_held_nets(op, _drop_backward_steps)


def _check_known(role: str, names: list[str], known: set[str]) -> None:
    for name in names:
        if name not in known:
            hint = did_you_mean(name, sorted(known))
            raise Error(f"ExtractPredictorNet: the forward pass has no {role} {name!r}{hint}")


def _check_distinct(net: NetDef, names: Mapping[str, str]) -> None:
    old_names: dict[str, str] = {}
    for old in (*net.external_input, *(name for op in net.op for name in op.output)):
        new = names.get(old, old)
        if old_names.setdefault(new, old) != old:
            raise Error(
                f"ExtractPredictorNet: {old_names[new]!r} and {old!r} would both be named {new!r}"
            )
