"""Lays lenses out in rows that fit the editor's width. An editor draws all the lenses of one line as one row."""

from __future__ import annotations

import collections
from collections.abc import Iterable

from lsprotocol import types

from rooflens.present import text
from rooflens.present.fitting import LENS_COLUMNS

GAP = len(" | ")
SHORTEST_CUT = 50


class LensRows:
    def __init__(self) -> None:
        self.lenses: list[types.CodeLens] = []
        self._used: dict[int, int] = collections.defaultdict(int)

    def room(self, line: int) -> int:
        """For the title of one more lens above that line, which counts from 1."""
        return LENS_COLUMNS - self._used[line]

    def add(self, command: types.Command, lines: Iterable[int]) -> None:
        """Puts it on the first of `lines` that has room, or else cuts it to fit the emptiest.

        A lens that fits nowhere is left out, and is still a code action.
        """
        lines = list(lines)
        line = next((each for each in lines if self.room(each) >= len(command.title)), max(lines, key=self.room))
        if self.room(line) >= min(len(command.title), SHORTEST_CUT):
            title = text.one_line(command.title, self.room(line))
            self._used[line] += len(title) + GAP
            start = types.Position(line - 1, 0)
            shown = types.Command(title, command=command.command, arguments=command.arguments)
            self.lenses.append(types.CodeLens(types.Range(start, start), shown))
