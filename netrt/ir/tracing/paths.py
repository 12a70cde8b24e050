"""Steps that take one of a few courses, as when a dim is `where(condition, 3, 9)`.

The graph has no branches. So such a step is traced once for each answer to the conditions that it
asks about, and the conditions select among the results. What the courses share merges later.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from netrt.devices.arrays import Step
from netrt.ir import build
from netrt.ir.graph import Node
from netrt.ir.tracing.traced import Elements, Traced, Untraceable

if TYPE_CHECKING:
    from netrt.ir.tracing.tracer import Tracer

__all__: list[str] = []

_MOST_CONDITIONS = 4  # on one course


class Course:
    """One run of a step: its first conditions get these answers, and any further ones "true"."""

    def __init__(self, answers: Sequence[bool]) -> None:
        self._answers = answers
        self.asked: dict[Node, tuple[Traced, bool]] = {}

    def holds(self, condition: Traced) -> bool:
        if condition.node not in self.asked:
            index = len(self.asked)
            if index == _MOST_CONDITIONS:
                raise Untraceable(f"a step branches more than {_MOST_CONDITIONS} times")
            answer = self._answers[index] if index < len(self._answers) else True
            self.asked[condition.node] = condition.reshape(()), answer
        return self.asked[condition.node][1]


def chosen_elements(condition: Traced, x: Traced, y: Traced) -> Elements | None:
    """The elements of `where(condition, x, y)`. Asking for them decides the condition."""
    if_true, if_false = x.elements, y.elements
    if if_true is None or if_false is None:
        return None

    def elements() -> Any:
        course = condition.tracer.course
        if course is None or condition.size != 1 or x.shape != y.shape or condition.ndim > x.ndim:
            raise Untraceable("a shape depends on computed values")
        return if_true() if course.holds(condition) else if_false()

    return elements


def in_every_case(tracer: Tracer, step: Callable[[], Step], answers: Sequence[bool] = ()) -> Step:
    """The step's result on whichever course it takes, of those that start with `answers`."""
    outer, first_check = tracer.course, len(tracer.failures)
    course = tracer.course = Course(answers)
    result = step()
    tracer.course = outer
    asked = list(course.asked.values())
    for index in reversed(range(len(answers), len(asked))):
        condition, other_check = asked[index][0], len(tracer.failures)
        other = in_every_case(tracer, step, [*(answer for _, answer in asked[:index]), False])
        for at in range(first_check, len(tracer.failures)):  # a check counts on its own course
            taken = condition if at < other_check else ~condition
            failure = tracer.failures[at]
            tracer.failures[at] = build.elementwise(
                "mul", failure, taken.astype(failure.dtype).node
            )
        result = Step(*(_selected(condition, *pair) for pair in zip(result, other, strict=True)))
    return result


def _selected(condition: Traced, xs: Sequence[Any], ys: Sequence[Any]) -> list[Any]:
    if [(x.shape, x.dtype) for x in xs] != [(y.shape, y.dtype) for y in ys]:
        raise Untraceable("the shapes that a step leaves depend on computed values")
    return [condition.tracer.apply("where", condition, x, y) for x, y in zip(xs, ys, strict=True)]
