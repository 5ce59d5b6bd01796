"""The log-log roofline: one chart for each device, with each kernel beside its reference and baseline."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from rooflens.analysis import units
from rooflens.model.results import Result
from rooflens.present import columns, text
from rooflens.present.headline import verdict
from rooflens.present.page import chart as charts
from rooflens.present.page import roofs
from rooflens.present.page.chart import Chart, Size, key, line, mark, pinned
from rooflens.present.page.comparisons import SHAPES, beside, beside_texts
from rooflens.present.page.layout import Offset
from rooflens.present.page.markup import Child, Markup, notes, tag
from rooflens.present.page.subjects import PageSubject

MOST_DOTS = 120
MOST_NAMED_ABSENT = 8
_LONGEST_LABEL = 28


@dataclass
class _Dot:
    subject: PageSubject
    result: Result
    intensity: float
    tflops: float

    @cached_property
    def others(self) -> dict[charts.Shape, float]:
        """The rates of its roof, and of its reference and baseline, which are given its work and their own times."""
        result, rates = self.result, {}
        if result.median_us and result.rates_from == "median_us":  # those are medians too
            rates = {SHAPES[side]: self.tflops * result.median_us / time for side, time in beside(result).items()}
        if result.roof and result.pct_roofline and (roof := roofs.attainable(result.roof, self.intensity)):
            rates["tick"] = roof
        return rates

    @cached_property
    def key(self) -> str:
        return self.subject.point_key(self.result)

    @cached_property
    def title(self) -> Markup:
        rate = f"{units.flop_rate(self.tflops)} at {units.figure(self.intensity)} FLOP/byte"
        return self.subject.describe(self.result, rate, *beside_texts(self.result))


def rooflines(subjects: Sequence[PageSubject]) -> Child:
    by_device: dict[tuple[str, str], list[_Dot]] = {}
    absent, left_out = [], 0
    for subject in subjects:
        dots = []
        for result in subject.by_interest:
            if result.status == "ok" and result.device and result.intensity and result.tflops:
                dots.append((result.device, _Dot(subject, result, result.intensity, result.tflops)))
            else:
                absent.append(f"{columns.title(result)} ({_why_absent(result)})")
        room = int(subject.has_section) if subject.number else MOST_DOTS // len(subjects)
        left_out += len(dots[room:])
        for device, dot in dots[:room]:
            caption = f"Roofline of {text.device_name(device)}{text.on(dot.result.target)}"
            by_device.setdefault((caption, device.identity), []).append(dot)
    more = f", and {len(absent) - MOST_NAMED_ABSENT} more" if len(absent) > MOST_NAMED_ABSENT else ""
    remarks = [f"Not on a roofline: {', '.join(absent[:MOST_NAMED_ABSENT])}{more}."] if absent else []
    if left_out:
        remarks.append(
            f"Left out for lack of room: {units.count(left_out, 'point')}, the shorter ones of a sweep first."
        )
    return [_figures(caption, dots) for (caption, _), dots in by_device.items()], notes(remarks)


def _why_absent(result: Result) -> str:
    if result.status != "ok" or result.median_us is None:
        return verdict(result)
    if result.is_disturbed:
        return "disturbed by other work"
    if result.flops == 0:
        return "no arithmetic"
    return "FLOPs unknown" if result.flops is None else "bytes unknown"


def _figures(caption: str, dots: list[_Dot]) -> Child:
    numbered = [dot.subject for dot in dots if dot.subject.number]
    index = [tag("li", each.swatch(), each.name, data_key=each.key) for each in numbered]
    return [_figure(caption, dots, size) for size in roofs.SIZES], tag("ul", index, class_="index") if index else None


def _figure(caption: str, dots: list[_Dot], size: Size) -> Markup:
    limits = roofs.limits(roof for dot in dots for roof in roofs.roofs_of(dot.result))
    rates = [rate for dot in dots for rate in (dot.tflops, *dot.others.values())]
    chart, unit = roofs.chart_for([dot.intensity for dot in dots], rates, limits, size)
    is_numbered, is_crowded = bool(dots[0].subject.number), len(dots) > roofs.MOST_WITH_STEMS
    is_alone = all(dot.subject is dots[0].subject for dot in dots)
    spots = [chart.at(dot.intensity, dot.tflops) for dot in dots]
    offsets = (
        chart.layout.call_out(spots, charts.DISC_SIZE) if is_numbered else chart.layout.spread(spots, charts.DOT_SIZE)
    )
    stems = [_stem(chart, dot, is_shown=not is_crowded) for dot in dots]
    lines, roof_names, roof_keys = roofs.draw(chart, limits, unit)
    names, name_keys = ([], []) if is_numbered else _names(chart, dots, offsets)
    leaders = [charts.leader(at, offset, dot.subject.colour, dot.key) for dot, at, offset in zip(dots, spots, offsets)]
    points = [pinned(at, _point(dot, offset, is_alone)) for dot, at, offset in zip(dots, spots, offsets)]
    legend = [*name_keys, *_legend(dots), *charts.moved_key(offsets), *roof_keys]
    kind = "roofline crowded" if is_crowded else "roofline"
    return chart.figure(caption, lines, [stems, roof_names, leaders, names, points], legend, kind)


def _point(dot: _Dot, offset: Offset, is_alone: bool) -> Markup:
    """Among other kernels, a slower one keeps the colour that tells it apart."""
    subject = dot.subject
    if subject.number:
        drawn = charts.numbered(subject.number, offset)
    elif dot.result.is_slower:
        drawn = mark("triangle", "slower" if is_alone else "", offset)
    else:
        drawn = mark("dot", offset=offset)
    kind = f"point {subject.colour}" + (" stale" if subject.measured.stale else "")
    return subject.to_source(dot.title, drawn, kind=kind, key=dot.key)


def _stem(chart: Chart, dot: _Dot, is_shown: bool) -> Markup:
    """The line that joins a dot to its other marks, with those marks."""
    spots = {shape: chart.at(dot.intensity, rate) for shape, rate in dot.others.items()}
    across, own = chart.at(dot.intensity, dot.tflops)
    for spot in spots.values() if is_shown else ():
        chart.layout.reserve(spot, 12)
    heights = [own, *(y for _, y in spots.values())]
    stem = line([(0, min(heights)), (0, max(heights))], "stem")
    marks = [mark(shape, offset=(0, y)) for shape, (_, y) in spots.items()]
    return pinned((across, 0), tag("g", stem, marks, class_=f"context {dot.subject.colour}", data_key=dot.key))


def _names(chart: Chart, dots: list[_Dot], offsets: list[Offset]) -> tuple[list[Markup], list[Markup]]:
    """A label beside each kernel's rightmost dot, and legend entries for those with no room."""
    rightmost = sorted(zip(dots, offsets), key=lambda each: (each[0].intensity, each[1][0]))
    written, legend = [], []
    for dot, offset in {dot.subject.key: (dot, offset) for dot, offset in rightmost}.values():
        subject, at = dot.subject, chart.at(dot.intensity, dot.tflops)
        label = subject.name + (" (stale)" if subject.measured.stale else "")
        fits = len(subject.name) <= _LONGEST_LABEL  # names that were cut could read alike
        if fits and (placed := chart.label_beside(at, offset, label, f"name {subject.colour}")):
            written.append(placed)
        else:
            legend.append(key(label, subject.colour, "dot"))
    return written, legend


def _legend(dots: list[_Dot]) -> list[Markup]:
    shapes = {shape for dot in dots for shape in dot.others}
    named: dict[str, charts.Shape] = {**SHAPES, "its own roof": "tick"}
    legend = [key(name, "", shape) for name, shape in named.items() if shape in shapes]
    if any(dot.result.is_slower and not dot.subject.number for dot in dots):
        legend.insert(0, key("slower than its baseline", "", "triangle"))
    return legend
