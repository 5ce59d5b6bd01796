"""An SVG chart: its axes, its lines, its marks and their labels.

It is drawn here, with no chart library, so that the page is one small file that works offline and in a webview.
Only the lines stretch with the pane: see layout.py.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from rooflens.present.page.layout import Offset, PlotLayout, Spot, width_of
from rooflens.present.page.markup import Child, Markup, tag
from rooflens.present.page.scales import Scale

Shape = Literal["dot", "diamond", "square", "triangle", "cross", "ring", "tick", "disc", "pin"]


class Size(NamedTuple):
    """The widths, in pixels, between which page.css shows a figure, and its height."""

    name: str
    least: int
    most: int
    height: int


SMALL = Size("small", 240, 900, 170)
COLOURS = 8
DOT_SIZE = 10
DISC_SIZE = 19
_LINE_HEIGHT = 13
_GUTTERS = (30, 44, 58, 72)  # for the vertical axis's labels; page.css has each
_RIGHT_MARGIN = 8
_PATHS: dict[Shape, str] = {
    "dot": "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0 -8 0",
    "pin": "m-2.2 0a2.2 2.2 0 1 0 4.4 0a2.2 2.2 0 1 0 -4.4 0",
    "ring": "m-7.5 0a7.5 7.5 0 1 0 15 0a7.5 7.5 0 1 0 -15 0",
    "disc": "m-9 0a9 9 0 1 0 18 0a9 9 0 1 0 -18 0",
    "diamond": "m0 -6l6 6l-6 6l-6 -6z",
    "square": "m-4.5 -4.5h9v9h-9z",
    "triangle": "m0 -5.5l5.5 10h-11z",
    "cross": "m-4 -4l8 8m0 -8l-8 8",
    "tick": "m-5 0h10",
}


def colour(index: int) -> str:
    return f"c{index % COLOURS}"


def mark(shape: Shape, kind: str = "", offset: Offset = (0, 0)) -> Markup:
    return tag("path", d=f"M{offset[0]:.1f} {offset[1]:.1f}{_PATHS[shape]}", class_=f"{shape} {kind}")


def numbered(number: int, offset: Offset) -> Child:
    return mark("disc", offset=offset), tag("text", str(number), x=offset[0], y=offset[1] + 4, class_="numeral")


def pinned(at: Spot, *children: Child) -> Markup:
    """Holds marks and text, which are placed in pixels from the spot."""
    return tag("svg", children, x=f"{at[0]:.2f}%", y=at[1])


def leader(at: Spot, offset: Offset, kind: str, name: str) -> Markup | None:
    """Leads from a dot that was moved aside to its true place."""
    if offset == (0, 0):
        return None
    path = tag("path", d=f"M0 0l{offset[0]:.1f} {offset[1]:.1f}", class_="leader")
    return pinned(at, tag("g", path, mark("pin"), class_=f"moved {kind}", data_key=name))


def line(spots: Iterable[Spot], kind: str, element: str = "polyline") -> Markup:
    return tag(element, points=" ".join(f"{x:.2f},{y:.1f}" for x, y in spots), class_=kind)


def key(name: str, kind: str, shape: Shape | None = None) -> Markup:
    """An entry of a legend: a mark, or else a line."""
    sample = mark(shape, kind, (9, 9)) if shape else line([(0, 9), (18, 9)], kind)
    return tag("span", tag("svg", sample, aria_hidden="true"), name, class_="key")


def moved_key(offsets: Iterable[Offset]) -> list[Markup]:
    return [key("true place of a dot moved aside", "", "pin")] if any(each != (0, 0) for each in offsets) else []


class Chart:
    def __init__(self, x: Scale, y: Scale, size: Size = SMALL) -> None:
        self.x, self.y, self._size = x, y, size
        self.top, self.bottom = 24.0, size.height - 36.0
        widest = max(map(width_of, y.ticks.values()), default=0)
        self._gutter = next((each for each in _GUTTERS if widest + 4 <= each), _GUTTERS[-1])
        self._least, most = (width - self._gutter - _RIGHT_MARGIN for width in (size.least, size.most))
        self.layout = PlotLayout(self._least, most, self.bottom)
        self.layout.claim(self.layout.box((0, 6), (self._least / 2, 0), self._least, 12))  # the axis's title

    def at(self, x: float, y: float) -> Spot:
        return 100 * self.x.fraction(x), self._down(y)

    def label_beside(self, at: Spot, offset: Offset, label: str, kind: str) -> Markup | None:
        """Places a dot's label in the nearest free spot, with a leader line if that is far. None if there is none."""
        for drop in (0, 13, -13, 27, -27, 41, -41, 55):
            for side in (1, -1):
                end = offset[0] + side * (9 + abs(drop) / 3), offset[1] + drop
                if written := self._label(at, end, side, label):
                    path = f"M{offset[0]:.1f} {offset[1]:.1f}L{end[0] - 2 * side:.1f} {end[1]:.1f}"
                    return pinned(
                        at, tag("g", tag("path", d=path, class_="leader") if drop else None, written, class_=kind)
                    )
        return None

    def label_line(self, start: Spot, end: Spot, label: str, only_below: bool) -> Markup | None:
        """Places a level label above or below a line that is level or rises to the right. None if there is no room."""
        is_level = start[1] == end[1]
        for side in (1,) if only_below else (-1, 1):
            for part in (1.0,) if is_level else (0.8, 0.7, 0.9, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.03):
                at = start[0] + part * (end[0] - start[0]), start[1] + part * (end[1] - start[1])
                offset, direction = ((-1, 11 * side), -1) if is_level else ((5 * side, 9 * side), side)
                if written := self._label(at, offset, direction, label, "roof-name"):
                    return pinned(at, written)
        return None

    def figure(self, caption: str, lines: Child, marks: Child, legend: Child = None, kind: str = "") -> Markup:
        """`lines` stretch, and `marks` are pinned."""
        across, down, height = self._ticks_across(), self._ticks_down(), self._size.height
        grid = [f"M{x:.2f} {self.top}V{self.bottom}" for x in across] + [f"M0 {y:.1f}H100" for y in down]
        frame = line([(0, self.top), (0, self.bottom), (100, self.bottom)], "frame")
        box = {"viewBox": f"0 0 100 {height}", "preserveAspectRatio": "none"}
        stretched = tag("svg", tag("path", d="".join(grid), class_="grid"), frame, lines, class_="lines", **box)
        axes = tag("g", self._axes(across, down), class_="axis", aria_hidden="true")
        picture = tag("svg", stretched, axes, marks, height=height, role="group", aria_label=caption, class_="chart")
        plot = tag("div", picture, class_=f"gutter-{self._gutter}")
        keys = tag("div", legend, class_="legend") if legend else None
        return tag("figure", tag("figcaption", caption), plot, keys, class_=f"{kind} {self._size.name}".strip())

    def _label(self, at: Spot, end: Offset, side: int, label: str, kind: str | None = None) -> Markup | None:
        """Text that runs from `end` to the right, or for a negative `side` to the left."""
        width = width_of(label)
        if not self.layout.claim(self.layout.box(at, (end[0] + side * width / 2, end[1]), width, _LINE_HEIGHT)):
            return None
        return tag("text", label, x=end[0], y=end[1] + 4, text_anchor="start" if side > 0 else "end", class_=kind)

    def _down(self, y: float) -> float:
        return self.bottom - self.y.fraction(y) * (self.bottom - self.top)

    def _ticks_across(self) -> dict[float, str]:
        kept, free = {}, -float(self._gutter)
        for value, label in sorted(self.x.ticks.items()):
            x, half = self.x.fraction(value) * self._least, width_of(label) / 2
            if x - half >= free and x + half <= self._least + _RIGHT_MARGIN:
                kept[100 * self.x.fraction(value)], free = label, x + half + 4
        return kept

    def _ticks_down(self) -> dict[float, str]:
        kept, free = {}, math.inf
        for value, label in sorted(self.y.ticks.items()):
            if (y := self._down(value)) <= free:
                kept[y], free = label, y - _LINE_HEIGHT - 2
        return kept

    def _axes(self, across: dict[float, str], down: dict[float, str]) -> Iterator[Markup]:
        for x, label in across.items():
            yield tag("text", label, x=f"{x:.2f}%", y=self.bottom + 15, text_anchor="middle")
        for y, label in down.items():
            yield tag("text", label, x=-6, y=y + 4, text_anchor="end")
        yield tag("text", self.x.title, x="50%", y=self._size.height - 5, text_anchor="middle")
        yield tag("text", self.y.title, x=-self._gutter, y=11)


def fit_across(labels: Sequence[str]) -> bool:
    """Whether a small chart has room for these as evenly spaced ticks."""
    return len(labels) * (max(map(width_of, labels)) + 4) <= SMALL.least - _GUTTERS[2] - _RIGHT_MARGIN
