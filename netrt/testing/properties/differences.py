"""Law 2: gradients equal finite differences."""

from typing import Any

import numpy as np

from netrt.graph.rewrite import all_operators, clone
from netrt.operators.registry import emit_nothing, find_operator
from netrt.proto import NetDef, OperatorDef
from netrt.testing.gradient_checker import gradient_tolerance
from netrt.testing.properties.cases import Blobs
from netrt.testing.properties.experiment import Experiment, check_type, noise, seed_of
from netrt.testing.properties.unrolling import unrolled
from netrt.testing.trial import arrays

_STEP, _DIRECTIONS = 1e-6, 2
_DIFFERENCE_ERROR = gradient_tolerance(5e-7)


def gradients_equal_finite_differences(experiment: Experiment) -> None:
    """Differences need float64, so each engine's float32 gradients meet them by way of those."""
    if not experiment.through:
        return
    subject, interpreter = experiment.subject, experiment.interpreter
    gradients = experiment.outcome(interpreter, np.float64).gradients
    if subject.wrt is not None and set(gradients) != set(subject.wrt):
        raise AssertionError(f"expected gradients of {subject.wrt}, got them of {list(gradients)}")
    if function := _differentiated_function(experiment):
        _check_slopes(experiment, gradients, *function)

    narrow = experiment.seeded(experiment.inputs(np.float32))
    rounded = {name: narrow[name].astype(x.dtype) for name, x in subject.inputs.items()}
    exact = experiment.train(interpreter, experiment.seeded(rounded)).gradients
    for engine in experiment.engines:
        for name, gradient in experiment.outcome(engine, np.float32).gradients.items():
            what = f"the gradient of {name!r}, {engine} in float32 against float64"
            check_type(what, gradient, subject.type_of_result(narrow[name].dtype))
            experiment.check_close(what, gradient, exact[name], np.float32)


def _differentiated_function(experiment: Experiment) -> tuple[NetDef, Blobs] | None:
    """The net whose derivative the gradient should be, if there is one, and its constants.

    What an operator keeps all gradient from is held at its value, at each step of a loop.
    """
    subject = experiment.subject
    if not any(record.stops_gradient for record in experiment.records):
        return subject.net, {}
    if experiment.random:  # its operators would draw other numbers in their new places
        return None
    flat, constants = unrolled(subject.net, experiment.forward(np.float64))
    recording: list[OperatorDef] = []
    holding: list[OperatorDef] = []
    held: list[str] = []
    for index, op in enumerate(flat.op):
        record = find_operator(op.type)
        if record.stops_gradient and record.gradient is emit_nothing:
            names = {y: f"{y}_held_{index}" for y in op.output}
            recording += [op, *(_copy(y, name) for y, name in names.items())]
            holding += [_copy(name, y) for y, name in names.items()]
            held += names.values()
        elif any(find_operator(inner.type).stops_gradient for inner in all_operators([op])):
            return None
        else:
            recording.append(op)
            holding.append(op)
    recorded = experiment.interpreter.run(clone(flat, recording), subject.inputs | constants).left
    return clone(flat, holding), constants | arrays(recorded, held)


def _copy(source: str, target: str) -> OperatorDef:
    return OperatorDef(type="Copy", input=[source], output=[target])


def _check_slopes(experiment: Experiment, gradients: Blobs, net: NetDef, constants: Blobs) -> None:
    """The loss is the sum of the outputs times their seeds."""
    subject = experiment.subject
    seeds = experiment.seeded(subject.inputs)

    def outputs_at(name: str, value: Any) -> Blobs:
        run = experiment.interpreter.run(net, subject.inputs | constants | {name: value})
        return {y: run.left.fetch(y) for y in experiment.through}

    for index, name in enumerate(experiment.wrt):
        point = subject.inputs[name]
        gradient = gradients.get(name, np.zeros_like(point))
        what = f"the gradient of {name!r}"
        if gradient.shape != point.shape:
            shapes = f"{list(point.shape)}, got {list(gradient.shape)}"
            raise AssertionError(f"{what}: expected the shape {shapes}")
        slopes, estimates = np.empty((2, _DIRECTIONS))
        for number in range(_DIRECTIONS):
            direction = noise(point, index, number, 1)
            above, below = (outputs_at(name, point + s * direction) for s in (_STEP, -_STEP))
            with np.errstate(all="ignore"):
                # An output that does not move adds nothing, even if it is infinite.
                moves = {y: np.where(above[y] == below[y], 0, above[y] - below[y]) for y in above}
                change = sum(np.vdot(move, seeds[seed_of(y)]) for y, move in moves.items())
            slopes[number], estimates[number] = np.vdot(gradient, direction), change / (2 * _STEP)
        _DIFFERENCE_ERROR.check(f"{what} along random directions", slopes, estimates)
