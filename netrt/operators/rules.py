"""Helpers for gradient rules."""

from netrt.errors import Error
from netrt.operators.backward import Backward

__all__: list[str] = []


def intact(g: Backward, index: int = 0) -> str:
    """The name of an input that the gradient needs as it was before the operator ran."""
    if g.x[index] in g.y:
        raise Error(
            f"the gradient of {g.op.type} needs its input {g.x[index]!r}, which it overwrites: "
            "give the output another name"
        )
    return g.x[index]


def scratch(g: Backward, purpose: str) -> str:
    """A name for a blob that one gradient operator hands to the next."""
    return f"{g.y[0]}_grad_{purpose}"
