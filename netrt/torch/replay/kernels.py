"""The programs of a block, forward and backward, and finding those that serve another block."""

import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from netrt.compiler.passes.wide_steps import draw_into_loops
from netrt.devices.device import Device
from netrt.errors import Error
from netrt.ir.autodiff import Vjp, differentiate
from netrt.ir.interpreter import interpret
from netrt.ir.program import Program
from netrt.runtime import profiling
from netrt.runtime.settings import jit_mode
from netrt.runtime.specialization import compile_program
from netrt.runtime.timed import run_timed
from netrt.torch.replay.blocks import Block, Unreplayable
from netrt.torch.replay.expansion import expanded
from netrt.torch.replay.guessing import guessed
from netrt.torch.replay.lowering import Lowered, lowered
from netrt.torch.replay.sizes import Formulas, fitted, taken_apart

MOST_KERNELS = 64  # of one function
_MOST_EXAMPLES = 8

Sizes = tuple[tuple[str, int], ...]


class CheckFailed(Exception):
    """This call is not like the recorded one. Its argument is a function that tells how."""


class Native:
    """A program that is compiled at its first call. Any number of threads may call it."""

    def __init__(self, name: str, program: Program, device: Device) -> None:
        self._name, self.program, self._device, self._idle = name, program, device, list[Any]()
        self._is_interpreted = jit_mode(None) == "never"
        self._bindings: dict[Sizes, Any] = {}

    @functools.cached_property
    def _executable(self) -> Any:
        return compile_program(self.program, self._device)

    def __call__(self, arrays: Mapping[str, Any], sizes: Sizes) -> Sequence[Any]:
        inputs = [arrays[name] for name in self.program.inputs]
        if not self._is_interpreted:
            if sizes not in self._bindings:
                self._bindings[sizes] = self._executable.bind(dict(sizes))
            try:
                instance = self._idle.pop()
            except IndexError:
                instance = self._executable.instance()
            binding = self._bindings[sizes]
            if recording := profiling.ACTIVE.get():
                results = run_timed(
                    self._name, self._executable, instance, binding, inputs, recording
                )
            else:
                results = instance.run(binding, inputs)
            self._idle.append(instance)
            if results is not None:
                return results
        elif not isinstance(interpreted := self._interpreted(inputs), str):
            return interpreted
        raise CheckFailed(lambda: self._interpreted(inputs))

    def _interpreted(self, inputs: Sequence[Any]) -> Sequence[Any] | str:
        try:
            with self._device.current():
                return interpret(self.program, self._device.arrays, inputs)
        except Error as error:
            return str(error)


class Training(NamedTuple):
    vjp: Vjp
    forward: Native
    backward: Native


class Kernel:
    def __init__(self, code: Lowered, formulas: Formulas, device: Device) -> None:
        self.program, self.draws = code.program.transformed(draw_into_loops), code.draws
        self.formulas, self.device = formulas, device
        self.inference = Native("inference", self.program, device)
        self.last_used: tuple[int, ...] | None = None  # the outputs that got gradients
        self._trainings: dict[Hashable, Training] = {}

    def sizes_for(self, numbers: Sequence[int]) -> Sizes | None:
        sizes = self.formulas.symbols_for(numbers)
        if sizes is None or not all(guard.holds(sizes) for guard in self.program.guards):
            return None
        return tuple(sizes.items())

    def training(self, wrt: tuple[int, ...], of: tuple[int, ...]) -> Training:
        if (wrt, of) not in self._trainings:
            vjp = differentiate(self.program, [f"x{i}" for i in wrt], [f"y{i}" for i in of])
            both = (
                Native(name, getattr(vjp, name), self.device) for name in ("forward", "backward")
            )
            self._trainings[wrt, of] = Training(vjp, *both)
        return self._trainings[wrt, of]


class Kernels:
    """Blocks that differ only in their integers share code, where formulas can tell those."""

    def __init__(self) -> None:
        self._families: dict[Hashable, tuple[list[Kernel], list[list[int]]]] = {}
        self.count = 0

    def find(self, block: Block, may_vary: Sequence[bool], device: Device) -> tuple[Kernel, Sizes]:
        skeleton, numbers = taken_apart(block := expanded(block))
        weights = tuple(
            x.types for x, varies in zip(block.inputs, may_vary, strict=True) if not varies
        )
        kernels, examples = self._families.setdefault((skeleton, weights, device), ([], []))
        for kernel in kernels:
            if (sizes := kernel.sizes_for(numbers)) is not None:
                break
        else:
            if self.count >= MOST_KERNELS:
                raise Unreplayable(f"it has needed {MOST_KERNELS} different programs")
            kernels.append(kernel := _new_kernel(block, may_vary, [*examples, numbers], device))
            sizes, self.count = kernel.sizes_for(numbers) or (), self.count + 1
        if numbers not in examples:
            examples[:] = *examples[1 - _MOST_EXAMPLES :], numbers
        return kernel, sizes


def _new_kernel(
    block: Block, may_vary: Sequence[bool], examples: Sequence[list[int]], device: Device
) -> Kernel:
    numbers = examples[-1]
    try:
        formulas = fitted(examples) if examples[1:] else guessed(block, may_vary)
        if formulas and (sizes := formulas.symbols_for(numbers)):
            return Kernel(lowered(block, formulas.dims, sizes), formulas, device)
    except (Error, ValueError, TypeError, StopIteration):  # from sizes that do not go together
        pass
    return Kernel(lowered(block), Formulas(numbers, {}), device)
