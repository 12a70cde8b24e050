"""The base classes of tests, and the checks of one operator."""

import itertools
import tempfile
import unittest
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netrt import workspace
from netrt.core import Net
from netrt.devices.device import device_from_option
from netrt.errors import Error
from netrt.proto import DeviceOption, NetDef, OperatorDef
from netrt.runtime.settings import JitMode
from netrt.runtime.workspace import Workspace
from netrt.testing.comparison import Tolerance
from netrt.testing.gradient_checker import GradientChecker, gradient_tolerance
from netrt.testing.trial import Placement, Trial, densify, pick

_WAYS_TO_RUN: dict[JitMode, str] = {"never": "interpreted", "all": "compiled"}


class TestCase(unittest.TestCase):
    """Each test finds the current workspace empty, and has another of its own in `self.ws`."""

    def setUp(self) -> None:
        workspace.ResetWorkspace()
        self.addCleanup(workspace.ResetWorkspace)
        self.ws = Workspace()

    def make_tempdir(self) -> Path:
        """A folder that is removed when the test ends."""
        return Path(self.enterContext(tempfile.TemporaryDirectory()))


class HypothesisTestCase(TestCase):
    """Checks of one operator on `inputs`, a value for each of its input blobs.

    Each check has a workspace of its own and changes neither the operator nor the inputs. Inputs
    go to the operator's device, except those that `input_device_options` names.
    """

    def assertReferenceChecks(
        self,
        device_option: DeviceOption,
        op: OperatorDef,
        inputs: Sequence[object],
        reference: Callable[..., Sequence[Any]],
        input_device_options: Placement = None,
        threshold: float = 1e-4,
        output_to_grad: object = None,
        grad_reference: Callable[..., Sequence[Any]] | None = None,
        atol: float | None = None,
        outputs_to_check: Sequence[int] | None = None,
        ensure_outputs_are_inferred: bool = False,
    ) -> list[NDArray[Any]]:
        """Compare the outputs with the list `reference(*inputs)`, and return them.

        With `outputs_to_check`, the list starts with those outputs, in that order. `threshold` is
        the relative tolerance, and the absolute one unless `atol` is given.

        With `grad_reference`, the output named `output_to_grad` is fed back as its own gradient,
        and `grad_reference(that, reference's outputs, inputs)` gives one entry for each input: an
        array, a pair (values, indices) for a sparse gradient, or None for no gradient.
        """
        trial = Trial.of_operator(device_option, op, inputs, input_device_options)
        if ensure_outputs_are_inferred:
            trial.check_inference()
        every = range(len(op.output))
        names = pick("output", op.output, every if outputs_to_check is None else outputs_to_check)
        outputs = trial.run(names)
        expected = reference(*inputs)
        _check_count("the reference", expected, len(names), or_more=outputs_to_check is not None)
        tolerance = Tolerance(threshold, threshold if atol is None else atol)
        for name, output, value in zip(names, outputs, expected, strict=False):
            what = f"{op.type}, output {name!r} against the reference"
            tolerance.check(what, output, _shaped_like(output, value))

        if grad_reference is not None:
            name = str(output_to_grad)
            if name not in op.output:
                raise Error(f"output_to_grad: expected one of {op.output}, got {output_to_grad!r}")
            seed = trial.fetch(name)
            gradients = trial.gradients({name: seed})
            _check_gradients(op, gradients, grad_reference(seed, expected, inputs), tolerance)
        return outputs

    def assertGradientChecks(
        self,
        device_option: DeviceOption,
        op: OperatorDef,
        inputs: Sequence[object],
        outputs_to_check: int,
        outputs_with_grads: Sequence[int],
        grad_ops: Sequence[OperatorDef] | None = None,
        threshold: float = 0.005,
        stepsize: float = 0.05,
        input_device_options: Placement = None,
        ensure_outputs_are_inferred: bool = False,
    ) -> None:
        """Compare a gradient with finite differences, as `GradientChecker.CheckSimple` does.

        Despite its name, `outputs_to_check` is the index of one input.
        """
        checker = GradientChecker(stepsize, threshold, device_option)
        _, gradient, estimate = checker.CheckSimple(
            op,
            inputs,
            outputs_to_check,
            outputs_with_grads,
            grad_ops,
            input_device_options,
            ensure_outputs_are_inferred,
        )
        name = op.input[outputs_to_check]
        what = f"{op.type}, the gradient of {name!r} against finite differences"
        gradient_tolerance(threshold).check(what, gradient, estimate)

    def assertDeviceChecks(
        self,
        device_options: Sequence[DeviceOption],
        op: OperatorDef,
        inputs: Sequence[object],
        outputs_to_check: Sequence[int],
        input_device_options: Placement = None,
        threshold: float = 0.01,
    ) -> None:
        """Compare the outputs on each device, interpreted and compiled, with the first run's."""
        if not device_options:
            raise Error("expected one or more devices, got none")
        names = pick("output", op.output, outputs_to_check)
        runs = []
        for device, jit in itertools.product(device_options, _WAYS_TO_RUN):
            trial = Trial.of_operator(device, op, inputs, input_device_options, jit=jit)
            runs.append((f"{_WAYS_TO_RUN[jit]} on {device_from_option(device)}", trial.run(names)))
        (baseline, expected_outputs), *others = runs
        for label, outputs in others:
            for name, output, expected in zip(names, outputs, expected_outputs, strict=True):
                what = f"{op.type}, output {name!r} {label} against {baseline}"
                if output.dtype != expected.dtype:
                    self.fail(f"{what}: expected the type {expected.dtype}, got {output.dtype}")
                Tolerance(threshold, threshold).check(what, output, expected)

    def assertValidationChecks(
        self,
        device_option: DeviceOption,
        op: OperatorDef,
        inputs: Sequence[object],
        validator: Callable[..., object],
        input_device_options: Placement = None,
        as_kwargs: bool = True,
        init_net: Net | NetDef | None = None,
    ) -> None:
        """Run `init_net` and the operator, then a validator, which fails by raising or with False.

        It gets each blob as a keyword or, without `as_kwargs`, the lists `inputs` and `outputs`.
        """
        if as_kwargs and (shared := sorted(set(op.input) & set(op.output))):
            raise Error(f"{shared} are both input and output, which needs as_kwargs=False")
        trial = Trial.of_operator(device_option, op, inputs, input_device_options, setup=init_net)
        outputs = trial.run(op.output)
        if as_kwargs:
            fed = dict(zip(op.input, inputs, strict=False))
            verdict = validator(**fed, **dict(zip(op.output, outputs, strict=True)))
        else:
            verdict = validator(inputs=inputs, outputs=outputs)
        if verdict is False or verdict is np.False_:
            self.fail(f"{op.type}: the validator returned False")

    def assertRunOpRaises(
        self,
        device_option: DeviceOption,
        op: OperatorDef,
        inputs: Sequence[object],
        input_device_options: Placement = None,
        exception: type[BaseException] | tuple[type[BaseException], ...] = (Exception,),
        regexp: str | None = None,
    ) -> None:
        """Check that running the operator raises `exception`, with a message that has `regexp`."""
        trial = Trial.of_operator(device_option, op, inputs, input_device_options)
        with self.assertRaisesRegex(exception, regexp or "^", msg=f"{op.type} ran"):
            trial.run([])


def _check_count(who: str, values: object, count: int, or_more: bool = False) -> None:
    if not isinstance(values, list | tuple):
        raise Error(f"expected {who} to return a list or a tuple, got {type(values).__name__}")
    if len(values) < count or (len(values) > count and not or_more):
        raise AssertionError(f"expected {who} to return {count} values, got {len(values)}")


def _shaped_like(actual: NDArray[Any], value: object) -> NDArray[Any]:
    """A reference's value as an array. A scalar stands for any shape, and `[x]` for a scalar."""
    expected = np.asarray(value)
    if expected.ndim == 0 or (actual.ndim == 0 and expected.size == 1):
        return np.broadcast_to(expected.reshape(()), actual.shape)
    return expected


def _check_gradients(
    op: OperatorDef,
    gradients: dict[str, NDArray[Any]],
    references: Sequence[Any],
    tolerance: Tolerance,
) -> None:
    if isinstance(references, np.ndarray) and references.ndim:  # stacked, as `[a, b] * dy` is
        references = list(references)
    _check_count("the gradient's reference", references, len(op.input))
    for name, expected in zip(op.input, references, strict=True):
        what = f"{op.type}, the gradient of {name!r} against the reference"
        gradient = gradients.get(name)
        if (gradient is None) != (expected is None):
            wanted, got = ("none", "one") if expected is None else ("one", "none")
            raise AssertionError(f"{what}: expected {wanted}, got {got}")
        if gradient is not None:
            if isinstance(expected, tuple):
                values, indices = expected
                expected = densify(what, np.asarray(indices), np.asarray(values), gradient.shape)
            tolerance.check(what, gradient, _shaped_like(gradient, expected))
