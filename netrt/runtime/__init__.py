"""Workspaces, which hold blobs and run nets: interpreted, or as compiled code."""

from typing import TYPE_CHECKING

from netrt.lazy import on_demand
from netrt.runtime.profiling import Profile, profile

if TYPE_CHECKING:
    from netrt.runtime.workspace import Workspace

__all__ = ["Profile", "Workspace", "profile"]

__getattr__, __dir__ = on_demand(__name__, {"Workspace": "netrt.runtime.workspace"})
