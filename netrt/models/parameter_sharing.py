"""Letting one name scope use the parameters of another."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType

from netrt.errors import Error
from netrt.graph.scope import SEPARATOR, CurrentNameScope

__all__ = ["ParameterSharing", "parameter_sharing_context"]

_LONGEST_CHAIN = 1000
_owners: ContextVar[Mapping[str, str]] = ContextVar("shared_scopes", default=MappingProxyType({}))


@contextmanager
def ParameterSharing(shared_scopes: Mapping[str, str]) -> Iterator[None]:
    """Within the block, parameters made in each key's name scope are those of its value's.

    Both are relative to the current scope, which "" stands for. Only names given as strings are
    redirected: a BlobReference is a full name already.
    """
    if not isinstance(shared_scopes, Mapping):
        raise Error(f"ParameterSharing: expected a dict of scopes, got {shared_scopes!r}")
    owners = dict(_owners.get())
    for borrower, owner in shared_scopes.items():
        if _as_prefix(owner).startswith(_as_prefix(borrower)):
            raise Error(f"ParameterSharing: {owner!r} lies within {borrower!r}, which it replaces")
        owners[CurrentNameScope() + _as_prefix(borrower)] = CurrentNameScope() + _as_prefix(owner)
    token = _owners.set(owners)
    try:
        yield
    finally:
        _owners.reset(token)


class _ParameterSharingContext:
    def get_parameter_name(self, name: str) -> str:
        """The full name of the parameter that the current name scope calls `name`."""
        scope, owners = CurrentNameScope(), _owners.get()
        for _ in range(_LONGEST_CHAIN):
            borrower = max(filter(scope.startswith, owners), key=len, default=None)
            if borrower is None:
                return scope + name
            scope = owners[borrower] + scope.removeprefix(borrower)
        raise Error(f"ParameterSharing: the scope {CurrentNameScope()!r} is shared in a circle")


parameter_sharing_context = _ParameterSharingContext()


def _as_prefix(scope: str) -> str:
    return scope and scope.removesuffix(SEPARATOR) + SEPARATOR
