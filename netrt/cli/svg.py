"""Drawing a diagram. The font is monospaced, so that the width of a text is known."""

import itertools
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from netrt.cli.diagram import Box, Diagram, Kind
from netrt.cli.layout import Point, lay_out
from netrt.cli.text import columns_of, printable

_FONT_SIZE, _COLUMN, _LINE = 11, 6.7, 15
_PADDING, _MARGIN = 8, 16
_LONGEST_NAME = 44
_ARROW_LENGTH = 7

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
    boxes = [_box(box) for box in diagram.boxes]
    layout = lay_out([box[:2] for box in boxes], diagram.arrows)
    inner = _Picture(*layout.size, [])
    for arrow, route in layout.routes.items():
        inner.elements.append(_arrow(route, diagram.arrows[arrow]))
    for box, corner in zip(boxes, layout.corners, strict=True):
        inner.elements.extend(box.at(*corner))
    title = _shortened(diagram.title)
    width = max(inner.width, _COLUMN * columns_of(title)) + 2 * _MARGIN
    top = _PADDING + _LINE + _PADDING
    height = top + inner.height + _MARGIN
    sheet = [_rectangle(width, height, 4, "#fff", border), _text(_MARGIN, 0, title, _FAINT)]
    return _Picture(width, height, sheet + inner.at((width - inner.width) / 2, top))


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


def _arrow(route: Sequence[Point], blobs: Sequence[str]) -> str:
    """The points come in pairs, each an upright stretch, and a curve leads to the next pair."""
    x, y = route[-1]
    points = [(px, min(py, y - _ARROW_LENGTH)) for px, py in route]
    path = "M{:.1f} {:.1f}".format(*points[0])
    for (x0, y0), (x1, y1) in itertools.pairwise(points):
        middle = (y0 + y1) / 2
        curve = f"C{x0:.1f} {middle:.1f} {x1:.1f} {middle:.1f} {x1:.1f} {y1:.1f}"
        path += f"V{y1:.1f}" if abs(x1 - x0) < 0.05 else curve
    return (
        f'<g>{_tooltip(blobs)}<path d="{path}" fill="none" stroke="{_WIRE}" stroke-width="1.2"/>'
        f'<path d="M{x:.1f} {y:.1f}l-3.5 -{_ARROW_LENGTH}h7z" fill="{_WIRE}"/></g>'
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
