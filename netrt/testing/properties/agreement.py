"""Laws 6 and 7: all ways to compute a result agree."""

import numpy as np

from netrt.graph.rewrite import all_operators
from netrt.operators.registry import find_operator
from netrt.runtime.inference import Described
from netrt.testing.properties.cases import Blobs, Continuation
from netrt.testing.properties.engines import Engine
from netrt.testing.properties.experiment import Experiment, Outcome
from netrt.testing.properties.unrolling import unrolled
from netrt.testing.trial import checked_inference

# The one thing that may keep a traceable operator from being compiled.
_DATA_DEPENDENT = "a shape depends on computed values"


def shapes_and_devices_agree(experiment: Experiment) -> None:
    interpreter, *others = experiment.engines
    inferred = _check_inference(experiment)
    expected = experiment.outcome(interpreter, np.float32).labelled()
    for engine in others:
        actual = experiment.outcome(engine, np.float32).labelled()
        experiment.check_alike(f"{engine} against interpreted", actual, expected, np.float32)
    if _compiles_whole(experiment):
        for name in experiment.outcome(interpreter, np.float32).outputs:
            if name not in inferred:
                raise AssertionError(f"it compiles, but the shape of {name!r} is not inferred")


def _compiles_whole(experiment: Experiment) -> bool:
    """A net that does not, though its records say that it should, breaks the law."""
    net = experiment.training.net
    if any(find_operator(op.type).control_flow for op in net.op):
        return False
    if not all(find_operator(op.type).traceable for op in all_operators(net.op)):
        return False
    on_host = [engine for engine in experiment.engines if not engine.on_gpu]
    obstacles = [note for engine in on_host for note in engine.obstacles(net)]
    for obstacle in obstacles:
        if _DATA_DEPENDENT not in obstacle:
            raise AssertionError(f"the records say that all of it is traceable, but {obstacle}")
    return not obstacles


def _check_inference(experiment: Experiment) -> list[str]:
    """Infer from the inputs' shapes, then from their values. Returns the blobs found that way."""
    net, feeds = experiment.training.net, experiment.seeded(experiment.inputs(np.float32))
    real = experiment.interpreter.run(net, feeds).left
    checked_inference(net, {name: Described(x.shape, x.dtype) for name, x in feeds.items()}, real)
    return checked_inference(net, feeds, real)


def loops_equal_their_steps(experiment: Experiment) -> None:
    if experiment.random:  # a step's numbers depend on its place in the net and in the sequence
        return
    if any(op.type == "RecurrentNetwork" for op in experiment.subject.net.op):
        _check_unrolled(experiment)
    loops = any(record.loops for record in experiment.records)  # or else its length is fixed
    if experiment.subject.stream and experiment.causal and loops:
        for engine in experiment.engines:
            _check_chunks(experiment, engine, experiment.subject.stream)


def _check_unrolled(experiment: Experiment) -> None:
    for engine in experiment.engines:
        dtype = np.float32 if engine.compiles else np.float64
        net, constants = unrolled(experiment.subject.net, experiment.forward(dtype))
        training = experiment.differentiated(net, experiment.through)
        feeds = experiment.seeded(experiment.inputs(dtype)) | constants
        steps = experiment.train(experiment.interpreter, feeds, training)
        loop = experiment.outcome(engine, dtype)
        zeros = {name: np.zeros_like(feeds[name]) for name in experiment.wrt}
        actual, expected = (
            Outcome(outputs, {name: gradients.get(name, zeros[name]) for name in zeros}).labelled()
            for outputs, gradients in (loop, steps)
        )
        experiment.check_alike(f"{engine} against the unrolled net", actual, expected, dtype)


def _check_chunks(experiment: Experiment, engine: Engine, stream: Continuation) -> None:
    dtype = np.float32 if engine.compiles else np.float64
    inputs = experiment.inputs(dtype)
    steps = len(inputs[stream.sequences[0]])
    if steps < 2:
        return
    cut = steps // 2
    if stream.resets:  # after the cut, the initial state is another one
        inputs[stream.resets] = inputs[stream.resets].copy()
        inputs[stream.resets][cut:] = 0

    def run(start: int, stop: int, states: Blobs) -> Blobs:
        piece = inputs | states | {name: inputs[name][start:stop] for name in stream.sequences}
        if stream.lengths:
            piece[stream.lengths] = np.maximum(inputs[stream.lengths], start) - start
        return experiment.train(engine, experiment.seeded(piece)).outputs

    whole, first = run(0, steps, {}), run(0, cut, {})
    second = run(cut, steps, {state: first[last] for state, last in stream.states.items()})
    for name, expected in whole.items():
        has_time = expected.shape[:1] == (steps,) and name not in stream.states.values()
        actual = np.concatenate([first[name], second[name]]) if has_time else second[name]
        what = f"the output {name!r}, {engine} in chunks of {cut} and {steps - cut} steps"
        experiment.check_close(what, actual, expected)
