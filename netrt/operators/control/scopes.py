"""Scopes, which hold the blobs of each run of a Do for its gradient.

Keeping those blobs would make a loop grow with its iterations, and compiled code cannot. So a scope
mostly holds its origin instead: the operator that filled it, and what that read. The gradient runs
the operator again.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from netrt.devices import Array, Arrays
from netrt.errors import Error
from netrt.ir.pytree import PyTree, flatten, layout_of, unflatten
from netrt.ir.tracing.traced import Untraceable
from netrt.ir.tracing.tracer import Tracer
from netrt.operators.context import Context
from netrt.operators.definition import all_operators, blobs_read, blobs_written, operators_beside
from netrt.operators.random import RandomKey
from netrt.operators.registry import find_operator, no_gradient, operator
from netrt.proto import OperatorDef

Blobs: TypeAlias = MutableMapping[str, Any]
Frame: TypeAlias = dict[str, Any]  # the blobs that one run of a Do left, by their inner names


class Invocation(NamedTuple):
    """What a `Construct` works on."""

    xp: Arrays
    context: Context
    op: OperatorDef
    blobs: Blobs
    key: RandomKey | None


class Construct(ABC):
    """The arguments of a Do, an If or a While."""

    @abstractmethod
    def run(self, run: Invocation, unneeded: Sequence[str]) -> None:
        """It need not keep the frames of the scopes `unneeded`."""

    def repeat(self, run: Invocation, use: Callable[[Blobs], list[Any]]) -> list[Any]:
        """What `use` makes of the blobs after a run that keeps all frames."""
        self.run(run, ())
        return use(run.blobs)

    def may_forget(self, op: OperatorDef, scopes: Sequence[str]) -> bool:
        """Whether a second run would give the same frames, and change nothing else."""
        return self.usage(op).is_pure

    def usage(self, op: OperatorDef) -> Usage:
        """A construct belongs to one operator, so this is worked out once."""
        if "_usage" not in vars(self):
            self._usage = Usage(op)
        return self._usage


class Usage:
    """What an operator does with the blobs around it."""

    def __init__(self, op: OperatorDef) -> None:
        beside = [*operators_beside(op)]
        self.written = sorted(blobs_written(op))
        # A blob that may be left as it was is as good as read.
        unsure = [name for x in beside[1:] if x.type in ("If", "While") for name in x.output]
        self.read = [*dict.fromkeys([*blobs_read(op), *unsure])]
        self.is_pure = all(find_operator(x.type).traceable for x in all_operators([op]))
        self.inspected = {name for x in beside if _looks_into_its_scope(x) for name in x.input}
        self._op = op

    @cached_property
    def identity(self) -> bytes:
        return self._op.SerializeToString(deterministic=True)


def _looks_into_its_scope(op: OperatorDef) -> bool:
    reuses = any(argument.name == "reuse_workspace" and argument.i for argument in op.arg)
    return op.type in ("HasScope", "DoGradient") or op.is_gradient_op or reuses


class Origin(NamedTuple):
    construct: Construct
    op: OperatorDef
    scope: str
    blobs: dict[str, Any]  # as the operator found them
    key: RandomKey | None


class Frames(NamedTuple):
    """A stack, the latest on top."""

    top: Frame
    rest: Frames | None


@dataclass(frozen=True, eq=False, repr=False)
class Scope(PyTree):
    """Its frames are not `known` any more once it has been taken apart into arrays."""

    frames: Frames | None = None
    known: bool = True
    origin: Origin | None = None

    def __str__(self) -> str:
        if not self.known and self.origin:
            return f"a scope whose blobs come from running {self.origin.op.type} again"
        return f"a scope with the blobs of {sum(1 for _ in self)} runs of Do"

    def __iter__(self) -> Iterator[Frame]:
        frames = self.frames
        while frames:
            yield frames.top
            frames = frames.rest

    @property
    def is_new(self) -> bool:
        return self.known and not self.frames and not self.origin

    def visit(self, xp: Arrays, context: Context, use: Callable[[Scope], list[Any]]) -> list[Any]:
        """What `use` makes of this scope with its frames."""
        if self.known:
            return use(self)
        if self.origin is None:
            kind = Untraceable if isinstance(xp, Tracer) else Error
            raise kind(
                "a loop cannot keep the blobs of a Do that has an untraceable operator, "
                "or a scope that was used before"
            )
        construct, op, name, blobs, key = self.origin
        run = Invocation(xp, context, op, dict(blobs), key)
        return construct.repeat(run, lambda after: after[name].visit(xp, context, use))

    def stack(self, xp: Arrays, context: Context) -> Frames | None:
        if not self.known and isinstance(xp, Tracer):
            raise Untraceable("it looks into a scope")
        (frames,) = self.visit(xp, context, lambda scope: [scope.frames])
        return frames  # type: ignore[no-any-return]

    @property
    def layout(self) -> Hashable:
        if self.origin is None:
            return "new scope" if self.is_new else "scope"
        construct, op, name, blobs, key = self.origin
        layouts = tuple((blob, layout_of(value)) for blob, value in blobs.items())
        return construct.usage(op).identity, name, layouts, key is None

    def arrays(self) -> list[Array]:
        origin = self.origin
        return flatten([*origin.blobs.values(), *(origin.key or ())]) if origin else []

    def with_arrays(self, arrays: Iterator[Array]) -> Scope:
        if (origin := self.origin) is None:
            return Scope(known=self.is_new)
        blobs = dict(zip(origin.blobs, unflatten([*origin.blobs.values()], arrays), strict=True))
        key = origin.key and RandomKey(next(arrays), next(arrays))
        return Scope(known=False, origin=origin._replace(blobs=blobs, key=key))


def run_construct(xp: Arrays, construct: Construct, context: Context, blobs: Blobs) -> list[Any]:
    """The operator's outputs. The scopes that it fills get it as their origin, where they can."""
    op, key, usage = context.op, context.key, construct.usage(context.op)
    read = {name: blobs[name] for name in usage.read if name in blobs}
    found = {name: value for name, value in read.items() if isinstance(value, Scope)}
    scopes = [name for name in usage.written if name in found]
    is_whole = all(scope.is_new or scope.origin for scope in found.values())
    is_first = all(found[name].is_new for name in scopes)
    if scopes and not (is_whole and is_first and construct.may_forget(op, scopes)):
        if isinstance(xp, Tracer):
            raise Untraceable(f"it needs the earlier blobs of the scope {scopes[0]!r}")
        scopes = []
    construct.run(Invocation(xp, context, op, blobs, key), scopes)
    for name in scopes:
        blobs[name] = replace(blobs[name], origin=Origin(construct, op, name, read, key))
    outputs = [value_of(blobs, name) for name in op.output]
    kept = (x for x in outputs if isinstance(x, Scope) and x.frames and not x.origin)
    if isinstance(xp, Tracer) and any(kept):
        raise Untraceable("a scope comes out under another name")
    return outputs


def value_of(blobs: Blobs, name: str) -> Any:
    return blobs[name] if name in blobs else None  # noqa: SIM401 (`get` may not look as far)


def as_scope(value: object) -> Scope:
    if not isinstance(value, Scope):
        raise Error("expected the output of CreateScope as the scope")
    return value


@operator("CreateScope", control_flow=True)
def create_scope(xp: Arrays) -> Scope:
    """An empty scope, for a Do to keep its blobs in."""
    return Scope()


@operator("HasScope", control_flow=True)
def has_scope(xp: Arrays, scope: Any, *, context: Context) -> Array:
    """Whether a scope still holds the blobs of some run of a Do, as a boolean scalar."""
    return xp.constant(as_scope(scope).stack(xp, context) is not None, bool)


no_gradient("CreateScope", "HasScope")
