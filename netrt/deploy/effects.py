"""Operators that reach outside a net: to files, Python or other ranks."""

from collections.abc import Sequence

from netrt.errors import Error
from netrt.graph import rewrite
from netrt.operators.registry import OPERATORS
from netrt.proto import NetDef, OperatorDef


def effects_of(net: NetDef) -> list[OperatorDef]:
    ops = rewrite.all_operators(net.op)
    return [op for op in ops if op.type in OPERATORS and OPERATORS[op.type].effectful]


def refuse_effects(net: NetDef, role: str, trusted: Sequence[OperatorDef] = ()) -> None:
    for op in effects_of(net):
        if op not in trusted:
            raise Error(
                f"the {role} has the operator {op.type}, which reaches outside the net; "
                "pass allow_effects=True if you trust it"
            )
