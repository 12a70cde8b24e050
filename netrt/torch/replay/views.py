"""Ways to see a tensor's elements. Every view operation of ATen's is one of these five."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from torch import Tensor

Shape: TypeAlias = tuple[int, ...]


class View(NamedTuple):
    kind: Literal["narrow", "reshape", "permute", "expand", "detach"]
    shape: Shape  # of its result
    axis: int = 0  # these three are a narrow's
    start: int = 0
    step: int = 1
    order: Shape = ()  # a permute's


Views: TypeAlias = tuple[View, ...]


def then(views: Views, shape: Shape, view: View) -> Views:
    """One more view, where `shape` is that before all. Two of a kind become one if they can."""
    if views and (last := views[-1]).kind == view.kind and last.axis == view.axis:
        views = views[:-1]
        if view.kind == "narrow":
            view = narrow(
                view.shape,
                view.axis,
                last.start + view.start * last.step,
                None,
                last.step * view.step,
            )
        elif view.kind == "permute":
            view = view._replace(order=tuple(last.order[axis] for axis in view.order))
    if view.shape == (views[-1].shape if views else shape):
        moves = view.step < 0 or view.order != tuple(sorted(view.order))
        if not moves and view.kind != "detach":
            return views
    return (*views, view)


def narrow(shape: Shape, axis: int, start: int, count: int | None, step: int = 1) -> View:
    count = shape[axis] if count is None else count
    shape = (*shape[:axis], count, *shape[axis + 1 :])
    return View("narrow", shape, axis, start if count else 0, step if count > 1 else 1)


def permute(shape: Shape, order: Sequence[int]) -> View:
    return View("permute", tuple([shape[axis] for axis in order]), order=tuple(order))


def move_axis(shape: Shape, source: int, target: int) -> View:
    order = [axis for axis in range(len(shape)) if axis != source]
    order.insert(target, source)
    return permute(shape, order)


def for_each_row(view: View, rows: int) -> View:
    """The same view of a stack of such tensors."""
    order = (0, *(axis + 1 for axis in view.order)) if view.kind == "permute" else ()
    axis = view.axis + (view.kind == "narrow")
    return view._replace(shape=(rows, *view.shape), axis=axis, order=order)


def applied(view: View, x: Tensor) -> Tensor:
    match view.kind:
        case "narrow":
            last = view.start + (view.shape[view.axis] - 1) * view.step
            part = slice(min(view.start, last), max(view.start, last) + 1, abs(view.step))
            x = x[(*[slice(None)] * view.axis, part if view.shape[view.axis] else slice(0))]
            return x.flip(view.axis) if view.step < 0 else x
        case "reshape":
            return x.reshape(view.shape)
        case "permute":
            return x.permute(view.order)
        case "expand":
            return x.expand(view.shape)
    return x.detach()


# From an operand's shape, a result's, and the operation's other arguments.


def _select(shape: Shape, result: Shape, dim: int, index: int) -> Views:
    return narrow(shape, dim % len(shape), index % shape[dim], 1), View("reshape", result)


def _slice(
    shape: Shape, result: Shape, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Views:
    first = slice(start, end).indices(shape[dim])[0]
    return (narrow(shape, dim % len(shape), first, result[dim], step),)


def _transpose(shape: Shape, result: Shape, first: int = 0, second: int = -1) -> Views:
    if order := [*range(len(shape))]:
        order[first], order[second] = order[second], order[first]
    return (permute(shape, order),)


def _expand(shape: Shape, result: Shape, *_: Any, **__: Any) -> Views:
    return View("reshape", (1,) * (len(result) - len(shape)) + shape), View("expand", result)


_RESHAPES = ("view", "_unsafe_view", "_reshape_alias", "alias", "squeeze", "unsqueeze")
VIEWS: dict[str, Callable[..., Views]] = {
    **dict.fromkeys(_RESHAPES, lambda shape, result, *_: (View("reshape", result),)),
    "select": _select,
    "slice": _slice,
    "t": _transpose,
    "transpose": _transpose,
    "permute": lambda shape, _, order: (permute(shape, [axis % len(shape) for axis in order]),),
    "expand": _expand,
    "detach": lambda shape, _: (View("detach", shape),),
}
SPLITS = ("split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes", "unbind")


def pieces(shape: Shape, results: Sequence[Shape], dim: int) -> list[Views]:
    """Of one of the `SPLITS`."""
    found: list[Views] = []
    start, axis = 0, dim % len(shape)
    for result in results:
        count = result[axis] if len(result) == len(shape) else 1
        found.append((narrow(shape, axis, start, count), View("reshape", result)))
        start += count
    return found
