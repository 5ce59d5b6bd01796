"""The roofs of one device's chart. Roofs vary with dtype and working set, so similar ones are drawn as a band."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from rooflens.analysis import units
from rooflens.model.results import Result, Roof
from rooflens.present.page import scales
from rooflens.present.page.chart import Chart, Size, key, line
from rooflens.present.page.layout import Spot
from rooflens.present.page.markup import Markup, tag

# A roofline is laid out twice and page.css shows one, since a wider pane has room for more labels.
SIZES = Size("wide", 440, 900, 270), Size("narrow", 270, 440, 250)
CROWDED_HEIGHT = 380
MOST_WITH_STEMS = 12  # with more dots a chart is taller, and shows only the stem of the dot that is pointed at


@dataclass
class Limit:
    source: str  # datasheet, measured or declared
    what: str  # a level of memory, or a dtype
    is_memory: bool
    rates: list[float]  # in TFLOP/s, or TB/s
    meets: list[float]  # the rates of the other kind that share a roof with it

    def label(self, flop_unit: tuple[float, str]) -> str:
        scale, unit = (1e3, "GB/s") if self.is_memory else flop_unit
        span = "–".join(dict.fromkeys(units.figure(scale * rate) for rate in (min(self.rates), max(self.rates))))
        return " ".join(filter(None, [self.source, self.what, span, unit]))

    def ends(self, chart: Chart, rate: float) -> tuple[Spot, Spot]:
        x, y = chart.x, chart.y
        if self.is_memory:
            first = max(x.low, y.low / rate)
            last = max(first, min(x.high, max(self.meets, default=y.high) / rate))
            return chart.at(first, first * rate), chart.at(last, last * rate)
        first = min(max(x.low, rate / max(self.meets)), x.high) if self.meets else x.low
        return chart.at(first, rate), chart.at(x.high, rate)

    def draw(self, chart: Chart) -> Markup:
        upper, lower = self.ends(chart, max(self.rates)), self.ends(chart, min(self.rates))
        chart.layout.reserve_line(*upper)
        # A slope that starts on the bottom edge, below one that starts on the left, has the corner between them.
        corner = [(0.0, chart.bottom)] if self.is_memory and lower[0][0] > upper[0][0] == 0 else []
        band = line([*upper, *lower[::-1], *corner], "band", "polygon") if upper != lower else None
        return tag("g", band, line(upper, f"roof {self.source}"))


def chart_for(
    across: list[float], rates: list[float], limits: list[Limit], size: Size
) -> tuple[Chart, tuple[float, str]]:
    """A chart that holds these intensities and rates, and the ridges of the limits. Also its unit of rate."""
    compute = [limit for limit in limits if not limit.is_memory]
    ridges = [max(limit.rates) / max(limit.meets) for limit in compute if limit.meets]
    x = scales.logarithmic(
        "Arithmetic intensity (FLOP/byte)", across + [side * ridge for ridge in ridges for side in (0.3, 3)], room=3
    )
    rates = rates + [rate for limit in compute for rate in limit.rates]
    rates += [max(limit.rates) * max(across) for limit in limits if limit.is_memory and not limit.meets]
    scale, unit = (1.0, "TFLOP/s") if max(rates) >= 1 else (1e3, "GFLOP/s")
    y = scales.logarithmic(f"Performance ({unit})", rates, lambda rate: scales.plain(scale * rate), room=2.2)
    if len(across) > MOST_WITH_STEMS:
        size = size._replace(height=CROWDED_HEIGHT)
    return Chart(x, y, size), (scale, unit)


def draw(chart: Chart, limits: list[Limit], unit: tuple[float, str]) -> tuple[list[Markup], list[Markup], list[Markup]]:
    """The roofs' lines, the labels that fit beside them, and legend entries for the rest."""
    lines, written, legend = [limit.draw(chart) for limit in limits], [], []
    for limit in limits:
        label = limit.label(unit)
        is_inner = limit.source == "measured" and any(other.source == "datasheet" for other in limits)
        if placed := chart.label_line(*limit.ends(chart, max(limit.rates)), label, only_below=is_inner):
            written.append(placed)
        else:
            legend.append(key(label, f"roof {limit.source}"))
    return lines, written, legend


def roofs_of(result: Result) -> list[Roof]:
    return result.roofs or ([replace(result.roof, pct=result.pct_roofline)] if result.roof else [])


def attainable(roof: Roof, intensity: float) -> float | None:
    """The rate that the roof allows at this intensity, in TFLOP/s."""
    return min(filter(None, (roof.tflops, roof.gbps and roof.gbps * intensity / 1e3)), default=None)


def limits(roofs: Iterable[Roof]) -> list[Limit]:
    found: dict[tuple[str, str, bool], Limit] = {}
    for roof in roofs:
        memory = roof.gbps and roof.gbps / 1e3
        kinds = (
            ((roof.basis, "cache" if roof.memory_level == "cache" else "memory", True), memory, roof.tflops),
            ((roof.tflops_source or roof.basis, roof.dtype or "", False), roof.tflops, memory),
        )
        for kind, rate, other in kinds:
            if rate:
                limit = found.setdefault(kind, Limit(*kind, [], []))
                limit.rates.append(rate)
                limit.meets += [other] if other else []
    return sorted(found.values(), key=lambda limit: -max(limit.rates))
