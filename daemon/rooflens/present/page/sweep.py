"""A sweep's curves: time and share of the roofline, against the parameter that has most values."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rooflens.model.results import Result
from rooflens.present import text
from rooflens.present.headline import headline
from rooflens.present.page import scales
from rooflens.present.page.chart import Chart, colour, key, line, mark
from rooflens.present.page.markup import Child, Markup, notes
from rooflens.present.page.subjects import PageSubject, baseline_us, beside_text

_Value = Callable[[Result], float | None]
_Curves = dict[str, list[tuple[float, Result]]]


def sweep_charts(subject: PageSubject) -> Child:
    results = subject.measured.results
    timed = [result for result in results if result.status == "ok" and result.median_us]
    values = {name: list(dict.fromkeys(r.params.get(name) for r in results)) for name in results[0].params}
    varied = [name for name in values if len(values[name]) > 1]
    if len(timed) < 2 or not varied:
        return None
    along = max(varied, key=lambda name: (_are_sizes(values[name]), len(values[name])))
    x, positions = _axis(along, values[along])
    curves: _Curves = {}
    for result in results:
        others = text.assignments({name: result.params.get(name) for name in varied if name != along})
        name = " ".join(filter(None, [result.name * (len({r.name for r in results}) > 1), others]))
        curves.setdefault(name, []).append((positions[result.params.get(along)], result))
    times: dict[str, _Value] = {
        "kernel": lambda r: r.median_us,
        "reference": lambda r: r.ref_median_us,
        "baseline": baseline_us,
    }
    y = scales.logarithmic(
        "Median time (log)", [us for r in timed for of in times.values() if (us := of(r))], scales.time
    )
    charts = [_figure(subject, "Time over the sweep", Chart(x, y), curves, times)]
    if shares := [result.pct_roofline for result in timed if result.pct_roofline]:
        y = scales.linear("Of roofline (%)", 0, 1.08 * max(100, *shares))
        charts.append(
            _figure(subject, "Share of the roofline", Chart(x, y), curves, {"kernel": lambda r: r.pct_roofline})
        )
    return charts, notes([f"Points with no valid time are gaps: {len(results) - len(timed)}."] * (timed != results))


def _are_sizes(values: Sequence[object]) -> bool:
    return all(
        isinstance(value, (int, float)) and not isinstance(value, bool) and 0 < value < 1e300 for value in values
    )


def _axis(name: str, values: Sequence[object]) -> tuple[scales.Scale, dict[object, float]]:
    if not _are_sizes(values):
        names = [text.one_line(str(value).removeprefix("torch."), 14) for value in values]
        return scales.ordinal(name, names), {value: index for index, value in enumerate(values)}
    positions = {value: float(str(value)) for value in values}
    scale = scales.logarithmic(f"{name} (log)", list(positions.values()), room=1.2)
    scale.ticks = {size: _size(size) for size in positions.values()}
    return scale, positions


def _size(value: float) -> str:
    """Formats a size as --sweep spells it."""
    for power, suffix in ((30, "G"), (20, "M"), (10, "K")):
        if value % (1 << power) == 0:
            return f"{value / (1 << power):.0f}{suffix}"
    return scales.plain(value)


def _figure(subject: PageSubject, caption: str, chart: Chart, curves: _Curves, sides: dict[str, _Value]) -> Markup:
    marks: list[Child] = []
    legend, drawn = [], set()
    for index, (name, points) in enumerate(curves.items()):
        hue = colour(index) if len(curves) > 1 else subject.colour
        legend.append(key(text.one_line(name, 60) or "kernel", f"curve {hue}"))
        for side, value_of in reversed(sides.items()):
            stretches: list[list[tuple[float, float]]] = [[]]
            for position, result in sorted(points, key=lambda point: point[0]):
                if result.status != "ok" or not (value := value_of(result)):
                    stretches.append([])
                    continue
                stretches[-1].append(at := chart.at(position, value))
                drawn.add(side)
                if side == "kernel":
                    title = subject.describe(result, headline([result]))
                    shown = mark("triangle", at, "slower", title) if result.is_slower else mark("dot", at, hue, title)
                    drawn.update(["slower"] * result.is_slower)
                else:
                    title = subject.describe(result, beside_text(result, side, value))
                    shown = mark("diamond" if side == "reference" else "square", at, hue, title)
                marks.append(subject.to_source(shown))
            marks[:0] = [line(each, f"curve {side} {hue}") for each in stretches if len(each) > 1 and chart.x.is_log]
    beside = {"reference": key("reference", "", "diamond"), "baseline": key("baseline", "", "square")}
    legend += [
        each for name, each in {**beside, "slower": key("slower", "slower", "triangle")}.items() if name in drawn
    ]
    return chart.figure(caption, marks, legend)
