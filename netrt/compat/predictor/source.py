"""The workspace that an exporter takes its blobs from."""

from typing import Any

from netrt import workspace
from netrt.errors import Error, did_you_mean
from netrt.runtime import Workspace


def workspace_of(given: object) -> Workspace:
    """Old code passes a Workspace, the module `workspace`, or nothing."""
    return given if isinstance(given, Workspace) else workspace.current()


def has_value(source: Workspace, name: str) -> bool:
    return source._store.get(name) is not None


def values_of(source: Workspace, names: list[str], advice: str = "") -> dict[str, Any]:
    if missing := [name for name in names if not has_value(source, name)]:
        listed = ", ".join(map(repr, missing))
        hint = did_you_mean(missing[0], (x for x in source.blobs if has_value(source, x)))
        raise Error(f"cannot export: the workspace has no value for {listed}{advice}{hint}")
    return {name: source._store[name] for name in names}
