"""Tables that sort by the value behind each cell."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rooflens.analysis import units
from rooflens.present import text
from rooflens.present.page.markup import Child, Markup, notes, tag

MOST_ROWS = 500


@dataclass
class Cell:
    shown: Child
    order: float | str | None  # None is unknown, which sorts last both ways
    title: str | None = None


def words(shown: str | None, title: str | None = None) -> Cell:
    return Cell(shown, shown, title) if shown else Cell(text.UNKNOWN, None)


def number(value: float | None, show: Callable[[float], str] = units.figure) -> Cell:
    return Cell(text.UNKNOWN, None, "Unknown") if value is None else Cell(show(value), value)


def whole(value: int | None) -> Cell:
    return number(value, "{:,}".format)


def share(pct: float | None, more: str = "") -> Cell:
    if pct is None:
        return number(None)
    bar = tag("svg", tag("rect", width=f"{min(pct, 100):.1f}%", height="100%"), class_="bar", aria_hidden="true")
    return Cell([units.percent(pct), more, bar], pct)


def table(name: str, headings: Sequence[str], rows: Sequence[Sequence[Cell]], keys: Sequence[str] = ()) -> Child:
    """Builds a sortable table, leaving out any column that is wholly unknown.

    `name` preserves the sort order across a refresh, and `keys` link rows to chart marks.
    """
    if not rows:
        return None
    shown = rows[:MOST_ROWS]
    columns = {
        index: "text" if any(isinstance(row[index].order, str) for row in shown) else "number"
        for index in range(len(headings))
        if any(row[index].order is not None for row in shown)
    }
    head = [tag("th", tag("button", headings[index]), class_=kind, scope="col") for index, kind in columns.items()]
    body = [
        tag("tr", (_cell(row[index], kind) for index, kind in columns.items()), data_key=keys[at] if keys else None)
        for at, row in enumerate(shown)
    ]
    more = [f"And {len(rows) - MOST_ROWS:,} more rows, which --json lists."] * (len(rows) > MOST_ROWS)
    return tag("div", tag("table", tag("thead", tag("tr", head)), tag("tbody", body), id=name), class_="scroll"), notes(
        more
    )


def _cell(cell: Cell, kind: str) -> Markup:
    return tag(
        "td", cell.shown, class_=kind, data_order=None if cell.order is None else str(cell.order), title=cell.title
    )
