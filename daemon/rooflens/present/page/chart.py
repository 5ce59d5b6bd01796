"""An SVG chart: its axes, its marks, and labels that never overlap.

It is drawn here, with no chart library, so that the page is one small file that works offline and in a webview.
"""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from rooflens.present.page.markup import Attribute, Child, Markup, tag
from rooflens.present.page.scales import Scale

Shape = Literal["dot", "diamond", "square", "triangle", "cross", "ring", "tick"]
Spot = tuple[float, float]  # in the picture's units
_Box = tuple[float, float, float, float]

COLOURS = 8
LINE_HEIGHT = 13.0
_CHARACTER_WIDTH = 6.6  # generous for the 11 px of page.css, whatever the font
_PATHS: dict[Shape, str] = {
    "dot": "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0 -8 0",
    "ring": "m-7.5 0a7.5 7.5 0 1 0 15 0a7.5 7.5 0 1 0 -15 0",
    "diamond": "m0 -6l6 6l-6 6l-6 -6z",
    "square": "m-4.5 -4.5h9v9h-9z",
    "triangle": "m0 -6l6 10h-12z",
    "cross": "m-4 -4l8 8m0 -8l-8 8",
    "tick": "m-5 0h10",
}


def colour(index: int) -> str:
    return f"c{index % COLOURS}"


def width_of(label: str) -> float:
    return _CHARACTER_WIDTH * sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in label)


def mark(shape: Shape, at: Spot, kind: str = "", title: str | None = None) -> Markup:
    return tag(
        "path", title and tag("title", title), d=f"M{at[0]:.1f} {at[1]:.1f}{_PATHS[shape]}", class_=f"{shape} {kind}"
    )


def line(spots: Iterable[Spot], kind: str, element: str = "polyline") -> Markup:
    return tag(element, points=" ".join(f"{x:.1f},{y:.1f}" for x, y in spots), class_=kind)


def key(name: str, kind: str, shape: Shape | None = None) -> Markup:
    """An entry of a legend: a mark, or else a line."""
    sample = mark(shape, (9, 9), kind) if shape else line([(0, 9), (18, 9)], kind)
    return tag("span", tag("svg", sample, viewBox="0 0 18 18", aria_hidden="true"), name, class_="key")


class Chart:
    def __init__(self, x: Scale, y: Scale, width: int = 360, height: int = 200) -> None:
        self.x, self.y = x, y
        self.left, self.right = 26 + max(map(width_of, y.ticks.values()), default=0), width - 12.0
        self.top, self.bottom = 10.0, height - 38.0
        self._width, self._height = width, height
        self._taken: list[_Box] = []
        self._faint: list[_Box] = []  # thin lines, which a label crosses only if it must

    def at(self, x: float, y: float) -> Spot:
        return self._across(x), self._down(y)

    def reserve(self, at: Spot, radius: float = 6) -> None:
        self._taken.append((at[0] - radius, at[1] - radius, at[0] + radius, at[1] + radius))

    def label_beside(self, at: Spot, label: str, kind: str) -> Markup | None:
        """Places a label in the nearest free spot, with a leader line if that is far. None if there is no room."""
        width = width_of(label)
        near, far = (0, 14, -14), (28, -28, 42, -42, 56, 70, 84)
        for drop, avoided in [*((drop, self._faint) for drop in near), *((drop, []) for drop in near + far)]:
            for side in (1, -1):
                x, y = at[0] + side * (10 + abs(drop) / 3), at[1] + drop
                if self._claim([(min(x, x + side * width), y - 6.5, max(x, x + side * width), y + 6.5)], avoided):
                    written = tag("text", label, x=x, y=y + 4, text_anchor="start" if side > 0 else "end")
                    return tag("g", line([at, (x - 2 * side, y)], "leader") if drop else None, written, class_=kind)
        return None

    def label_along(self, start: Spot, end: Spot, label: str, kind: str, only_below: bool) -> Markup | None:
        """Places a label above or below a line that runs from left to right. None if there is no room."""
        angle, width = math.atan2(end[1] - start[1], end[0] - start[0]), width_of(label)
        cos, sin, last = math.cos(angle), math.sin(angle), int(math.dist(start, end) - width)
        for offset in (11,) if only_below else (-10, 11):
            for along in range(6, last, 12) if sin else range(last - 4, 0, -12):
                x, y = start[0] + along * cos - offset * sin, start[1] + along * sin + offset * cos
                spots = [(x + step * cos, y + step * sin) for step in range(4, int(width), 6)]
                if self._claim([(a - 6, b - 6, a + 6, b + 6) for a, b in spots]):
                    turned = f"translate({x:.1f} {y:.1f}) rotate({math.degrees(angle):.1f})"
                    return tag("text", label, y=4, transform=turned, class_=kind)
        return None

    def avoid_upright(self, bottom: Spot, top: Spot) -> None:
        self._faint.append((top[0] - 1, top[1], bottom[0] + 1, bottom[1]))

    def reserve_line(self, start: Spot, end: Spot) -> None:
        steps = int(math.dist(start, end) / 6) + 1
        for part in (step / steps for step in range(steps + 1)):
            self.reserve((start[0] + part * (end[0] - start[0]), start[1] + part * (end[1] - start[1])), 0.5)

    def figure(self, caption: str, marks: Child, legend: Sequence[Markup] = (), **attributes: Attribute) -> Markup:
        box = f"0 0 {self._width} {self._height}"
        picture = tag("svg", self._axes(), marks, viewBox=box, role="group", aria_label=caption, class_="chart")
        keys = tag("div", legend, class_="legend") if legend else None
        return tag("figure", tag("figcaption", caption), picture, keys, **attributes)

    def _across(self, x: float) -> float:
        return self.left + self.x.fraction(x) * (self.right - self.left)

    def _down(self, y: float) -> float:
        return self.bottom - self.y.fraction(y) * (self.bottom - self.top)

    def _claim(self, boxes: list[_Box], avoided: Sequence[_Box] = ()) -> bool:
        for left, top, right, bottom in boxes:
            if left < self.left or right > self.right or top < self.top - 6 or bottom > self.bottom:
                return False
            if any(left < b[2] and b[0] < right and top < b[3] and b[1] < bottom for b in (*self._taken, *avoided)):
                return False
        self._taken += boxes
        return True

    def _axes(self) -> Iterator[Markup]:
        free = 0.0
        for value, label in sorted(self.x.ticks.items()):
            x, half = self._across(value), width_of(label) / 2
            if x - half >= free and x + half <= self._width:
                free = x + half + 8
                yield line([(x, self.top), (x, self.bottom)], "grid")
                yield tag("text", label, x=x, y=self.bottom + 15, text_anchor="middle", class_="axis")
        free = math.inf
        for value, label in sorted(self.y.ticks.items()):
            if (y := self._down(value)) <= free:
                free = y - LINE_HEIGHT
                yield line([(self.left, y), (self.right, y)], "grid")
                yield tag("text", label, x=self.left - 6, y=y + 4, text_anchor="end", class_="axis")
        yield line([(self.left, self.top), (self.left, self.bottom), (self.right, self.bottom)], "frame")
        yield tag(
            "text",
            self.x.title,
            x=(self.left + self.right) / 2,
            y=self._height - 5,
            text_anchor="middle",
            class_="axis",
        )
        upright = f"translate(11 {(self.top + self.bottom) / 2:.1f}) rotate(-90)"
        yield tag("text", self.y.title, transform=upright, text_anchor="middle", class_="axis")
