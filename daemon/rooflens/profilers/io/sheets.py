"""Finds the tables in a CSV file, among whatever else the profiler, the program or a spreadsheet put there."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from rooflens.profilers.io.detection import READABLE
from rooflens.profilers.io.files import OtherKind, opened
from rooflens.profilers.io.sheet import LONGEST_LINE_MB, Lines, Sheet, heading
from rooflens.profilers.table import KernelTable

MOST_LINES_ABOVE = 500_000
MOST_MB_ABOVE = 64
MOST_CELLS_TRIED = 500_000
MOST_TABLES = 100
_DELIMITERS = ",;\t|"
_LIKE_A_HEADER = re.compile(r"^\W{0,9}id\W|name|operation|range|direction|instances|duration|timestamp", re.IGNORECASE)
_FOR_THE_EYE = re.compile(r"Metric Name +Metric Unit +Metric Value| (?:Total Time|Duration) \(\w+\)  +[A-Z]")
_TOOL_ERROR = re.compile(r"==ERROR==|==WARNING== No kernels|SKIPPED: ")


class Layout(NamedTuple):
    columns: str  # the required columns, as `heading` spells them, with | between alternatives
    read: Callable[[Sheet], KernelTable]
    accepts: Callable[[list[str]], bool] = bool  # given the header


def read_sheets(path: Path, layouts: Sequence[Layout]) -> list[KernelTable]:
    """Reads every table in the file: `nsys stats` prints several reports one after another."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE_MB << 20))
    tables: list[KernelTable] = []
    with opened(path) as text:
        search = _Search(Lines(path, text), layouts)
        while found := search.next_sheet():
            layout, sheet = found
            if len(tables) == MOST_TABLES:
                raise sheet.fault(f"the file holds over {MOST_TABLES} tables, which is the limit")
            tables.append(table := layout.read(sheet))
            table.notes += sheet.notes
    if not tables:
        raise OtherKind(f"{path} {search.cause()}")
    return tables


class _Search:
    def __init__(self, lines: Lines, layouts: Sequence[Layout]) -> None:
        self._lines = lines
        self._layouts = [(layout, [set(each.split("|")) for each in layout.columns.split()]) for layout in layouts]
        self._tool_error = self._limit = self._lacking = ""
        self._is_for_the_eye = False

    def next_sheet(self) -> tuple[Layout, Sheet] | None:
        size = tries = 0
        for count, line in enumerate(self._lines):
            size += len(line)
            if count > MOST_LINES_ABOVE or size > MOST_MB_ABOVE << 20 or tries > MOST_CELLS_TRIED:
                self._limit = f" in its first {self._lines.number:,} lines"
                break
            if _TOOL_ERROR.match(line):
                self._tool_error = self._tool_error or line.strip()[:300]
            elif len(line) < 1 << 20 and _LIKE_A_HEADER.search(line):
                self._is_for_the_eye |= bool(_FOR_THE_EYE.search(line, 0, 200))
                for delimiter in _DELIMITERS:
                    tries += (cells := line.count(delimiter))
                    if cells and (found := self._as_header(line, delimiter)):
                        return found
        return None

    def cause(self) -> str:
        if self._is_for_the_eye:
            return "is laid out for a terminal. Give the report itself, or use `ncu --csv` or `nsys stats -f csv`."
        if self._tool_error:
            return f"holds no table, only the profiler's message: {self._tool_error} Put that right and profile again."
        if not self._lines.number:
            return "is empty. Check that the profiler recorded a kernel, and profile again."
        if self._lacking:
            return (
                f"has a table with no column like {self._lacking!r}, so it is another kind of report "
                f"or has lost a column. {READABLE}"
            )
        return f"is in an unknown format: it has no header of a GPU report{self._limit}. {READABLE}"

    def _as_header(self, line: str, delimiter: str) -> tuple[Layout, Sheet] | None:
        try:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            return None
        names = {heading(cell)[0] for cell in cells}
        for layout, wanted in self._layouts:
            lacking = [each for each in wanted if each.isdisjoint(names)]
            if not lacking and layout.accepts(cells):
                return layout, Sheet(self._lines, delimiter, cells)
            if len(lacking) == 1 and len(wanted) > 2:
                self._lacking = self._lacking or min(lacking[0])
        return None
