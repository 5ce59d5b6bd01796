"""A kernel's state, as one word and as badges, and how urgently it needs attention."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from rooflens.model.results import Result
from rooflens.present import comparison
from rooflens.present.headline import DOUBTS, flags, verdict
from rooflens.present.page.markup import Markup, tag
from rooflens.service.report.contents import TargetResults

# With their colours, the most urgent first.
STANDINGS = {
    "wrong": "bad",
    "error": "bad",
    "timeout": "bad",
    "slower": "bad",
    "hazard": "warn",
    "stale": "plain",
    "unchecked": "plain",
    "correct": "good",
}


def state(measured: TargetResults) -> str:
    """As `rooflens.kernels` gives it."""
    if measured.stale:
        return "stale"
    results = measured.results
    if fault := next((result.status for result in results if result.status != "ok"), None):
        return fault
    if any(result.is_slower for result in results):
        return "slower"
    return "correct" if all(result.correct for result in results) else "unchecked"


def standing(measured: TargetResults) -> str:
    """One of STANDINGS."""
    return "stale" if measured.stale else min(map(point_standing, measured.results), key=urgency)


def point_standing(result: Result) -> str:
    if result.status != "ok":
        return result.status
    if result.fails_task_check:
        return "wrong"
    if result.is_slower:
        return "slower"
    if _has_hazard(result):
        return "hazard"
    return "correct" if result.correct or result.is_reference else "unchecked"


def urgency(name: str) -> int:
    return list(STANDINGS).index(name)


def is_problem(name: str) -> bool:
    return STANDINGS[name] in ("bad", "warn")


def badge(word: str, kind: str) -> Markup:
    return tag("span", word, class_=f"badge {kind}")


def badges(results: Sequence[Result], stale: bool = False) -> list[Markup]:
    """Problems come first. Over a sweep, a word that holds for only some points has their count."""
    is_single = len(results) == 1
    counts = Counter(word for result in results for word in _words(result, is_single))
    found = [("stale", "warn")] if stale else []
    for (word, kind), count in sorted(
        counts.items(), key=lambda each: ("bad", "warn", "good", "plain").index(each[0][1])
    ):
        shown = word if count == len(results) else f"{word} at {count} of {len(results)}"
        found.append((shown, "plain" if stale else kind))
    return [badge(*each) for each in found]


def _words(result: Result, is_single: bool) -> list[tuple[str, str]]:
    words = [(verdict(result), "bad" if result.status != "ok" else "good" if result.correct else "plain")]
    if (found := result.comparison) and found.verdict in ("slower", "faster"):
        words.append((comparison.brief(found) if is_single else found.verdict, "bad" if result.is_slower else "good"))
    if _has_hazard(result):
        words.append(("hazard", "warn"))
    if any(each.spill_bytes for each in result.resources):
        words.append(("spills", "warn"))
    if is_single and result.ranking and result.rank:
        words.append((f"rank {result.rank} of {len(result.ranking.variants)}", "plain"))
    for flag in flags(result):
        words.append((flag, "bad" if flag.startswith("fails") else "warn" if flag in DOUBTS else "plain"))
    return words


def _has_hazard(result: Result) -> bool:
    return any(not each.is_hint for each in result.hazards)
