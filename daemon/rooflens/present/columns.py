"""The cells of a results table, shared by the hover and the terminal."""

from __future__ import annotations

from rooflens.analysis import units
from rooflens.model.results import Result
from rooflens.present import comparison, hazards, text
from rooflens.present.headline import flags, verdict
from rooflens.present.text import UNKNOWN

HEADINGS = ("median", "GB/s", "TFLOP/s", "roofline", "vs ref", "verdict")


def cells(result: Result) -> list[str]:
    roofline = None if result.pct_roofline is None else f"{units.percent(result.pct_roofline)} {result.bound}"
    speedup = None if result.speedup_vs_ref is None else f"{units.figure(result.speedup_vs_ref)}×"
    rates = [None if rate is None else units.figure(rate) for rate in (result.gbps, result.tflops)]
    summary = ", ".join(
        [verdict(result).replace(" · ", ": "), *("hazard" for _ in hazards.brief([result])), *flags(result)]
    )
    return [cell or UNKNOWN for cell in (text.latency(result), *rates, roofline, speedup, summary)]


def change(result: Result) -> str:
    if result.comparison:
        return comparison.brief(result.comparison) + " (stored)" * (result.comparison.method == "stored")
    return "is baseline" if result.baseline and result.baseline.is_current else UNKNOWN


def title(result: Result) -> str:
    return name(result) + text.one_line(text.on(result.target))


def name(result: Result) -> str:
    return text.one_line(f"{result.name} [{text.parameters(result)}]" if result.params else result.name, 200)
