"""A profile's ops: as a table, and on a roofline."""

from __future__ import annotations

import os
from pathlib import Path

from rooflens.analysis import units
from rooflens.model.operations import Operation, SourceLine
from rooflens.model.profile_responses import ProfileResponse
from rooflens.present import operations, text
from rooflens.present.page import chart as charts
from rooflens.present.page import roofs
from rooflens.present.page.chart import Size, key, line, mark, pinned
from rooflens.present.page.markup import Child, Markup, notes, tag
from rooflens.present.page.tables import MOST_ROWS, Cell, headings, number, share, table, whole, words

MOST_DOTS = 30
HIGHLIGHTED = 8
_LAST_NUMBER = 99  # that fits in a dot
_COLUMNS = headings("Op", ("Lost", "Of roof", "Total"), ("", "Calls", "Arguments", "Source"))


def op_table(found: ProfileResponse, name: str, can_extract: bool) -> Child:
    rows = [_row(at, each, can_extract) if at <= MOST_ROWS else [] for at, each in enumerate(found.operations, 1)]
    keys = [f"{name}-{at}." for at in range(1, len(rows) + 1)]
    shown = tag("div", table(f"{name}-operations", _COLUMNS, rows, keys, folds=True), class_="operations")
    return (notes([operations.coverage(found)]), shown) if rows else None


def _row(at: int, operation: Operation, can_extract: bool) -> list[Cell]:
    standing = share(operation.pct_roofline, operation.roof.bound if operation.roof else None)
    arguments = f"{operations.dtypes(operation)} {operations.shapes(operation)}".strip()
    standing.title = operation.note or standing.title
    about = "\n".join([operation.name, *(text.one_line(kernel, 160) for kernel in operation.kernels)])
    button = Cell(None, None)
    if can_extract and operation.name.startswith("aten::") and operation.shapes is not None:
        label = "Write a benchmark with this op's shapes, and torch as the reference"
        button = Cell(tag("button", "Benchmark", data_extract=at, title=label, class_="action", hidden=True), "")
    name = tag("span", str(at), class_=f"count {_colour(at)}"), tag("div", operations.op_name(operation, 60))
    return [
        Cell(tag("div", name, class_="named"), operation.name[:200], about),
        number(operation.lost_ns, units.nanoseconds),
        standing,
        number(operation.total_ns, units.nanoseconds),
        button,
        whole(operation.calls),
        words(text.one_line(arguments, 40), arguments),
        _sources(operation.locations),
    ]


def _colour(at: int) -> str:
    return "c1" if at <= HIGHLIGHTED else "c0"


def _sources(lines: list[SourceLine]) -> Cell:
    if not lines:
        return words(None)
    first, *others = map(_link, lines)
    more = tag("details", tag("summary", f"+{len(others)}"), [tag("div", each) for each in others]) if others else None
    return Cell([first, more], f"{lines[0].path}:{lines[0].line}")


def _link(source: SourceLine) -> Markup:
    shown = f"{text.one_line(source.path.rpartition('/')[2], 20)}:{source.line}"
    about = f"{source.function}, in {source.path}"
    if not (os.path.isabs(source.path) and os.path.isfile(source.path)):
        return tag("span", shown, title=about, class_="dim")
    uri = Path(source.path).as_uri()
    return tag("a", shown, href=uri, data_uri=uri, data_line=max(source.line - 1, 0), title=about, class_="source")


def op_roofline(found: ProfileResponse, name: str) -> Child:
    placed = [(at, each) for at, each in enumerate(found.operations, 1) if each.roof]
    dots = [(at, each) for at, each in placed if each.flops and each.bytes and at <= _LAST_NUMBER][:MOST_DOTS]
    if not dots:
        return None
    left_out = f"At most {MOST_DOTS} ops are drawn, and none that only moves data."
    remarks = [left_out] if len(dots) < len(placed) else []
    return [_figure(f"Roofline of {found.hardware}", dots, name, size) for size in roofs.SIZES], notes(remarks)


def _figure(caption: str, dots: list[tuple[int, Operation]], name: str, size: Size) -> Markup:
    limits = roofs.limits(each.roof for _, each in dots if each.roof)
    points = [_point(each) for _, each in dots]
    rates = [rate for _, *own in points for rate in own]
    chart, unit = roofs.chart_for([intensity for intensity, *_ in points], rates, limits, size)
    spots = [chart.at(intensity, rate) for intensity, rate, _ in points]
    offsets = chart.layout.call_out(spots, charts.DISC_SIZE)
    lines, roof_names, roof_keys = roofs.draw(chart, limits, unit)
    behind: list[Child] = []
    links = []
    for (at, each), spot, offset, (intensity, _, roof) in zip(dots, spots, offsets, points):
        row, hue, top = f"{name}-{at}.", _colour(at), (0, chart.at(intensity, roof)[1] - spot[1])
        stem = tag("g", line([(0, 0), top], "stem"), mark("tick", offset=top), class_=f"context {hue}", data_key=row)
        behind += [pinned(spot, stem), charts.leader(spot, offset, hue, row)]
        standing = f"{units.percent(each.pct_roofline or 0)} of its roof"
        title = tag("title", f"#{at} {operations.op_name(each, 60)} {operations.shapes(each)}\n{standing}")
        drawn = title, charts.numbered(at, offset)
        links.append(pinned(spot, tag("a", drawn, href=f"#{name}-operations", class_=f"point op {hue}", data_key=row)))
    legend = [key("loses most time", "c1", "dot"), key("other ops", "c0", "dot"), charts.moved_key(offsets), roof_keys]
    return chart.figure(caption, lines, [behind, roof_names, links], legend, "roofline crowded")


def _point(operation: Operation) -> tuple[float, float, float]:
    """Its intensity, its rate and its roof's, in TFLOP/s."""
    assert operation.flops and operation.bytes and operation.pct_roofline
    rate = operation.flops * operation.calls / operation.total_ns / 1e3
    return operation.flops / operation.bytes, rate, 100 * rate / operation.pct_roofline
