"""Workspaces, which hold blobs and run nets: interpreted, or as compiled code."""

from netrt.runtime.profiling import Profile, profile
from netrt.runtime.workspace import Workspace

__all__ = ["Profile", "Workspace", "profile"]
