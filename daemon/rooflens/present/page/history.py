"""A point's medians over its runs, with regressions marked."""

from __future__ import annotations

from collections.abc import Sequence

from rooflens.analysis import units
from rooflens.analysis.comparison import setup
from rooflens.model.results import Result
from rooflens.present import comparison
from rooflens.present.page import scales
from rooflens.present.page.chart import Chart, Shape, key, line, mark, pinned
from rooflens.present.page.markup import Child, notes, tag
from rooflens.present.page.subjects import PageSubject, in_brief

_LEAST_SPAN = 0.25
_KEYS: dict[str, tuple[str, Shape]] = {
    "failed": ("wrong or failed", "cross"),
    "slower": ("slower than its baseline", "triangle"),
    "hollow": ("unstable", "dot"),
}


def history_chart(subject: PageSubject, latest: Result, past: Sequence[Result] | None) -> Child:
    """Draws the history. It joins only runs with the same hardware, cache mode and inputs as the last timed one.

    With no `past`, which a page reads only for some points, it draws the medians that the latest run holds.
    """
    if past is None:
        return _trend(subject, latest.trend_us)
    wanted = next(filter(None, map(setup, reversed(past))), None)
    shown = [run for run in past if run.status != "ok" or (wanted and setup(run) == wanted)]
    medians = {at: run.median_us for at, run in enumerate(shown) if run.status == "ok" and run.median_us}
    if not medians:
        return None
    others = f"Left out, as not timed on this hardware with these inputs: {units.count(len(past) - len(shown), 'run')}."
    left_out = notes([others] if len(shown) < len(past) else [])
    if len(shown) < 2:
        return tag("div", notes(["The history begins with the second timed run."]), left_out, class_="whole")
    days = " to ".join(dict.fromkeys(comparison.when(run.measured_at)[:10] for run in (shown[0], shown[-1])))
    x = scales.ordinal(f"Run, {days}", [f"#{run.run}" for run in shown])
    chart = Chart(x, scales.of_times("Median time", list(medians.values()), _LEAST_SPAN))
    rings, points, legend = [], [], {}
    for at, run in enumerate(shown):
        spot = chart.at(at, medians[at]) if at in medians else (100 * x.fraction(at), chart.bottom)
        if latest.baseline and latest.baseline.run == run.run:
            rings.append(pinned(spot, mark("ring")))
            legend["baseline"] = key("baseline", "", "ring")
        kind = _kind(run)
        name, shape = _KEYS.get(kind, ("", "dot"))
        if name and name not in legend:
            legend[name] = key(name, kind, shape)
        origin = f"Run {run.run}", comparison.when(run.measured_at), comparison.commit(run.commit, run.modified)
        title = tag("title", f"{', '.join(filter(None, origin))}\n{in_brief(run)}")
        link = subject.to_source(title, mark(shape, kind), kind=f"point {subject.colour}", key=f"run-{run.run}.")
        points.append(pinned(spot, link))
    curve = line((chart.at(*each) for each in medians.items()), f"curve {subject.colour}")
    return tag("div", chart.figure("History", curve, [rings, points], list(legend.values())), left_out)


def _kind(run: Result) -> str:
    if run.status != "ok":
        return "failed"
    if run.is_slower:
        return "slower"
    return "hollow" if run.conditions and not run.conditions.stable else ""


def _trend(subject: PageSubject, medians: Sequence[float]) -> Child:
    if len(medians) < 2:
        return None
    x = scales.Scale(f"The last {len(medians)} timed runs", 0, len(medians) - 1, {})
    chart = Chart(x, scales.of_times("Median time", medians, _LEAST_SPAN))
    return chart.figure(
        "History", line((chart.at(*each) for each in enumerate(medians)), f"curve {subject.colour}"), None
    )
