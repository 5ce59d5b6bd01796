"""Rankings of variants, as tables."""

from __future__ import annotations

from collections.abc import Sequence

from rooflens.model.results import Ranking
from rooflens.present import ranking
from rooflens.present.page.markup import Child, notes, section, tag
from rooflens.present.page.subjects import PageSubject, identifier
from rooflens.present.page.tables import IN_THE_JSON, Cell, headings, table, words

MOST_RANKINGS = 36
MOST_OPEN = 2


def rankings(subjects: Sequence[PageSubject]) -> Child:
    results = [result for each in subjects if not each.measured.stale for result in each.measured.results]
    found = ranking.distinct(results)
    more = [f"And {len(found) - MOST_RANKINGS} more, {IN_THE_JSON}."] if len(found) > MOST_RANKINGS else []
    return section("Ranking", [_one(*each, len(found) <= MOST_OPEN) for each in found[:MOST_RANKINGS]], notes(more))


def _one(subject: str, found: Ranking, is_open: bool) -> Child:
    key = identifier(subject, sorted(each.name for each in found.variants))
    rows = [
        [words(each.name), Cell(rank, each.rank), Cell(time, each.median_us), Cell(ratio, each.ratio), words(interval)]
        for each, (_, rank, time, ratio, interval) in zip(found.variants, ranking.rows(found)[1:])
    ]
    shown = table(f"{key}-variants", headings("Variant", ("Rank", "Time", "vs fastest"), ("Interval",)), rows)
    return tag("details", tag("summary", ranking.sentence(subject, found)), shown, id=key, open=is_open)
