"""Checking every law on every case."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis.strategies import SearchStrategy

from netrt.errors import Error
from netrt.runtime.settings import JitMode
from netrt.testing.hypothesis_test_util import device_options
from netrt.testing.properties import agreement, differences, memory, values
from netrt.testing.properties.cases import Case, CellCase
from netrt.testing.properties.engines import Engine
from netrt.testing.properties.experiment import Experiment

AnyCase: TypeAlias = Case | CellCase

_LAWS: dict[int, tuple[str, Callable[[Experiment], None]]] = {
    1: ("results equal the reference", values.results_equal_the_reference),
    2: ("gradients equal finite differences", differences.gradients_equal_finite_differences),
    3: ("garbage changes nothing", memory.garbage_changes_nothing),
    4: ("gradients add up", values.gradients_add_up),
    5: ("inputs are unchanged", memory.inputs_are_unchanged),
    6: ("shapes, types and devices agree", agreement.shapes_and_devices_agree),
    7: ("a loop equals its steps", agreement.loops_equal_their_steps),
}
# The others need two runs to give the same. So do these two on gradients, where there are any.
_FOR_EFFECTFUL = (1, 2, 4, 5)
_MODES: tuple[JitMode, ...] = ("never", "all")


class Violation(AssertionError):
    """A case breaks some laws. `laws` says how, under the number of each."""

    def __init__(self, title: str, laws: Mapping[int, str]) -> None:
        super().__init__(title, laws)
        self.laws = dict(laws)

    def __str__(self) -> str:
        return "\n".join(
            f"{self.args[0]} breaks law {number} ({_LAWS[number][0]}): {how}"
            for number, how in self.laws.items()
        )


def check(
    cases: AnyCase | Iterable[AnyCase] | SearchStrategy[AnyCase],
    *,
    examples: int = 10,
    slack: float = 1.0,
) -> None:
    """Raise a `Violation` for the first case that breaks a law, interpreted or compiled.

    Args:
        cases: one case, several, or a strategy. A strategy draws the same cases in every run.
        examples: how many cases a strategy draws.
        slack: multiplies the rounding error that is allowed, for ill-conditioned cases.
    """
    engines = [Engine(jit, device) for device in (None, *device_options[1:]) for jit in _MODES]

    def check_one(case: AnyCase) -> None:
        if not isinstance(case, Case | CellCase):
            raise Error(f"expected a Case or a CellCase, got {type(case).__name__}")
        _check_laws(Experiment(case._subject(), engines, slack))

    if examples < 1 or not slack > 0:
        raise Error(f"expected positive examples and slack, got {examples} and {slack}")
    if isinstance(cases, SearchStrategy):
        seeded = settings(
            max_examples=examples,
            derandomize=True,
            deadline=None,
            phases=[Phase.generate, Phase.shrink],
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
        )
        seeded(given(cases)(check_one))()
        return
    listed = list(cases) if isinstance(cases, Iterable) else [cases]
    if not listed:
        raise Error("expected one or more cases, got none")
    for case in listed:
        check_one(case)


def _check_laws(experiment: Experiment) -> None:
    experiment.forward(experiment.float_types[0])  # a case that does not run is an error
    broken = {}
    for number in _FOR_EFFECTFUL if experiment.effectful else _LAWS:
        try:
            _LAWS[number][1](experiment)
        except (AssertionError, Error) as failure:
            broken[number] = str(failure)
    if broken:
        raise Violation(experiment.subject.title, broken)
