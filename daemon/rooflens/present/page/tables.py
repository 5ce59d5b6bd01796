"""Tables that sort by the value behind each cell, and that stack their columns where a row would not fit."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from rooflens.analysis import units
from rooflens.present import text
from rooflens.present.page.markup import Child, Markup, notes, tag

IN_THE_JSON = "which the command line's JSON has"
MOST_ROWS = 500
FOLDED_ROWS = 12  # page.css has this too


class Column(NamedTuple):
    """In a stacked table `lead` and `main` stay columns, `extra` goes on a line below, and `spare` is left out."""

    heading: str
    role: Literal["lead", "main", "extra", "spare"]


@dataclass
class Cell:
    shown: Child
    order: float | str | None  # None is unknown, which sorts last both ways
    title: str | None = None


def headings(lead: str, main: Sequence[str], extra: Sequence[str] = (), spare: Sequence[str] = ()) -> list[Column]:
    """Three `main` columns fit the narrowest pane. A `spare` one must be shown somewhere else too."""
    return [
        Column(lead, "lead"),
        *(Column(each, "main") for each in main),
        *(Column(each, "extra") for each in extra),
        *(Column(each, "spare") for each in spare),
    ]


def words(shown: str | None, title: str | None = None) -> Cell:
    return Cell(shown, shown, title) if shown else Cell(text.UNKNOWN, None)


def number(value: float | None, show: Callable[[float], str] = units.figure) -> Cell:
    return Cell(text.UNKNOWN, None, "Unknown") if value is None else Cell(show(value), value)


def whole(value: int | None) -> Cell:
    return number(value, "{:,}".format)


def bar(pct: float) -> Markup:
    return tag("svg", tag("rect", width=f"{min(pct, 100):.1f}%", height="100%"), class_="bar", aria_hidden="true")


def share(pct: float | None, bound: str | None = None) -> Cell:
    if pct is None:
        return number(None)
    shown = tag("span", f"{bound} ", class_="bound") if bound else None, units.percent(pct), bar(pct)
    return Cell(shown, pct, bound and f"{bound}-bound")


def table(
    name: str, columns: Sequence[Column], rows: Sequence[Sequence[Cell]], keys: Sequence[str] = (), folds: bool = False
) -> Child:
    """Builds a sortable table, leaving out any column that is wholly unknown.

    `name` preserves the sort order across a refresh, and `keys` link rows to chart marks. A table that `folds` shows
    its first rows until asked for the rest.
    """
    if not rows:
        return None
    shown = rows[:MOST_ROWS]
    kinds = {
        at: f"{'text' if any(isinstance(row[at].order, str) for row in shown) else 'number'} {column.role}"
        for at, column in enumerate(columns)
        if any(row[at].order is not None for row in shown)
    }
    head = [_heading(columns[at], kind) for at, kind in kinds.items()]
    body = [
        tag("tr", (_cell(row[at], columns[at], kind) for at, kind in kinds.items()), data_key=keys[n] if keys else None)
        for n, row in enumerate(shown)
    ]
    is_folded = folds and len(shown) > FOLDED_ROWS
    written = tag(
        "table", tag("thead", tag("tr", head)), tag("tbody", body), id=name, class_="folded" if is_folded else None
    )
    unfold = tag("button", f"Show all {len(shown)} rows", class_="unfold") if is_folded else None
    more = [f"And {len(rows) - MOST_ROWS:,} more rows, {IN_THE_JSON}."] if len(rows) > MOST_ROWS else []
    return tag("div", written, unfold, class_="table"), notes(more)


def _heading(column: Column, kind: str) -> Markup:
    return tag("th", tag("button", column.heading) if column.heading else None, class_=kind, scope="col")


def _cell(cell: Cell, column: Column, kind: str) -> Markup:
    order = None if cell.order is None else str(cell.order)
    label = column.heading if column.role == "extra" else None
    return tag("td", cell.shown, class_=kind, data_order=order, data_label=label or None, title=cell.title)
