"""netrt: a runtime for operator nets that compiles any recurrent cell into one native loop."""

from netrt import core, workspace
from netrt.errors import Error
from netrt.models import attention, brew, optimizer, recurrent, rnn_cell
from netrt.models.model_helper import ModelHelper

__all__ = [
    "Error",
    "ModelHelper",
    "attention",
    "brew",
    "core",
    "optimizer",
    "recurrent",
    "rnn_cell",
    "workspace",
]
