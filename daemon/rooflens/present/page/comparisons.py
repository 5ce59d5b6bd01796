"""What a result is drawn beside: its reference and its baseline."""

from __future__ import annotations

from collections.abc import Iterator

from rooflens.analysis import units
from rooflens.model.results import Result
from rooflens.present import comparison
from rooflens.present.page.chart import Shape

SHAPES: dict[str, Shape] = {"reference": "diamond", "baseline": "square"}


def change(result: Result) -> str:
    """Empty unless it was slower or faster."""
    found = result.comparison
    return comparison.brief(found) if found and found.verdict in ("slower", "faster") else ""


def beside(result: Result) -> dict[str, float]:
    """The medians at which to draw each of SHAPES that the result has.

    The baseline's comes from the comparison's ratio, since times measured at different moments could contradict the
    verdict.
    """
    baseline = result.baseline.median_us if result.baseline and not result.baseline.is_current else None
    if result.comparison and result.median_us:
        baseline = result.median_us / result.comparison.ratio
    return {side: time for side, time in (("reference", result.ref_median_us), ("baseline", baseline)) if time}


def beside_texts(result: Result) -> Iterator[str]:
    found = result.comparison
    for side, time in beside(result).items():
        if side == "baseline" and found and found.baseline_median_us and found.median_us:
            old, new = units.duration(found.baseline_median_us), units.duration(found.median_us)
            yield f"Its baseline, drawn at the time ratio of {found.ratio:.3f}: it took {old} against {new}"
        else:
            yield f"Its {side}: {units.duration(time)}"
