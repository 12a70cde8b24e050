"""Drawing a diagram. The font is monospaced, so that the width of a text is known."""

import itertools
from collections.abc import Mapping, Sequence
from html import escape
from typing import NamedTuple

import pygraphviz

from netrt.cli.diagram import Box, Diagram, Kind
from netrt.cli.text import columns_of, printable

_FONT_SIZE, _COLUMN, _LINE = 11, 6.7, 15
_PADDING, _MARGIN = 8, 16
_LONGEST_NAME = 44
_POINTS_PER_INCH = 72

# Fill and border.
_COLOURS: dict[Kind, tuple[str, str]] = {
    "input": ("#e3f3e4", "#4d9455"),
    "output": ("#fdeed7", "#c4841d"),
    "state": ("#eee6f8", "#8561b8"),
    "operator": ("#f4f5f7", "#8a919c"),
    "weighted": ("#e2eefb", "#4a82bf"),
    "lacking": ("#fde4e2", "#c9372c"),
    "nesting": ("#f6f2fb", "#8561b8"),
}
_INK, _FAINT, _WIRE = "#1c2128", "#5c6570", "#6b7480"

Point = tuple[float, float]


class _Picture(NamedTuple):
    width: float
    height: float
    elements: list[str]

    def at(self, x: float, y: float) -> list[str]:
        return [f'<g transform="translate({x:.1f} {y:.1f})">', *self.elements, "</g>"]


def to_svg(diagram: Diagram) -> str:
    width, height, elements = _framed(diagram, border="none")
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}" '
        f'viewBox="0 0 {width:.0f} {height:.0f}" font-size="{_FONT_SIZE}" '
        'font-family="DejaVu Sans Mono, Menlo, Consolas, monospace">',
        _tooltip([diagram.title]),
        *elements,
        "</svg>",
    ]
    return "\n".join(lines) + "\n"


def _framed(diagram: Diagram, border: str) -> _Picture:
    """A net on a white sheet, under its title."""
    inner = _laid_out([*map(_box, diagram.boxes)], diagram.arrows)
    title = _shortened(diagram.title)
    width = max(inner.width, _COLUMN * columns_of(title)) + 2 * _MARGIN
    top = _PADDING + _LINE + _PADDING
    height = top + inner.height + _MARGIN
    sheet = [_rectangle(width, height, 4, "#fff", border), _text(_MARGIN, 0, title, _FAINT)]
    return _Picture(width, height, sheet + inner.at((width - inner.width) / 2, top))


def _laid_out(
    boxes: Sequence[_Picture], arrows: Mapping[tuple[int, int], Sequence[str]]
) -> _Picture:
    """Graphviz gets only sizes, so no name can be taken for its markup."""
    graph = pygraphviz.AGraph(directed=True, nodesep=0.25, ranksep=0.35, nslimit=10, mclimit=0.5)
    graph.node_attr.update(shape="box", fixedsize="true", label="")
    graph.edge_attr.update(arrowsize=0.7)
    for at, box in enumerate(boxes):
        graph.add_node(at, width=box.width / _POINTS_PER_INCH, height=box.height / _POINTS_PER_INCH)
    graph.add_edges_from(arrows)
    graph.layout("dot")
    *_, width, height = map(float, graph.graph_attr["bb"].split(","))

    def point(text: str) -> Point:
        *_, x, y = text.split(",")
        return float(x), height - float(y)

    elements = []
    for arrow, blobs in arrows.items():
        tip, *curve = map(point, graph.get_edge(*arrow).attr["pos"].split())
        elements.append(_arrow(curve, tip, blobs))
    for at, box in enumerate(boxes):
        x, y = point(graph.get_node(at).attr["pos"])
        elements += box.at(x - box.width / 2, y - box.height / 2)
    return _Picture(width, height, elements)


def _box(box: Box) -> _Picture:
    """Its type, the weights that it reads, its nested nets, and the blobs that it makes."""
    fill, border = _COLOURS[box.kind]
    rows = [(box.title, "", _INK)] + [(box.note, "", _FAINT)] * bool(box.note)
    rows += [(name, kind, _FAINT) for name, kind in box.reads]
    heading = len(rows)
    rows += [(f"\N{RIGHTWARDS ARROW} {name}", kind, _INK) for name, kind in box.results]
    rows = [(_shortened(name), _shortened(kind), colour) for name, kind, colour in rows]
    nested = [_framed(diagram, border) for diagram in box.nested]
    columns = max(columns_of(f"{name}  {kind}" if kind else name) for name, kind, _ in rows)
    is_blob = box.kind in ("input", "output", "state")
    padding = 1.5 * _PADDING if is_blob else _PADDING
    width = max(_COLUMN * columns, sum(x.width + padding for x in nested) - padding) + 2 * padding
    room = max((picture.height + _PADDING for picture in nested), default=0)
    height = _LINE * len(rows) + room + _PADDING
    elements = [
        _tooltip(box.details or [box.title, box.note]),
        _rectangle(width, height, 12 if is_blob else 4, fill, border),
    ]
    for index, (name, kind, colour) in enumerate(rows):
        y = _LINE * index + room * (index >= heading) - _PADDING / 2
        elements.append(_text(padding, y, name, colour, ' font-weight="bold"' * (index == 0)))
        if kind:
            elements.append(
                _text(padding + _COLUMN * columns, y, kind, _FAINT, ' text-anchor="end"')
            )
    lefts = itertools.accumulate((picture.width + padding for picture in nested), initial=padding)
    for picture, left in zip(nested, lefts, strict=False):
        elements += picture.at(left, _LINE * heading + _PADDING)
    return _Picture(width, height, elements)


def _arrow(curve: Sequence[Point], tip: Point, blobs: Sequence[str]) -> str:
    """`curve` is a cubic spline, which ends at the base of the head."""
    start, *others = (f"{x:.1f} {y:.1f}" for x, y in curve)
    x, y = curve[-1]
    across, down = (tip[1] - y) / 2, (x - tip[0]) / 2
    corners = tip, (x + across, y + down), (x - across, y - down)
    head = "L".join(f"{x:.1f} {y:.1f}" for x, y in corners)
    return (
        f'<g>{_tooltip(blobs)}<path d="M{start}C{" ".join(others)}" fill="none" stroke="{_WIRE}" '
        f'stroke-width="1.2"/><path d="M{head}z" fill="{_WIRE}"/></g>'
    )


def _rectangle(width: float, height: float, radius: int, fill: str, border: str) -> str:
    size = f'width="{width:.1f}" height="{height:.1f}" rx="{radius}"'
    return f'<rect {size} fill="{fill}" stroke="{border}"/>'


def _text(x: float, top: float, text: str, colour: str, style: str = "") -> str:
    y = top + _PADDING + _FONT_SIZE
    return f'<text x="{x:.1f}" y="{y:.1f}" fill="{colour}"{style}>{escape(text)}</text>'


def _tooltip(lines: Sequence[str]) -> str:
    return "<title>{}</title>".format("\n".join(escape(printable(x)) for x in lines if x))


def _shortened(name: str) -> str:
    """Names that differ mostly do so at their ends. The tooltip has the whole."""
    name, head = printable(name), _LONGEST_NAME // 3
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[:head]}\N{HORIZONTAL ELLIPSIS}{name[head + 1 - _LONGEST_NAME :]}"
