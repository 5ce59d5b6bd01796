"""Orders variants from their interleaved rounds, by the test that compares a kernel with its baseline."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from rooflens.analysis import comparison
from rooflens.model.results import Comparison, Ranking, Result, Variant
from rooflens.worker.common.ratios import Rounds
from rooflens.worker.protocol import OutputSample, Paired, Ranked

# How far apart two implementations' outputs may be, in norm.
SAME_OUTPUT, SAME_NARROW_OUTPUT = 0.003, 0.015


class CurrentRankings:
    """A ranking holds while each of its variants has a current result that is part of it."""

    def __init__(self, current: Iterable[Result]) -> None:
        self._members = Counter(repr(each.ranking) for each in current if each.ranking)

    def holds(self, ranking: Ranking) -> bool:
        return self._members[repr(ranking)] >= len(ranking.variants)

    def withdraw_others(self, results: Sequence[Result]) -> list[Result]:
        return [
            replace(each, rank=None, ranking=None) if each.ranking and not self.holds(each.ranking) else each
            for each in results
        ]


def outputs_agree(one: OutputSample | None, other: OutputSample | None) -> bool:
    if one is None or other is None or len(one.values) != len(other.values):
        return False
    allowed = SAME_OUTPUT if min(one.itemsize, other.itemsize) >= 4 else SAME_NARROW_OUTPUT
    return not one.values or math.dist(one.values, other.values) < allowed * math.hypot(*one.values)


class Standings:
    """Each session ran in a fresh process."""

    def __init__(self, sessions: Sequence[Ranked], threshold: float, risk: float) -> None:
        self._sessions = sessions
        self._threshold = threshold
        self._risk = risk
        joined = [list(itertools.chain(*times)) for times in zip(*(session.us for session in sessions))]
        self.order = Rounds(joined).fastest_first()

    def needs_another_process(self) -> bool:
        pairs = itertools.pairwise(self.order)
        return any(comparison.needs_another_process(self._paired(*pair), self._compare(*pair)) for pair in pairs)

    def ranking(self, names: Sequence[str]) -> Ranking:
        """A variant ties with the fastest of its rank unless it is shown to be slower."""
        variants: list[Variant] = []
        fastest = leader = self.order[0]
        rank, is_conclusive = 1, True
        for position, each in enumerate(self.order, 1):
            verdict = self._compare(leader, each).verdict
            if verdict == "slower":
                leader, rank = each, position
            is_conclusive &= verdict in ("slower", "same") or each == leader
            found = self._compare(fastest, each)
            assert found.median_us
            low, high = (None, None) if each == fastest else (found.low, found.high)
            variants.append(Variant(names[each], rank, found.median_us, found.ratio, low, high))
        return Ranking(variants, variants[0].name if variants[1].rank > 1 else None, is_conclusive)

    def _compare(self, faster: int, slower: int) -> Comparison:
        return comparison.from_turns(self._paired(faster, slower), self._threshold, self._risk)

    def _paired(self, faster: int, slower: int) -> list[Paired]:
        return [Paired(session.us[faster], session.us[slower], session.biased) for session in self._sessions]
