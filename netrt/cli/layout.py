"""Placing the boxes of an acyclic graph in layers, top to bottom, after Sugiyama.

Boxes get a layer; an arrow gets a waypoint in each layer that it passes; each layer is ordered for
few crossings; and everything is moved sideways for straight lines.
"""

import bisect
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

Point = tuple[float, float]
Size = tuple[float, float]
Arrow = tuple[int, int]

_BOX_GAP, _LINE_GAP, _LAYER_GAP = 20, 10, 26
_ORDERING_SWEEPS, _PLACING_SWEEPS = 12, 24
_PORT_MARGIN, _PORT_GAP = 14, 12


class Drawing(NamedTuple):
    size: Size
    corners: list[Point]  # each box's top left
    routes: dict[Arrow, list[Point]]


@dataclass(eq=False)
class _Spot:
    """A box, or a waypoint, which has no size."""

    layer: int
    width: float = 0
    height: float = 0
    x: float = 0  # of its middle; while ordering, its place in the layer
    above: list["_Spot"] = field(default_factory=list)
    below: list["_Spot"] = field(default_factory=list)


def lay_out(sizes: Sequence[Size], arrows: Iterable[Arrow]) -> Drawing:
    """Every arrow must lead from a box to a later one."""
    arrows = list(arrows)
    if not sizes:
        return Drawing((0, 0), [], {})
    layers_of = _layers_of(len(sizes), arrows)
    boxes = [_Spot(layer, *size) for layer, size in zip(layers_of, sizes, strict=True)]
    paths = _paths(boxes, arrows)
    layers: list[list[_Spot]] = [[] for _ in range(max(layers_of) + 1)]
    for spot in dict.fromkeys(itertools.chain(*paths.values(), boxes)):
        layers[spot.layer].append(spot)
    _order(layers)
    width = _place(layers)
    bands = _bands(layers)

    def top(spot: _Spot) -> float:
        return (sum(bands[spot.layer]) - spot.height) / 2

    exits = {box: _ports(box, box.below) for box in boxes}
    entries = {box: _ports(box, box.above) for box in boxes}
    routes = {}
    for arrow, (source, *between, target) in paths.items():
        start = exits[source][(*between, target)[0]]
        end = entries[target][(source, *between)[-1]]
        routes[arrow] = [
            *((start, y) for y in (top(source) + source.height, bands[source.layer][1])),
            *((spot.x, y) for spot in between for y in bands[spot.layer]),
            *((end, y) for y in (bands[target.layer][0], top(target))),
        ]
    return Drawing((width, bands[-1][1]), [(x.x - x.width / 2, top(x)) for x in boxes], routes)


def _layers_of(count: int, arrows: Sequence[Arrow]) -> list[int]:
    """As high as possible; then lower, where that makes the arrows no longer in all."""
    sources: list[list[int]] = [[] for _ in range(count)]
    targets: list[list[int]] = [[] for _ in range(count)]
    for source, target in arrows:
        sources[target].append(source)
        targets[source].append(target)
    layers: list[int] = []
    for box in range(count):
        layers.append(max((layers[source] + 1 for source in sources[box]), default=0))
    for box in reversed(range(count)):
        if targets[box] and len(sources[box]) <= len(targets[box]):
            layers[box] = min(layers[target] for target in targets[box]) - 1
    return layers


def _paths(boxes: Sequence[_Spot], arrows: Sequence[Arrow]) -> dict[Arrow, list[_Spot]]:
    """The arrows from one box share their waypoints, and so run as one line until they part."""
    trunks = [[box] for box in boxes]
    paths = {}
    for source, target in arrows:
        trunk, length = trunks[source], boxes[target].layer - boxes[source].layer
        while len(trunk) < length:
            trunk.append(_Spot(trunk[-1].layer + 1))
            _link(*trunk[-2:])
        _link(trunk[length - 1], boxes[target])
        paths[source, target] = [*trunk[:length], boxes[target]]
    return paths


def _link(upper: _Spot, lower: _Spot) -> None:
    upper.below.append(lower)
    lower.above.append(upper)


def _order(layers: list[list[_Spot]]) -> None:
    """Sort each layer by where its neighbours are, downward and upward in turn. Keep the best."""
    for layer in layers:
        _number(layer)
    fewest, best = _crossings(layers), [list(layer) for layer in layers]
    for sweep in range(_ORDERING_SWEEPS):
        if not fewest:
            break
        for layer in reversed(layers) if sweep % 2 else layers:
            pulls = {x: near for x in layer if (near := x.below if sweep % 2 else x.above)}
            # Ties go one way and then the other, or a pair that crosses could never part.
            tied = reversed(pulls) if sweep % 4 > 1 else pulls
            moved = iter(sorted(tied, key=lambda x: sum(y.x for y in pulls[x]) / len(pulls[x])))
            layer[:] = [next(moved) if spot in pulls else spot for spot in layer]
            _number(layer)
        if (count := _crossings(layers)) < fewest:
            fewest, best = count, [list(layer) for layer in layers]
    layers[:] = best


def _number(layer: Sequence[_Spot]) -> None:
    for place, spot in enumerate(layer):
        spot.x = place


def _crossings(layers: Sequence[Sequence[_Spot]]) -> int:
    count = 0
    for layer in layers:
        ends: list[float] = []
        for end in (x for spot in layer for x in sorted(lower.x for lower in spot.below)):
            count += len(ends) - bisect.bisect_right(ends, end)
            bisect.insort(ends, end)
    return count


def _place(layers: Sequence[Sequence[_Spot]]) -> float:
    """Move each spot towards its neighbours, again and again. Returns the width of it all."""
    spots = [spot for layer in layers for spot in layer]
    for spot in spots:
        spot.x = 0
    for sweep in range(_PLACING_SWEEPS):
        for layer in reversed(layers) if sweep % 2 else layers:
            if len(layer) == 1:  # these stay on one axis, or a long net would drift sideways
                continue
            wishes = [_wish(spot, sweep) for spot in layer]
            gaps = [
                (a.width + b.width) / 2 + (_BOX_GAP if a.width or b.width else _LINE_GAP)
                for a, b in itertools.pairwise(layer)
            ]
            for spot, x in zip(layer, _spread(wishes, gaps), strict=True):
                spot.x = x
    left = min(spot.x - spot.width / 2 for spot in spots)
    for spot in spots:
        spot.x -= left
    return max(spot.x + spot.width / 2 for spot in spots)


def _wish(spot: _Spot, sweep: int) -> tuple[float, float]:
    """Where a spot would be, and how much that counts. A long line most wants to be straight."""
    neighbours = (spot.below or spot.above) if sweep % 2 else (spot.above or spot.below)
    alike = [other for other in neighbours if bool(other.width) == bool(spot.width)]
    if not (chosen := alike or neighbours):
        return spot.x, 0.1
    weight = 0.1 if not alike else 1 if spot.width else 4
    return sum(other.x for other in chosen) / len(chosen), weight


def _spread(wishes: Sequence[tuple[float, float]], gaps: Sequence[float]) -> list[float]:
    """Positions in order and at least `gaps` apart, nearest to the weighted wishes.

    Less the gaps, that is an isotonic regression: neighbours that collide move as one block.
    """
    offsets = [0, *itertools.accumulate(gaps)]
    blocks: list[tuple[float, float, int]] = []
    for (wish, weight), offset in zip(wishes, offsets, strict=False):
        x, count = wish - offset, 1
        while blocks and blocks[-1][0] > x:
            other_x, other_weight, other_count = blocks.pop()
            x = (x * weight + other_x * other_weight) / (weight + other_weight)
            weight, count = weight + other_weight, count + other_count
        blocks.append((x, weight, count))
    starts = [x for x, _, count in blocks for _ in range(count)]
    return [x + offset for x, offset in zip(starts, offsets, strict=False)]


def _bands(layers: Sequence[Sequence[_Spot]]) -> list[tuple[float, float]]:
    """Each layer's top and bottom. Lines that go far sideways get more room to turn in."""
    bands, top = [], 0.0
    for layer in layers:
        bottom = top + max((spot.height for spot in layer), default=0)
        bands.append((top, bottom))
        slants = (abs(a.x - b.x) - (a.width + b.width) / 2 for a in layer for b in a.below)
        top = bottom + _LAYER_GAP + min(max([0, *slants]) / 8, 2 * _LAYER_GAP)
    return bands


def _ports(box: _Spot, others: Sequence[_Spot]) -> dict[_Spot, float]:
    """Where the lines to `others` meet an edge of the box: apart, and in their order."""
    others = sorted(others, key=lambda other: other.x)
    reach = max(box.width / 2 - _PORT_MARGIN, 0)
    gap = min(_PORT_GAP, 2 * reach / max(len(others) - 1, 1))
    wishes = [(min(max(_meeting(box, x), box.x - reach), box.x + reach), 1.0) for x in others]
    places = _spread(wishes, [gap] * (len(others) - 1))
    return {
        other: min(max(x, box.x - reach + gap * i), box.x + reach - gap * (len(others) - 1 - i))
        for i, (other, x) in enumerate(zip(others, places, strict=True))
    }


def _meeting(a: _Spot, b: _Spot) -> float:
    """Both ends of a line ask for this, so it is upright if the two overlap at all."""
    return (a.x * b.width + b.x * a.width) / (a.width + b.width)
