"""A kernel's standing among the other variants of its op."""

from __future__ import annotations

from rooflens.analysis.ranking import CurrentRankings
from rooflens.discovery.runnable import Runnable
from rooflens.lsp.documents import Document
from rooflens.lsp.state import SessionState, ShownRuns
from rooflens.present import ranking, text


def rank_title(state: SessionState, document: Document, kernel: Runnable) -> str | None:
    """Its standing is shown only while every variant is as it was ranked."""
    variants = document.outline.variants_of(kernel)
    entry = state.entry(document, kernel)
    if len(variants) == 1:
        has_providers = entry is not None and any(result.is_reference for result in entry.results)
        timed = sum(result.median_us is not None for result in entry.results) if entry else 0
        return "Rank providers" if has_providers and timed > 1 else None
    rankings = [found for _, found in ranking.distinct(entry.results)] if entry else []
    if entry and rankings:
        is_among_others = not ranking.best(entry.results)
        if is_among_others and all(map(current_rankings(state, document, entry).holds, rankings)):
            return text.label(ranking.standing(entry.results))
    return f"Rank {len(variants)} variants"


def current_rankings(state: SessionState, document: Document, entry: ShownRuns) -> CurrentRankings:
    """Of the file's kernels that were ranked beside this one."""
    own = [result.ranking for result in entry.results if result.ranking]
    return CurrentRankings(
        result
        for kernel in (document.outline.kernels if own else ())
        for other in state.on_all_targets(document, kernel)
        if any(each.ranking in own for each in other.results) and not state.staleness(document, kernel, other)
        for result in other.results
    )
