"""A comparison with the baseline, and the baseline itself, in words."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime

from rooflens.analysis import units
from rooflens.model.results import Baseline, Comparison, Result
from rooflens.present import text

WARNING = "⚠"
_BARS = "▁▂▃▄▅▆▇█"
_SMALLEST_TREND_SPAN = 0.25  # so that a few percent of noise does not fill the height
_KINDS = {"best": "best so far", "accepted": "accepted", "pinned": "pinned", "shared": "shared by the team"}


def brief(comparison: Comparison) -> str:
    if comparison.verdict in ("same", "inconclusive"):
        return comparison.verdict
    factor = max(comparison.ratio, 1 / comparison.ratio)
    amount = f"{units.figure(factor)}×" if factor >= 2 else units.percent(100 * (factor - 1))
    return f"{amount} {comparison.verdict}"


def versus(result: Result) -> str:
    """The comparison in brief, or an empty string if there was none."""
    found = result.comparison
    if found is None:
        return ""
    other = _name(result.baseline)
    phrase = {"same": f"same as {other}", "inconclusive": f"inconclusive against {other}"}
    return phrase.get(found.verdict, f"{brief(found)} than {other}") + (" (stored)" * (found.method == "stored"))


def sentence(result: Result) -> str:
    """The verdict with its ratio, interval and causes."""
    found = result.comparison
    assert found
    interval = f", {found.low:.3f} to {found.high:.3f}" if found.low and found.high else ""
    verdict = versus(result).removesuffix(" (stored)")
    causes = f": {'; '.join(found.changes)}" if found.changes else ""
    words = [f"{verdict[0].upper()}{verdict[1:]} (time ratio {found.ratio:.3f}{interval}){causes}."]
    if found.changed_files and found.verdict == "slower":
        more = f" and {len(found.changed_files) - 4} more" if len(found.changed_files) > 4 else ""
        words.append(f"Edited: {', '.join(found.changed_files[:4])}{more}.")
    words += [found.message] if found.message else []
    is_named = result.baseline is not None and result.baseline.kind in ("git", "file")  # which nothing replaces
    words += ["This version is now the baseline."] if found.promoted and not is_named else []
    return " ".join(words)


def overall(results: Sequence[Result]) -> str:
    """`versus`, for all of a kernel's results: one, or the points of a sweep."""
    if len(results) == 1:
        return versus(results[0])
    compared = [result for result in results if result.comparison]
    if not compared:
        return ""
    other = _name(compared[0].baseline)
    for verdict in ("slower", "faster", "inconclusive"):
        found = [result for result in compared if result.comparison and result.comparison.verdict == verdict]
        if len(found) == 1:
            return f"{versus(found[0])} at {text.one_line(text.parameters(found[0]) or found[0].name, 60)}"
        if found:
            joined = "against" if verdict == "inconclusive" else "than"
            return f"{verdict} {joined} {other} at {len(found)} of {len(results)} points"
    return f"same as {other}" + (f" at {len(compared)} of {len(results)} points" * (len(compared) < len(results)))


def kind(baseline: Baseline) -> str:
    return _KINDS.get(baseline.kind) or text.one_line(baseline.label or baseline.kind, 60)


def when(measured_at: str | None) -> str:
    try:
        return datetime.fromisoformat(measured_at or "").astimezone().strftime("%Y-%m-%d %H:%M")
    except (ValueError, OverflowError):
        return ""


def commit(name: str | None, modified: bool | None) -> str:
    return text.one_line(name[:7]) + (" + edits" if modified else "") if name else ""


def origin(baseline: Baseline) -> str:
    return ", ".join(
        filter(None, [kind(baseline), when(baseline.measured_at), commit(baseline.commit, baseline.modified)])
    )


def trend(medians: Sequence[float]) -> str:
    low, high = min(medians), max(medians)
    span = max(high - low, _SMALLEST_TREND_SPAN * low)
    bars = "".join(_BARS[round((median - low) / span * (len(_BARS) - 1))] for median in medians)
    return f"{bars} the last {len(medians)} medians, between {units.duration(low)} and {units.duration(high)}"


def _name(baseline: Baseline | None) -> str:
    return text.one_line(baseline.label, 40) if baseline and baseline.label else "baseline"
