"""How many threads this process can keep busy."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from netrt.devices import cgroups
from netrt.errors import Error


class Allowance(NamedTuple):
    """The cores that a process may run on, and the quotas on its time there."""

    cores: frozenset[int]
    quotas: Mapping[tuple[int, int], float]

    def share(self, everyone: Sequence["Allowance"]) -> int:
        """Threads for this process, as one of `everyone` on the host.

        A quota is rounded down: the system would stop a thread that the others are waiting for.
        """
        shares = [len(self.cores) / sum(bool(self.cores & other.cores) for other in everyone)]
        for group, quota in self.quotas.items():
            shares.append(quota / sum(group in other.quotas for other in everyone))
        return max(int(min(shares)), 1)


def allowance() -> Allowance:
    affinity = getattr(os, "sched_getaffinity", lambda _: range(os.cpu_count() or 1))
    return Allowance(frozenset(affinity(0)), cgroups.cpu_quotas())


def thread_count() -> int:
    """For compiled code. The user's choice may exceed a quota, but not the cores."""
    own = allowance()
    if not (chosen := os.environ.get("NETRT_NUM_THREADS")):
        return own.share([own])
    if not chosen.isdecimal() or int(chosen) < 1:
        raise Error(f"expected a positive number in NETRT_NUM_THREADS, got {chosen!r}")
    return min(len(own.cores), int(chosen))
