"""A sweep's curves: time and share of the roofline, against the parameter that has most values.

A second parameter gives a chart its curves. Each combination of any others gets charts of its own, on the same axes.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

from rooflens.model.results import Result
from rooflens.present import text
from rooflens.present.page import chart as charts
from rooflens.present.page import scales
from rooflens.present.page.chart import COLOURS, Chart, colour, key, line, mark, pinned
from rooflens.present.page.comparisons import SHAPES, beside, beside_texts
from rooflens.present.page.layout import Spot
from rooflens.present.page.markup import Child, Markup, notes, tag
from rooflens.present.page.subjects import PageSubject

MOST_CURVES = 4  # over several parameters; the values of one share a chart while there are colours
MOST_CHARTS = 12  # of each kind

_Curves = dict[str, list[Result]]
_Values = Callable[[Result], dict[str, float]]  # by side: the kernel, its reference or its baseline


@dataclass
class _Axis:
    parameter: str
    scale: scales.Scale
    positions: dict[object, float]
    legend: list[Markup]

    def of(self, result: Result) -> float:
        return self.positions[result.params.get(self.parameter)]


def sweep_charts(subject: PageSubject, detailed: Collection[str]) -> Child:
    """`detailed` has the keys of the points whose details are on the page."""
    results = subject.measured.results
    timed = [result for result in results if result.status == "ok" and result.median_us]
    values = {name: list(dict.fromkeys(r.params.get(name) for r in results)) for name in results[0].params}
    varied = [name for name in values if len(values[name]) > 1]
    if len(timed) < 2 or not varied:
        return None
    along = max(varied, key=lambda name: (_are_sizes(values[name]), len(values[name])))
    axis, groups = _axis(along, values[along]), _groups(results, [name for name in varied if name != along])
    times = scales.logarithmic("Median time (log)", [us for r in timed for us in _times(r).values()], scales.time)
    kinds: list[tuple[str, scales.Scale, _Values]] = [("Time", times, _times)]
    if shares := [result.pct_roofline for result in timed if result.pct_roofline]:
        kinds.append(("Share of the roofline", scales.of_shares(shares), _share))
    figures = [
        _figure(subject, f"{caption}{title and f', {title}'}", Chart(axis.scale, y), axis, curves, of, detailed)
        for title, curves in groups[:MOST_CHARTS]
        for caption, y, of in kinds
    ]
    remarks = [f"Points with no valid time are gaps: {len(results) - len(timed)}."] if len(timed) < len(results) else []
    remarks.append("A dot that would cover another is moved aside, with a line to its true place.")
    if len(groups) > MOST_CHARTS:
        remarks.append(f"Of {len(groups)} groups of curves, {MOST_CHARTS} are drawn.")
    return tag("div", figures, class_="charts"), notes(remarks)


def _times(result: Result) -> dict[str, float]:
    return {**beside(result), "kernel": result.median_us} if result.median_us else {}


def _share(result: Result) -> dict[str, float]:
    return {"kernel": result.pct_roofline} if result.pct_roofline else {}


def _groups(results: Sequence[Result], others: list[str]) -> list[tuple[str, _Curves]]:
    """Each chart's title and curves."""
    has_names = len({result.name for result in results}) > 1
    labels = [
        [*([result.name] if has_names else []), *(text.assignments({name: result.params.get(name)}) for name in others)]
        for result in results
    ]
    is_split = len(set(map(tuple, labels))) > MOST_CURVES
    by_title: dict[str, _Curves] = {}
    for result, parts in zip(results, labels):
        title, curve = (parts[:-1], parts[-1:]) if is_split else ([], parts)
        by_title.setdefault(", ".join(title), {}).setdefault(", ".join(curve), []).append(result)
    return [
        (title, dict(list(curves.items())[start : start + COLOURS]))
        for title, curves in by_title.items()
        for start in range(0, len(curves), COLOURS)
    ]


def _are_sizes(values: Sequence[object]) -> bool:
    return all(
        isinstance(value, (int, float)) and not isinstance(value, bool) and 0 < value < 1e300 for value in values
    )


def _axis(name: str, values: Sequence[object]) -> _Axis:
    title = text.one_line(name, 28)
    if _are_sizes(values):
        positions = {value: float(str(value)) for value in values}
        scale = scales.logarithmic(f"{title} (log)", list(positions.values()), room=1.2)
        scale.ticks = {size: _size(size) for size in positions.values()}
        return _Axis(name, scale, positions, [])
    names, legend = [str(value).removeprefix("torch.") for value in values], []
    if not charts.fit_across(names):  # cut short, they could read alike
        legend = [tag("span", f"#{at} {each}", class_="key") for at, each in enumerate(names, 1)]
        names = [f"#{at}" for at in range(1, len(names) + 1)]
    return _Axis(name, scales.ordinal(title, names), {value: index for index, value in enumerate(values)}, legend)


def _size(value: float) -> str:
    """Formats a size as --sweep spells it."""
    for power, suffix in ((30, "G"), (20, "M"), (10, "K")):
        if value % (1 << power) == 0:
            return f"{value / (1 << power):.0f}{suffix}"
    return scales.plain(value)


def _figure(
    subject: PageSubject,
    caption: str,
    chart: Chart,
    axis: _Axis,
    curves: _Curves,
    of: _Values,
    detailed: Collection[str],
) -> Markup:
    lines, others, legend, sides = [], [], [], set()
    dots: list[tuple[Result, Spot, str]] = []
    for index, (name, results) in enumerate(curves.items()):
        hue = colour(index) if len(curves) > 1 else subject.colour
        legend.append(key(name or "kernel", hue, "dot"))
        points = [(result, of(result) if result.status == "ok" else {}) for result in sorted(results, key=axis.of)]
        for side in (*SHAPES, "kernel"):
            spots = [chart.at(axis.of(result), found[side]) if side in found else None for result, found in points]
            if chart.x.is_log:
                lines += [line([a, b], f"curve {side} {hue}") for a, b in pairwise(spots) if a and b]
            if side == "kernel":
                dots += [(result, at, hue) for (result, _), at in zip(points, spots) if at]
            elif any(spots):
                others += [pinned(at, mark(SHAPES[side], f"faint {hue}")) for at in spots if at]
                sides.add(side)
    offsets = chart.layout.spread([at for _, at, _ in dots], charts.DOT_SIZE)
    leaders = [charts.leader(at, offset, hue, subject.point_key(r)) for (r, at, hue), offset in zip(dots, offsets)]
    links = [
        pinned(at, _link(subject, result, mark("triangle" if result.is_slower else "dot", hue, offset), detailed))
        for (result, at, hue), offset in zip(dots, offsets)
    ]
    legend += [key(side, "", shape) for side, shape in SHAPES.items() if side in sides]
    if any(result.is_slower for result, _, _ in dots):
        legend.append(key("slower than its baseline", "", "triangle"))
    return chart.figure(caption, lines, [others, leaders, links], [legend, axis.legend], "sweep")


def _link(subject: PageSubject, result: Result, drawn: Markup, detailed: Collection[str]) -> Markup:
    name, title = subject.point_key(result), subject.describe(result, *beside_texts(result))
    if name in detailed:
        return tag("a", title, drawn, href=f"#{name}", data_key=name, class_="point")
    return subject.to_source(title, drawn, kind="point", key=name)
