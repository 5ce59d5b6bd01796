"""The roofs of one device's chart. Roofs vary with dtype and working set, so similar ones are drawn as a band."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from rooflens.analysis import units
from rooflens.model.results import Result, Roof
from rooflens.present.page.chart import Chart, Spot, line
from rooflens.present.page.markup import Markup, tag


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

    def draw(self, chart: Chart, label: str) -> Markup:
        upper, lower = self.ends(chart, max(self.rates)), self.ends(chart, min(self.rates))
        chart.reserve_line(*upper)
        # A slope that starts on the bottom edge, below one that starts on the left, has the corner between them.
        corner = [(chart.left, chart.bottom)] if self.is_memory and lower[0][0] > upper[0][0] == chart.left else []
        band = line([*upper, *lower[::-1], *corner], "band", "polygon") if upper != lower else None
        return tag("g", tag("title", label), band, line(upper, f"roof {self.source}"))


def roofs_of(result: Result) -> list[Roof]:
    return result.roofs or ([replace(result.roof, pct=result.pct_roofline)] if result.roof else [])


def attainable(roof: Roof, intensity: float) -> float | None:
    """The rate that the roof allows at this intensity, in TFLOP/s."""
    return min(filter(None, (roof.tflops, roof.gbps and roof.gbps * intensity / 1e3)), default=None)


def limits(results: Iterable[Result]) -> list[Limit]:
    found: dict[tuple[str, str, bool], Limit] = {}
    for roof in (roof for result in results for roof in roofs_of(result)):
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
