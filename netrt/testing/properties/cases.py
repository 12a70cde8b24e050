"""What the laws are checked on: one use of an operator, a net or a cell."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from netrt.errors import Error
from netrt.graph.net import Net
from netrt.graph.rewrite import clone, free_blobs
from netrt.graph.scope import EmptyNameScope
from netrt.models.model_helper import ModelHelper
from netrt.models.rnn_cell import RNNCell
from netrt.operators.registry import emit_nothing, find_operator
from netrt.proto import NetDef, OperatorDef
from netrt.runtime.workspace import Workspace
from netrt.testing.trial import pick

Blobs: TypeAlias = dict[str, NDArray[Any]]

_NO_RULES = (None, emit_nothing)


class Continuation(NamedTuple):
    """How a net goes on from one piece of a sequence to the next."""

    sequences: list[str]  # the inputs that have a time axis
    lengths: str | None
    resets: str | None
    states: dict[str, str]  # from each initial state to the output that holds its last value


@dataclass(frozen=True)
class Subject:
    """A case as the laws see it. Blobs go by name."""

    title: str
    net: NetDef
    inputs: Blobs
    outputs: list[str]
    reference: Callable[[Blobs], object]
    # None stands for every float64 input, and for every float output.
    wrt: list[str] | None = None
    through: list[str] | None = None
    result_type: DTypeLike | None = None
    statistics: Callable[..., Sequence[Any]] | None = None
    stream: Continuation | None = None
    widens_float16: bool = False

    def type_of_result(self, dtype: DTypeLike) -> DTypeLike:
        """For inputs of this type."""
        least = np.float32 if self.widens_float16 else dtype
        return self.result_type or np.promote_types(dtype, least)


@dataclass(frozen=True)
class Case:
    """One use of an operator or a net, and what it should give.

    Args:
        op: an operator; or a net, whose outputs are its external ones or else its last operator's.
        inputs: an array for each of the operator's inputs, or arrays by name. The float64 ones are
            also tried as float32 and float16; all others keep their type.
        reference: from the inputs, with floats as float64, to an array or a tuple of them: one for
            each output that is not opaque.
        wrt: the indices of just those inputs that get a gradient. By default the float64 ones.
        through: the indices of the outputs that bring a gradient. By default the float ones.
        result_type: the type of float results, where it does not follow the inputs'.
        statistics: for random outputs, a function from them to numbers. The reference then gives
            those numbers, to within 0.05.
        widens_float16: float16 inputs give float32 results and gradients.
    """

    op: OperatorDef | Net | NetDef
    inputs: Sequence[ArrayLike] | Mapping[Any, ArrayLike]
    reference: Callable[..., object]
    wrt: Sequence[int] | None = None
    through: Sequence[int] | None = None
    result_type: DTypeLike | None = None
    statistics: Callable[..., Sequence[Any]] | None = None
    widens_float16: bool = False

    def _subject(self) -> Subject:
        if isinstance(self.op, OperatorDef):
            title, net = self.op.type, NetDef(name="case", op=[self.op])
        else:
            net = clone(self.op if isinstance(self.op, NetDef) else self.op.Proto())
            title = f"the net {net.name!r}"
        if not net.op:
            raise Error(f"{title} has no operators")
        if isinstance(self.inputs, Mapping):
            names, values = list(map(str, self.inputs)), list(self.inputs.values())
        else:
            names = list(self.op.input) if isinstance(self.op, OperatorDef) else free_blobs(net.op)
            values = list(self.inputs)
        if len(names) != len(values):
            raise Error(f"{title}: expected a value for each of {names}, got {len(values)}")
        outputs = list(net.external_output or net.op[-1].output)

        wrt, through = None, None
        if self.wrt is not None:
            wrt = pick("input", names, self.wrt) if len(self.wrt) else []
        elif all(find_operator(op.type).gradient in _NO_RULES for op in net.op):
            wrt = []
        if self.through is not None and wrt != []:
            through = pick("output", outputs, self.through)
        return Subject(
            title,
            net,
            dict(zip(names, map(np.asarray, values), strict=True)),
            outputs,
            lambda blobs: self.reference(*(blobs[name] for name in names)),
            wrt,
            through,
            self.result_type,
            self.statistics,
            widens_float16=self.widens_float16,
        )


@dataclass(frozen=True)
class CellCase:
    """One run of a cell over a sequence, and what it should give. Floats are given as float64.

    Args:
        cell: an `RNNCell`, or a function that is called like its `apply_over_sequence`.
        x: the sequence, `[T, N, D]`.
        states: the initial states.
        reference: from `x`, `states` and a dict of the parameters and all other inputs, to the
            tuple of the cell's output and each state's all steps and last step.
        lengths: `[N]`.
        options: keywords for the cell's run. An array among them is a sequence, as `mask` is.
        blobs: values of the other blobs that the cell reads, and of any parameters.
        seed: for the parameters that `blobs` leaves out, which are drawn at random.
        statistics: as in `Case`.
    """

    cell: RNNCell | Callable[..., Any]
    x: ArrayLike
    states: Sequence[ArrayLike]
    reference: Callable[..., object]
    lengths: ArrayLike | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    blobs: Mapping[Any, ArrayLike] = field(default_factory=dict)
    seed: int = 0
    statistics: Callable[..., Sequence[Any]] | None = None

    def _subject(self) -> Subject:
        sequences = {name: x for name, x in self.options.items() if isinstance(x, np.ndarray)}
        states = {f"state_{index}": state for index, state in enumerate(self.states)}
        lengths = None if self.lengths is None else "lengths"
        given: dict[Any, Any] = {"x": self.x, **sequences, **states, **self.blobs}
        if lengths:
            given[lengths] = self.lengths

        model = ModelHelper("case")
        run: Any = getattr(self.cell, "apply_over_sequence", self.cell)
        options = {**self.options, **{name: name for name in sequences}}
        with EmptyNameScope():
            output, results = run(model, "x", lengths, list(states), **options)
        title = getattr(self.cell, "__name__", type(self.cell).__name__)
        last = results if options.get("last_step_only") else results[1::2]
        if len(last) < len(states):
            raise Error(f"{title}: expected results for {len(states)} states, got {len(last)}")
        lasts = dict(zip(states, map(str, last), strict=False))
        return Subject(
            title,
            model.net.Proto(),
            self._with_parameters(model, {str(name): np.asarray(x) for name, x in given.items()}),
            [str(blob) for blob in (output, *results)],
            lambda blobs: self.reference(blobs["x"], [blobs[name] for name in states], blobs),
            wrt=[] if getattr(self.cell, "forward_only", False) else None,
            statistics=self.statistics,
            stream=Continuation(["x", *sequences], lengths, options.get("resets"), lasts),
        )

    def _with_parameters(self, model: ModelHelper, given: Blobs) -> Blobs:
        workspace, random = Workspace(jit="never"), np.random.default_rng(self.seed)
        for name, value in given.items():
            workspace.feed(name, value)
        workspace.run(model.param_init_net)
        parameters = set(map(str, model.GetAllParams()))
        blobs = dict(given)
        for name in free_blobs(model.net.Proto().op):
            if name not in given:
                value = blobs[name] = workspace.fetch(name)
                if value.dtype.kind == "f":
                    drawn = 0.7 * random.standard_normal(value.shape)
                    blobs[name] = np.asarray(drawn if name in parameters else value, np.float64)
        return blobs
