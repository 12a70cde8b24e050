"""Checking the gradients of an operator or a net, against finite differences or another net."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netrt import workspace
from netrt.core import Net
from netrt.errors import Error
from netrt.proto import DeviceOption, NetDef, OperatorDef
from netrt.runtime.settings import JitMode
from netrt.testing.comparison import Tolerance
from netrt.testing.trial import Placement, Trial, pick

__all__ = ["GradientChecker", "NetGradientChecker"]


class GradientChecker:
    """Compares one operator's gradient with central differences.

    An element passes if it is within `threshold * (1 + |estimate|)` of the estimate. Each check
    has a new workspace, whatever `workspace_name` says.
    """

    def __init__(
        self,
        stepsize: float,
        threshold: float,
        device_option: DeviceOption | None = None,
        workspace_name: str = "gradient_check",
        input_device_options: Placement = None,
    ) -> None:
        self._stepsize = stepsize
        self._threshold = threshold
        self._device_option = device_option or DeviceOption()
        self._placement = input_device_options

    def CheckSimple(
        self,
        op: OperatorDef,
        inputs: Sequence[object],
        input_to_check: int,
        outputs_with_grads: Sequence[int],
        grad_ops: Sequence[OperatorDef] | None = None,
        input_device_options: Placement = None,
        ensure_outputs_are_inferred: bool = False,
    ) -> tuple[bool, NDArray[Any], NDArray[Any]]:
        """Whether the gradient passes, the gradient, and its estimate.

        The loss is half the sum of the squares of the outputs at `outputs_with_grads`.
        `grad_ops` replace the operator's rule: they read `<output>_grad` and write `<input>_grad`.
        """
        placement = input_device_options or self._placement
        trial = Trial.of_operator(self._device_option, op, inputs, placement)
        [name] = pick("input", op.input, [input_to_check])
        outputs = pick("output", op.output, outputs_with_grads)
        if ensure_outputs_are_inferred:
            trial.check_inference()
        seeds = dict(zip(outputs, trial.run(outputs), strict=True))
        gradient = _gradient_of(name, trial.gradients(seeds, grad_ops))
        estimate = _estimate(trial, name, outputs, self._stepsize, lambda y: y * y / 2)
        passes = gradient_tolerance(self._threshold).difference(gradient, estimate) is None
        return passes, gradient, estimate


class NetGradientChecker:
    """Checks of whole nets, which raise AssertionError.

    The loss is the sum of the chosen outputs' elements. A net sees `input_values` and the
    current workspace's blobs; neither the net nor that workspace is changed.
    """

    @staticmethod
    def Check(
        net: Net | NetDef,
        outputs_with_grad: Sequence[object],
        input_values: Mapping[Any, object],
        input_to_check: object,
        step_size: float = 0.0001,
        threshold: float = 0.05,
        print_net: bool = True,
    ) -> tuple[float, float]:
        """Compare one input's gradient with central differences; give the mean and largest error.

        With `print_net`, a failure lists the net's operators.
        """
        return NetGradientChecker.CheckList(
            net, outputs_with_grad, input_values, [input_to_check], step_size, threshold, print_net
        )[0]

    @staticmethod
    def CheckList(
        net: Net | NetDef,
        outputs_with_grad: Sequence[object],
        input_values: Mapping[Any, object],
        inputs_to_check: Sequence[object],
        step_size: float = 0.0001,
        threshold: float = 0.05,
        print_net: bool = True,
    ) -> list[tuple[float, float]]:
        """`Check` for several inputs, with one backward pass."""
        trial = Trial.of_net(net, input_values)
        outputs = _names("outputs_with_grad", outputs_with_grad)
        gradients = _gradients_of_sum(trial, outputs)
        errors = []
        for name in _names("inputs_to_check", inputs_to_check):
            gradient = _gradient_of(name, gradients)
            estimate = _estimate(trial, name, outputs, step_size, lambda y: y)
            if difference := gradient_tolerance(threshold).difference(gradient, estimate):
                listing = f"\n{trial.listing()}" if print_net else ""
                raise AssertionError(
                    f"the gradient of {name!r} against finite differences: {difference}{listing}"
                )
            error = np.abs(gradient - estimate)
            errors.append((float(error.sum() / max(error.size, 1)), float(error.max(initial=0))))
        return errors

    @staticmethod
    def CompareNets(
        nets: Sequence[Net | NetDef],
        outputs: Sequence[Sequence[object]],
        outputs_with_grad_ids: Sequence[int],
        inputs_with_grads: Sequence[object],
        input_values: Mapping[Any, object] | None = None,
        threshold: float = 0.0000001,
        print_net_images: bool = False,
    ) -> None:
        """Check that all nets give the outputs, and the inputs' gradients, of the first.

        `outputs` has a list of blobs for each net, and `outputs_with_grad_ids` indexes those
        lists. `print_net_images` is accepted and draws nothing.
        """
        counts = [len(blobs) for blobs in outputs]
        if len(nets) < 2 or counts != counts[:1] * len(nets):
            raise Error(
                "expected two or more nets, each with equally many outputs, "
                f"got {len(nets)} nets with {counts} outputs"
            )
        # The threshold leaves no room for two kinds of rounding: all are compiled, or none is.
        jit: JitMode = "all" if workspace.current().jit in ("always", "all") else "never"
        results = []
        for net, blobs in zip(nets, outputs, strict=True):
            trial, names = Trial.of_net(net, input_values or {}, jit), _names("outputs", blobs)
            labels = [f"output {index} ({name!r})" for index, name in enumerate(names)]
            values = trial.run(names)
            gradients = _gradients_of_sum(trial, pick("output", names, outputs_with_grad_ids))
            for name in map(str, inputs_with_grads):
                labels.append(f"the gradient of {name!r}")
                values.append(_gradient_of(name, gradients))
            results.append(values)
            for label, value, expected in zip(labels, values, results[0], strict=True):
                what = f"net {len(results) - 1} against net 0, {label}"
                Tolerance(threshold, threshold).check(what, value, expected)


def gradient_tolerance(threshold: float) -> Tolerance:
    # Where the estimate is NaN, nothing has been shown.
    return Tolerance(threshold, threshold, equal_nan=False)


def _names(what: str, blobs: Sequence[object]) -> list[str]:
    if isinstance(blobs, str) or not blobs:
        raise Error(f"{what}: expected a list of one or more blobs, got {blobs!r}")
    return [str(blob) for blob in blobs]


def _gradients_of_sum(trial: Trial, outputs: Sequence[str]) -> dict[str, NDArray[Any]]:
    ones = (np.ones_like(value) for value in trial.run(outputs))
    return trial.gradients(dict(zip(outputs, ones, strict=True)))


def _gradient_of(name: str, gradients: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
    if name not in gradients:
        raise AssertionError(f"no gradient reaches {name!r}; one reaches {sorted(gradients)}")
    return gradients[name]


def _estimate(
    trial: Trial,
    name: str,
    outputs: Sequence[str],
    step: float,
    loss: Callable[[NDArray[np.float64]], NDArray[np.float64]],
) -> NDArray[np.float64]:
    """Central differences, by each element of one input, of `loss` summed over the outputs."""
    point = trial.input(name)
    if point.dtype.kind not in "fi":
        raise Error(f"expected {name!r} to hold floats or signed integers, got {point.dtype}")
    step = step if point.dtype.kind == "f" else max(round(step), 1)

    def losses_at(index: tuple[int, ...], value: float) -> NDArray[np.float64]:
        moved = point.copy()
        moved[index] = value
        values = trial.run(list(dict.fromkeys(outputs)), {name: moved})
        return loss(np.concatenate(values, axis=None, dtype=np.float64))

    estimate = np.empty(point.shape)
    with np.errstate(all="ignore"):
        for index in np.ndindex(point.shape):
            # Divide by the step as it was rounded, and subtract before summing: both keep digits.
            above, below = (float(point.dtype.type(point[index] + s)) for s in (step, -step))
            if above == below:
                raise Error(f"a step of {step} does not move {name!r} from {point[index]!s}")
            change = losses_at(index, above) - losses_at(index, below)
            estimate[index] = change.sum() / (above - below)
    return estimate
