"""A result's state, as one word and as badges."""

from __future__ import annotations

from collections.abc import Sequence

from rooflens.model.results import Result
from rooflens.present import comparison
from rooflens.present.headline import flags, verdict
from rooflens.present.page.markup import Markup, tag
from rooflens.service.report.contents import TargetResults


def state(measured: TargetResults) -> str:
    if measured.stale:
        return "stale"
    results = measured.results
    if fault := next((result.status for result in results if result.status != "ok"), None):
        return fault
    if any(result.is_slower for result in results):
        return "slower"
    return "correct" if all(result.correct for result in results) else "unchecked"


def badge(word: str, kind: str) -> Markup:
    return tag("span", word, class_=f"badge {kind}")


def badges(results: Sequence[Result], stale: bool) -> list[Markup]:
    words = {"stale": "warn"} if stale else {}
    for result in results:
        words[verdict(result)] = "bad" if result.status != "ok" else "good" if result.correct and not stale else "plain"
        if result.comparison and result.is_slower:
            words[comparison.brief(result.comparison) if len(results) == 1 else "slower"] = "bad"
        words.update({flag: "warn" if flag == "unstable" else "plain" for flag in flags(result)})
    return [badge(word, kind) for word, kind in words.items()]
