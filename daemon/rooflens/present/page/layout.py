"""Finds room for a chart's dots and labels.

A chart stretches sideways with its pane while its text and marks keep their size. So a place across is a percentage of
the width, with an offset in pixels, and two boxes count as apart only if they are apart at every width.
"""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

Spot = tuple[float, float]  # percent across, and pixels down
Offset = tuple[float, float]  # in pixels

_CHARACTER_WIDTH = 6.6  # generous for the 11 px of page.css, whatever the font
_MOST_STEPS = 24
_PIN_SIZE = 6


class Box(NamedTuple):
    top: float
    bottom: float
    least_left: float  # at the least width
    least_right: float
    most_left: float  # at the greatest width
    most_right: float


def width_of(label: str) -> float:
    return _CHARACTER_WIDTH * sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in label)


class PlotLayout:
    """What is taken on a plot that is between `least` and `most` pixels wide."""

    def __init__(self, least: float, most: float, height: float) -> None:
        self._least, self._most, self._height = least, most, height
        self._taken: list[Box] = []

    def box(self, at: Spot, offset: Offset, width: float, height: float) -> Box:
        """The box whose centre is `offset` from the spot."""
        least, most = (at[0] * each / 100 + offset[0] for each in (self._least, self._most))
        y, half = at[1] + offset[1], width / 2
        return Box(y - height / 2, y + height / 2, least - half, least + half, most - half, most + half)

    def reserve(self, at: Spot, size: float) -> None:
        self._taken.append(self.box(at, (0, 0), size, size))

    def reserve_line(self, start: Spot, end: Spot) -> None:
        steps = int(abs(end[1] - start[1]) / 3) + 1
        spots = [tuple(a + (b - a) * step / steps for a, b in zip(start, end)) for step in range(steps + 1)]
        for (x0, y0), (x1, y1) in pairwise(spots):
            across = (x * width / 100 for width in (self._least, self._most) for x in (x0, x1))
            self._taken.append(Box(min(y0, y1), max(y0, y1), *across))

    def claim(self, box: Box) -> bool:
        """Takes the box if it is free and within the plot."""
        if is_free := self._holds(box) and not _touches(box, self._taken):
            self._taken.append(box)
        return is_free

    def spread(self, spots: Sequence[Spot], size: float) -> list[Offset]:
        """Gives each dot the nearest room of its own. Earlier dots have the first choice."""
        dots: list[Box] = []
        in_place = [self._settle(dots, at, size, [(0, 0)]) for at in spots]
        offsets = [found or self._settle(dots, at, size, _moves(size)) or (0, 0) for at, found in zip(spots, in_place)]
        self._taken += dots
        return offsets

    def call_out(self, spots: Sequence[Spot], size: float) -> list[Offset]:
        """As `spread`, for dots so large that they would hide where others belong. Every true place stays uncovered."""
        pins = [self.box(at, (0, 0), _PIN_SIZE, _PIN_SIZE) for at in spots]
        dots: list[Box] = []
        in_place = [
            None
            if _touches(self.box(at, (0, 0), size, size), pins[:n] + pins[n + 1 :])
            else self._settle(dots, at, size, [(0, 0)])
            for n, at in enumerate(spots)
        ]
        dots += pins
        offsets = [found or self._settle(dots, at, size, _moves(size)) or (0, 0) for at, found in zip(spots, in_place)]
        self._taken += dots
        return offsets

    def _settle(self, dots: list[Box], at: Spot, size: float, choices: Iterable[Offset]) -> Offset | None:
        """Adds a dot to `dots` at the first choice that is clear of them."""
        for offset in choices:
            box = self.box(at, offset, size, size)
            if (offset == (0, 0) or self._holds(box)) and not _touches(box, dots):
                dots.append(box)
                return offset
        return None

    def _holds(self, box: Box) -> bool:
        return box.least_left >= 0 and box.least_right <= self._least and box.top >= 0 and box.bottom <= self._height


def _touches(box: Box, others: Sequence[Box]) -> bool:
    top, bottom, least_left, least_right, most_left, most_right = box
    return any(
        top < other.bottom
        and other.top < bottom
        and not (least_right <= other.least_left and most_right <= other.most_left)
        and not (other.least_right <= least_left and other.most_right <= most_left)
        for other in reversed(others)
    )


@cache
def _moves(size: float) -> list[Offset]:
    """Sideways comes first, which keeps a dot's height true. Right and down keep it under a sloping roof."""
    steps = [(size + 0.1) * step / 2 for step in range(-_MOST_STEPS, _MOST_STEPS + 1)]
    moves = [(x, y) for x in steps for y in steps]
    return sorted(moves, key=lambda to: math.hypot(max(to[0], -3 * to[0]), max(1.8 * to[1], -3 * to[1])))
