"""Clone, prune and rename: functions from a NetDef to a new one, nested nets included."""

import itertools
from collections.abc import Callable, Collection, Container, Iterable, Mapping

from google.protobuf import text_format

from netrt.formats.arguments import find_argument, nested_nets, net_from_text
from netrt.operators.definition import (
    OWN_NAMESPACE,
    RECURRENT,
    named_by,
    runs_nets_in_place,
    text_nets,
)
from netrt.operators.definition import all_operators as all_operators
from netrt.operators.definition import blobs_read as blobs_read
from netrt.operators.definition import blobs_written as blobs_written
from netrt.operators.definition import free_blobs as free_blobs
from netrt.proto import Argument, DeviceOption, NetDef, OperatorDef

# Arguments of the recurrent operators that hold names of blobs.
_STEP_BLOB_ARGUMENTS = (
    "backward_link_internal",
    "link_internal",
    "param_grads",
    "recompute_blobs_on_backward",
    "timestep",
)
_BLOB_ARGUMENTS = (
    *_STEP_BLOB_ARGUMENTS,
    "alias_dst",
    "alias_src",
    "backward_link_external",
    "link_external",
    "recurrent_states",
)


def clone(net: NetDef, ops: Iterable[OperatorDef] | None = None) -> NetDef:
    """A copy of the net, or of all but its operators, with these in their place."""
    copy = NetDef()
    copy.CopyFrom(net)
    if ops is not None:
        del copy.op[:]
        copy.op.extend(ops)
    return copy


def numbered_name(stem: str, taken: Container[str], first: int) -> str:
    """The stem with the lowest number, from `first` on, that gives a name not taken."""
    return next(name for n in itertools.count(first) if (name := f"{stem}{n}") not in taken)


def unused_name(name: str, taken: Container[str]) -> str:
    """The name itself if it is not taken, and otherwise with a number."""
    return numbered_name(f"{name}_", taken, first=1) if name in taken else name


def edit_held_nets(op: OperatorDef, edit: Callable[[NetDef], None]) -> None:
    """Let `edit` alter each net in an operator's arguments. Text format stays text format."""
    for net in nested_nets(op):
        edit(net)
    for argument in text_nets(op):
        net = net_from_text(argument.s)
        edit(net)
        argument.s = text_format.MessageToString(net).encode()


def place(net: NetDef, device: DeviceOption) -> None:
    """Move all of a net's operators to one device, in place. Their random seeds stay."""
    for option in (net.device_option, *(op.device_option for op in net.op)):
        option.device_type, option.device_id = device.device_type, device.device_id
    for op in net.op:
        edit_held_nets(op, lambda inner: place(inner, device))


def all_names(ops: Iterable[OperatorDef]) -> set[str]:
    """Every blob name that the operators or their nested nets mention."""
    return {
        name
        for op in all_operators(ops)
        for name in (*op.input, *op.output, *named_by(op, *_BLOB_ARGUMENTS))
    }


def drop_padding_fills(net: NetDef) -> None:
    """They serve only gradients, and would keep a net from streaming and from running in Caffe2."""
    if any(op.is_gradient_op for op in net.op):
        return
    for index, op in reversed(list(enumerate(net.op))):
        edit_held_nets(op, drop_padding_fills)
        if op.type in ("CleanPadding", "FillPadding"):
            source, result, later = op.input[0], op.output[0], net.op[index + 1 :]
            op.type = "Alias"
            del op.input[1:]
            if not any({source, result} & blobs_written(each) for each in later):
                for each in later:
                    rename_in_operator(each, {result: source})


def prune(net: NetDef, inputs: Collection[str], outputs: Collection[str]) -> NetDef:
    """A copy with only the operators that lead from `inputs`, taken as given, to `outputs`.

    An input stands for the first value of its name: what made that value is dropped, and an
    operator that then updates it in place is kept. The external inputs are `inputs`, then whatever
    else is read.
    """
    given_at = {name: _first_made_at(net, name) for name in inputs}
    needed, kept = set(outputs), []
    for index, op in reversed(list(enumerate(net.op))):
        results = {name for name in blobs_written(op) if given_at.get(name) != index}
        if needed & results:
            kept.append(_copy_sparing(op, set(op.output) - results, net))
            if not runs_nets_in_place(op):  # a branch may leave an output as it was
                needed -= results
            needed.update(blobs_read(op))
        needed -= {name for name in op.output if given_at.get(name) == index}
    pruned = clone(net, reversed(kept))
    pruned.external_input[:] = dict.fromkeys([*inputs, *free_blobs(pruned.op)])
    pruned.external_output[:] = outputs
    return pruned


def rename(net: NetDef, names: Mapping[str, str]) -> NetDef:
    """A copy with blobs renamed, in links, aliases and nested nets too."""
    renamed = clone(net)
    _rename_net(renamed, names)
    return renamed


def rename_in_operator(op: OperatorDef, names: Mapping[str, str]) -> None:
    """Like `rename`, for one operator and in place."""
    inner = _names_within_loop(op, names) if op.type in RECURRENT else names
    for blobs in (op.input, op.output, op.control_input):
        blobs[:] = [names.get(name, name) for name in blobs]
    if op.type in RECURRENT:
        if "timestep" in inner and not find_argument(op, "timestep"):
            op.arg.add(name="timestep", s=b"timestep")
        for argument in op.arg:
            if argument.name in _BLOB_ARGUMENTS:
                _rename_in_argument(argument, inner)
    if op.type not in OWN_NAMESPACE:
        edit_held_nets(op, lambda net: _rename_net(net, inner))


def _rename_net(net: NetDef, names: Mapping[str, str]) -> None:
    for blobs in (net.external_input, net.external_output):
        blobs[:] = [names.get(name, name) for name in blobs]
    for op in net.op:
        rename_in_operator(op, names)


def _rename_in_argument(argument: Argument, names: Mapping[str, str]) -> None:
    def renamed(name: bytes) -> bytes:
        return names.get(name.decode(), name.decode()).encode()

    argument.strings[:] = [renamed(name) for name in argument.strings]
    if argument.HasField("s"):
        argument.s = renamed(argument.s)


def _names_within_loop(op: OperatorDef, names: Mapping[str, str]) -> dict[str, str]:
    """`names`, and what else must change inside a recurrent operator for it to mean the same."""
    mentioned = all_names([op])
    inner = {old: new for old, new in names.items() if old in mentioned and old != new}
    # A gradient buffer is found by the name of the buffer that it belongs to.
    for old in named_by(op, "link_external", "alias_src"):
        if f"{old}_grad" in named_by(op, "backward_link_external"):
            inner[f"{old}_grad"] = f"{inner.get(old, old)}_grad"
    # A blob of the loop's own steps aside when another takes its name.
    outer = {*blobs_read(op), *op.output}
    for name in sorted(mentioned.intersection(inner.values()) - outer - inner.keys()):
        inner[name] = unused_name(name, {*mentioned, *inner.values()})
    return inner


def _first_made_at(net: NetDef, name: str) -> int | None:
    """The index of the operator that makes a blob's first value; None if it comes from outside."""
    for index, op in enumerate(net.op):
        if name in blobs_read(op):
            return None
        if name in op.output:
            return index
    return None


def _copy_sparing(op: OperatorDef, spared: set[str], net: NetDef) -> OperatorDef:
    """A copy of the operator that writes some of its outputs to other blobs."""
    copy = OperatorDef()
    copy.CopyFrom(op)
    if spared:
        taken = all_names(net.op)
        rename_in_operator(copy, {name: unused_name(f"{name}_unused", taken) for name in spared})
    return copy
