"""A net in single-assignment form: each write makes a new version of its blob."""

from typing import TypeAlias

from netrt.graph.net import Net
from netrt.proto import NetDef

Version: TypeAlias = tuple[str, int]
SSA: TypeAlias = list[tuple[list[Version], list[Version]]]


def get_ssa(
    net: Net | NetDef, blob_versions: dict[str, int] | None = None
) -> tuple[SSA, dict[str, int]]:
    """Each operator's inputs and outputs as (name, version), and each blob's last version.

    A value from outside has version 0, or that in `blob_versions`, which is updated.
    """
    definition = net.Proto() if isinstance(net, Net) else net
    latest = {} if blob_versions is None else blob_versions
    for name in definition.external_input:
        latest.setdefault(name, 0)
    ssa = []
    for op in definition.op:
        read = [(name, latest.setdefault(name, 0)) for name in op.input]
        latest.update({name: latest.get(name, 0) + 1 for name in op.output})
        ssa.append((read, [(name, latest[name]) for name in op.output]))
    return ssa, latest


def get_undefined_blobs(ssa: SSA) -> set[str]:
    """The blobs that are read before they are written."""
    return {name for read, _ in ssa for name, version in read if version == 0}


def get_output_producers(ssa: SSA) -> dict[Version, int]:
    """The index of the operator that writes each version."""
    return {version: index for index, (_, written) in enumerate(ssa) for version in written}
