"""What to do about a kernel's results, in the editor."""

from __future__ import annotations

from collections.abc import Sequence

from rooflens.analysis.advice import RIGHT_FIRST, advise
from rooflens.model.results import Result
from rooflens.present import hazards, text


def next_step(results: Sequence[Result], stale: str | None) -> str | None:
    """None where nothing is amiss, and making it faster comes next."""
    statuses = {result.status for result in results}
    if stale:
        return "Benchmark it again."
    if "wrong" in statuses or any(result.fails_task_check for result in results):
        return RIGHT_FIRST
    if "error" in statuses:
        return "Correct the error on the underlined line, and benchmark it again."
    if "timeout" in statuses:
        return "Look for a hang on the underlined line, or raise the rooflens.timeout setting."
    if any(result.is_slower for result in results):
        return "Diff it against the baseline, or accept it if the slowdown is meant."
    if hazards.brief(results):
        return "Fix the hazard on the underlined line. Its quick fixes can add the input as a case, or rule it out."
    if any(result.comparison and result.comparison.verdict == "inconclusive" for result in results):
        return "Measure again: the comparison with the baseline could not be called."
    return None


def advice(results: Sequence[Result]) -> str | None:
    """On making it faster. For a sweep, at the point that takes longest."""
    telling = max(results, key=lambda result: (result.status != "ok", result.median_us or 0))
    said = (telling.advice or advise(telling)) if telling.status == "ok" else None
    return f"At {text.parameters(telling)}: {said}" if said and len(results) > 1 and telling.params else said
