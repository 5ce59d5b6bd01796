"""The distribution of a result's samples, beside its reference's."""

from __future__ import annotations

from collections import Counter

from rooflens.analysis import units
from rooflens.model.results import Result
from rooflens.present.page import scales
from rooflens.present.page.chart import Chart, key, line
from rooflens.present.page.markup import Child, tag

BINS = 48
_LEAST_SPAN = 0.02


def distribution(result: Result, hue: str) -> Child:
    """Draws the distribution of samples. None is clipped: the axis extends to the slowest."""
    given = (
        ("kernel", hue, result.samples_us, result.median_us),
        ("reference", "muted", result.ref_samples_us, result.ref_median_us),
    )
    sides = [(name, kind, times, median) for name, kind, times, median in given if times and median and min(times) > 0]
    if not sides:
        return None
    x = scales.of_times("Time of a call", [time for _, _, times, _ in sides for time in times], _LEAST_SPAN)
    counts = [Counter(int(BINS * x.fraction(time)) for time in times) for _, _, times, _ in sides]
    chart = Chart(x, scales.linear("Samples", 0, 1.1 * max(max(each.values()) for each in counts), least_step=1))
    marks: list[Child] = []
    legend = []
    for (name, kind, times, median), bins in zip(sides, counts):
        for index, count in sorted(bins.items()):
            low, high = x.value(index / BINS), x.value((index + 1) / BINS)
            (left, top), (right, _) = chart.at(low, count), chart.at(high, 0)
            title = tag("title", f"{name}: {count:,} from {units.duration(low)} to {units.duration(high)}")
            height = max(chart.bottom - top, 1.5)  # or one outlier among thousands would not show
            marks.append(
                tag(
                    "rect",
                    title,
                    x=left,
                    y=chart.bottom - height,
                    width=right - left - 0.25,
                    height=height,
                    class_=f"bin {kind}",
                )
            )
        marks.append(line([chart.at(median, 0), chart.at(median, chart.y.high)], f"median {kind}"))
        legend.append(key(f"{name}: median {units.duration(median)} (n = {len(times):,})", f"curve {kind}"))
    return chart.figure("Distribution", marks, None, legend)
