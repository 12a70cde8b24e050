"""The table of operators. Each is one record, made from the signature of its function."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from netrt.errors import Error, did_you_mean
from netrt.operators.parameters import OperatorParameter, parameters_of

GradientRule: TypeAlias = Callable[[Any], None]  # it takes a `Backward`, which emits operators


MANY = sys.maxsize

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass
class Operator:
    """Everything that netrt knows about one operator type. `operator` explains the fields."""

    name: str
    function: Callable[..., Any]
    inputs: range
    outputs: range
    parameters: Mapping[str, OperatorParameter]
    takes_context: bool
    ignores: frozenset[str]
    prefixes: tuple[str, ...]
    traceable: bool
    random: bool
    effectful: bool
    causal: bool
    stops_gradient: bool
    loops: bool
    control_flow: bool
    mixed_floats: bool
    updates: tuple[int, ...]
    any_device: Sequence[int]
    moves: Sequence[int]
    on_host: bool
    gradient: GradientRule | None = None
    placed_like: int | None = None  # the input on whose device it leaves its outputs

    @property
    def doc(self) -> str:
        return inspect.getdoc(self.function) or ""


OPERATORS: dict[str, Operator] = {}


def operator(
    name: str,
    *,
    inputs: int | tuple[int, int] | None = None,
    outputs: int | tuple[int, int] = 1,
    ignores: tuple[str, ...] = (),
    prefixes: tuple[str, ...] = (),
    traceable: bool = True,
    random: bool = False,
    effectful: bool = False,
    causal: bool = True,
    stops_gradient: bool = False,
    loops: bool = False,
    control_flow: bool = False,
    mixed_floats: bool = False,
    updates: tuple[int, ...] = (),
    any_device: Sequence[int] = (),
    moves: Sequence[int] = (),
    on_host: bool = False,
) -> Callable[[_Function], _Function]:
    """Register `function(xp, *inputs, **arguments)` as the operator `name`.

    Its positional parameters are the inputs. Its keyword-only parameters are the arguments, typed
    by their annotations; a trailing underscore is not part of the name. One annotated with a
    dataclass stands for that class's fields, and one called `context` receives a `Context`. It
    returns an array or a tuple of them, of which a net may name only the first few.

    Args:
        inputs: how many, or (least, most), where the signature does not tell.
        outputs: how many, or (least, most).
        ignores: arguments that are accepted and change nothing.
        prefixes: any argument whose name starts so is accepted; it reads them from `context.op`.
        traceable: false if it needs its inputs' values in Python; it is then never compiled.
        random: it draws numbers from its context.
        effectful: it changes or reads something besides its inputs and outputs, such as a file,
            so a run cannot be repeated.
        causal: false if it is made to let a sequence's later steps reach its earlier ones.
        stops_gradient: by design, less flows back through it than its derivative.
        loops: it runs a step for each row of a sequence, with `xp.scan`.
        control_flow: it decides which nested nets run, or keeps their blobs. Its inputs may be
            anything. Outside a step net it is interpreted, and its nets compile on their own.
        mixed_floats: its floating-point inputs may differ in type.
        updates: inputs that it writes into, and returns as the output of the same name. Such an
            operator gets real arrays, and is not traceable.
        any_device: inputs that need not be on the operator's device. It gets them where they are,
            and reads their shapes, or their values through `to_extents`.
        moves: inputs that are first copied to the operator's device if they are on another. A
            negative position counts from the end.
        on_host: it runs on the CPU, and leaves its outputs there, whatever its device option says.
    """

    def register(function: _Function) -> _Function:
        if name in OPERATORS:
            raise Error(f"an operator {name!r} is already registered")
        signature = list(inspect.signature(function).parameters.values())[1:]
        keywords = {p.name: p for p in signature if p.kind is p.KEYWORD_ONLY}
        takes_context = keywords.pop("context", None) is not None
        parameters = parameters_of(function, keywords.values())
        OPERATORS[name] = Operator(
            name=name,
            function=function,
            inputs=_counts(_input_counts(signature) if inputs is None else inputs),
            outputs=_counts(outputs),
            parameters={parameter.name: parameter for parameter in parameters},
            takes_context=takes_context,
            ignores=frozenset(ignores),
            prefixes=prefixes,
            traceable=traceable and not updates,
            random=random,
            effectful=effectful,
            causal=causal,
            stops_gradient=stops_gradient,
            loops=loops,
            control_flow=control_flow,
            mixed_floats=mixed_floats,
            updates=updates,
            any_device=any_device,
            moves=moves,
            on_host=on_host,
        )
        return function

    return register


def gradient(*names: str) -> Callable[[GradientRule], GradientRule]:
    """Register `rule(g: Backward)`, which emits the gradient operators, for these operators."""

    def register(rule: GradientRule) -> GradientRule:
        for name in names:
            find_operator(name).gradient = rule
        return rule

    return register


def no_gradient(*names: str) -> None:
    """Declare that gradients stop at these operators. Without a rule, reaching one is an error."""
    gradient(*names)(emit_nothing)


def emit_nothing(g: object) -> None:
    """The rule of the operators that have `no_gradient`."""


def find_operator(name: str) -> Operator:
    if name not in OPERATORS:
        raise Error(f"unknown operator {name!r}{did_you_mean(name, OPERATORS)}")
    return OPERATORS[name]


def _input_counts(signature: list[inspect.Parameter]) -> tuple[int, int]:
    named = [p for p in signature if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    variadic = any(p.kind is p.VAR_POSITIONAL for p in signature)
    return sum(p.default is p.empty for p in named), MANY if variadic else len(named)


def _counts(counts: int | tuple[int, int]) -> range:
    least, most = (counts, counts) if isinstance(counts, int) else counts
    return range(least, min(most + 1, MANY))
