"""Laws 1 and 4: results are right, and gradients add up."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netrt.graph.rewrite import all_names, blobs_written, clone, unused_name
from netrt.proto import OperatorDef
from netrt.testing.comparison import Tolerance
from netrt.testing.properties.cases import Blobs
from netrt.testing.properties.experiment import Experiment, check_type, noise, seed_of

_SAMPLING_ERROR = Tolerance(0, 0.05, equal_nan=False)


def results_equal_the_reference(experiment: Experiment) -> None:
    for dtype in experiment.float_types:
        results = list(map(experiment.forward(dtype).fetch, experiment.subject.outputs))
        _check_results(experiment, "interpreted", results, dtype)
    for engine in [] if experiment.effectful else experiment.engines[1:]:
        outputs = experiment.outcome(engine, np.float32).outputs
        described = experiment.forward(np.float32).fetch  # for the outputs that are not arrays
        results = [outputs[y] if y in outputs else described(y) for y in experiment.subject.outputs]
        _check_results(experiment, str(engine), results, np.float32)


def _check_results(experiment: Experiment, how: str, results: list[Any], dtype: DTypeLike) -> None:
    subject, how = experiment.subject, f"{how} in {np.dtype(dtype)}"
    given = subject.reference(_widened(experiment.inputs(dtype)))
    expected = [np.asarray(y) for y in (given if isinstance(given, tuple) else [given])]
    if subject.statistics:
        named = [(f"statistic {i}", x) for i, x in enumerate(subject.statistics(*results))]
    else:
        pairs = zip(subject.outputs, results, strict=True)
        named = [(f"the output {name!r}", y) for name, y in pairs if not isinstance(y, str)]
    if len(expected) != len(named):
        raise AssertionError(
            f"expected {len(named)} values from the reference, got {len(expected)}"
        )
    for (name, result), wanted in zip(named, expected, strict=True):
        what, actual = f"{name}, {how}", np.asarray(result)
        if subject.statistics:
            _SAMPLING_ERROR.check(what, actual, wanted)
            continue
        if wanted.dtype.kind == "f":
            check_type(what, actual, subject.type_of_result(dtype))
        elif wanted.dtype.kind in "biu":
            check_type(what, actual, wanted.dtype)
        experiment.check_close(what, actual, wanted)


def _widened(blobs: Blobs) -> Blobs:
    return {name: x.astype(float if x.dtype.kind == "f" else x.dtype) for name, x in blobs.items()}


def gradients_add_up(experiment: Experiment) -> None:
    """Each input gets one more reader, and its gradient blob holds something already.

    Besides, an operator reads one blob for all of its inputs that are alike.
    """
    if not experiment.through:
        return
    subject, stand_ins = experiment.subject, _stand_ins(experiment)
    inputs = subject.inputs | {name: subject.inputs[x] for name, x in stand_ins.items()}
    feeds = experiment.seeded(inputs)
    apart = experiment.train(experiment.interpreter, feeds).gradients

    net, readers, taken = clone(subject.net), {}, all_names(subject.net.op)
    for op in net.op:
        op.input[:] = [stand_ins.get(name, name) for name in op.input]
    overwritten = {name for op in net.op for name in blobs_written(op)}
    for name in (name for name in experiment.wrt if name not in stand_ins):
        readers[name] = unused_name(f"{name}_negated", taken)
        reader = OperatorDef(type="Negative", input=[name], output=[readers[name]])
        # An operator's position is part of its random key, so it moves only if it must.
        net.op.insert(0 if name in overwritten else len(net.op), reader)
    outputs = [*experiment.through, *readers.values()]
    training = experiment.differentiated(net, outputs, accumulate=True)

    held, expected = {}, {}
    for index, (name, reader_output) in enumerate(readers.items()):
        seed = feeds[seed_of(reader_output)] = noise(inputs[name], index, 2)
        terms = [term for x, term in apart.items() if stand_ins.get(x, x) == name]
        before = held[training.gradients[name]] = noise(inputs[name], index, 3)
        expected[name] = np.asarray(sum(terms, before - seed))
    for engine in experiment.engines:
        left = engine.run(training.net, feeds, held).left
        gradients = experiment.read(left, training, feeds).gradients
        for name, total in expected.items():
            what = f"the summed gradient of {name!r}, {engine}"
            experiment.check_close(what, gradients[name], total)


def _stand_ins(experiment: Experiment) -> dict[str, str]:
    """For each of a lone operator's inputs, an earlier one that can take its place."""
    (op, *others), inputs = experiment.subject.net.op, experiment.subject.inputs
    if others or any(argument.HasField("n") or argument.nets for argument in op.arg):
        return {}  # nested nets know blobs by name
    first: dict[tuple[int, ...], str] = {}
    names = [name for name in experiment.wrt if name not in op.output]
    alike = {name: first.setdefault(inputs[name].shape, name) for name in names}
    return {name: other for name, other in alike.items() if name != other}
