"""netrt: a runtime for operator nets that compiles any recurrent cell into one native loop."""

from typing import TYPE_CHECKING

from netrt.errors import Error
from netrt.lazy import on_demand

if TYPE_CHECKING:
    from netrt import core, functions, workspace
    from netrt.deploy.export import export
    from netrt.deploy.library.writing import compile_library
    from netrt.deploy.predictor import Predictor
    from netrt.deploy.streaming.stream import Stream
    from netrt.models import attention, brew, optimizer, recurrent, rnn_cell
    from netrt.models.beam_search import beam_search
    from netrt.models.model_helper import ModelHelper
    from netrt.models.parallel import data_parallel
    from netrt.models.scan import scan
    from netrt.runtime import Workspace, profile

__all__ = [
    "Error",
    "ModelHelper",
    "Predictor",
    "Stream",
    "Workspace",
    "attention",
    "beam_search",
    "brew",
    "compile_library",
    "core",
    "data_parallel",
    "export",
    "functions",
    "optimizer",
    "profile",
    "recurrent",
    "rnn_cell",
    "scan",
    "workspace",
]

__getattr__, __dir__ = on_demand(
    __name__,
    {
        "ModelHelper": "netrt.models.model_helper",
        "Predictor": "netrt.deploy.predictor",
        "Stream": "netrt.deploy.streaming.stream",
        "Workspace": "netrt.runtime",
        "beam_search": "netrt.models.beam_search",
        "compile_library": "netrt.deploy.library.writing",
        "data_parallel": "netrt.models.parallel",
        "export": "netrt.deploy.export",
        "profile": "netrt.runtime",
        "scan": "netrt.models.scan",
    },
)
