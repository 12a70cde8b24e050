"""Telling a Caffe2 net's real inputs and outputs from its weights, placeholders and scratch.

Caffe2's files do not say which is which. Those that netrt writes do, in arguments of the predict
net, which Caffe2 never reads.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from netrt.deploy.model import TensorType
from netrt.errors import Error
from netrt.formats.arguments import make_argument
from netrt.graph import rewrite
from netrt.proto import NetDef, OperatorDef

_INPUTS = "netrt_inputs"
_INPUT_TYPES = "netrt_input_types"
# Both nets of a pair hold a digest of the predict net, since two renames are not one step.
PAIR = "netrt_pair"

# Operators whose outputs after the first are only there for their gradients.
_FIRST_OUTPUT_ONLY = frozenset(
    {"Concat", "DepthConcat", "Dropout", "GroupNorm", "InstanceNorm", "LRN", "LayerNorm"}
    | {"Reshape", "SpatialBN"}
)
_LAST_OUTPUT_OPAQUE = frozenset({"CreateScope", "Do", "RecurrentNetwork"})


def declare_inputs(net: NetDef, inputs: Sequence[str], types: Mapping[str, TensorType]) -> None:
    """Note the inputs in the net, whose external outputs are then all taken as real."""
    undeclare(net)
    net.arg.append(make_argument(_INPUTS, list(inputs)))
    known = {name: types[name].to_json() for name in inputs if name in types}
    if known:
        net.arg.append(make_argument(_INPUT_TYPES, json.dumps(known)))


def take_declared(net: NetDef) -> tuple[list[str] | None, dict[str, TensorType]]:
    """What `declare_inputs` noted, if anything. It is taken out of the net."""
    given = {argument.name: argument for argument in net.arg}
    try:
        inputs = [name.decode() for name in given[_INPUTS].strings] if _INPUTS in given else None
        known = json.loads(given[_INPUT_TYPES].s) if _INPUT_TYPES in given else {}
        types = {name: TensorType.from_json(value) for name, value in known.items()}
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        raise Error(f"the arguments {_INPUTS!r} and {_INPUT_TYPES!r} are corrupt") from None
    undeclare(net)
    return inputs, types


def pair_digest(net: NetDef) -> str | None:
    return next((a.s.decode(errors="replace") for a in net.arg if a.name == PAIR), None)


def undeclare(net: NetDef) -> None:
    for index in reversed(range(len(net.arg))):
        if net.arg[index].name in (_INPUTS, _INPUT_TYPES, PAIR):
            del net.arg[index]


def placeholders(init: NetDef, net: NetDef, made: Mapping[str, Any]) -> set[str]:
    """Those of the blobs that `init` has `made` which only stand in for inputs of `net`."""
    read = rewrite.free_blobs(net.op)
    operands = {name for op in net.op for name in rewrite.blobs_read(op)[1:]}
    first = net.external_input[0] if net.external_input else None
    # Operators take their data first and their parameters after it.
    data = [name for name in read if name in made and (name == first or name not in operands)]
    blank = [name for name in data if is_blank(made[name])]
    makers = {name: op for op in init.op for name in op.output}
    found = {name for name in blank if _is_bare_fill(makers.get(name), made[name])}
    # What Caffe2's mobile_exporter writes for every blob that is not a parameter.
    found |= {name for name in read if is_blank(made.get(name)) and made[name].shape == (1, 1)}
    if found or not all(name in made for name in read):
        return found
    # A net has some input: a blank one of full size, or else the one that Caffe2 would feed first.
    return set(blank[:1] or [name for name in read[:1] if name == first])


def real_outputs(net: NetDef, listed: Sequence[str]) -> list[str]:
    """`listed` without scratch blobs; if that leaves none, the results that no operator reads."""
    real: dict[str, bool] = {}
    unread: dict[str, None] = {}
    for op in net.op:
        for name in rewrite.blobs_read(op):
            unread.pop(name, None)
        real.update(dict.fromkeys(sorted(rewrite.blobs_written(op)), True))
        real.update((name, False) for each in _run_by(op) for name in _scratch(each))
        unread.update(dict.fromkeys(op.output))
    chosen = [name for name in dict.fromkeys(listed) if real.get(name)]
    return chosen or [name for name in unread if real[name]]


def _run_by(op: OperatorDef) -> Iterable[OperatorDef]:
    """The operator, and those of its branches or its body, which write to the same blobs."""
    return [op] if op.type in _LAST_OUTPUT_OPAQUE else rewrite.all_operators([op])


def _scratch(op: OperatorDef) -> Sequence[str]:
    if op.type in _LAST_OUTPUT_OPAQUE:
        return op.output[-1:]
    return op.output[1:] if op.type in _FIRST_OUTPUT_ONLY else []


def is_blank(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == np.float32 and not value.any()


def _is_bare_fill(op: OperatorDef | None, value: Any) -> bool:
    """As the model zoo's init nets have it."""
    return op is not None and op.type == "ConstantFill" and value.shape in ((), (1,))
