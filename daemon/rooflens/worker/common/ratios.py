"""What rounds of turns say about two versions. Values in, values out; the daemon imports this too."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from typing import Literal, NamedTuple

Change = Literal["same", "slower", "faster", "inconclusive"]


class Estimate(NamedTuple):
    """New time over old. With too few rounds for an interval, `low` is 0 and `high` is infinite."""

    ratio: float
    low: float
    high: float

    def widened(self, allowance: float) -> Estimate:
        return Estimate(self.ratio, self.low / (1 + allowance), self.high * (1 + allowance))


def estimate(values: Sequence[float], risk: float) -> Estimate:
    """The median, and the order statistics that miss the true one with a chance of at most `risk`."""
    ordered, count = sorted(values), len(values)
    outside, tail = -1, 0.0
    while True:
        ways = math.lgamma(count + 1) - math.lgamma(outside + 2) - math.lgamma(count - outside)
        tail += math.exp(ways - count * math.log(2))
        if 2 * tail > risk:
            break
        outside += 1
    low, high = (ordered[outside], ordered[-1 - outside]) if outside >= 0 else (0.0, math.inf)
    return Estimate(statistics.median(ordered), low, high)


def least_rounds(risk: float) -> int:
    return math.ceil(1 - math.log2(risk))


def change(found: Estimate, threshold: float) -> Change:
    if found.low > 1 and found.ratio > 1 + threshold:
        return "slower"
    if found.high < 1 and found.ratio < 1 / (1 + threshold):
        return "faster"
    return "same" if _within(found, threshold) else "inconclusive"


def is_clear(found: Estimate, threshold: float) -> bool:
    """Whether the interval lies to one side of the threshold, so that more rounds would change nothing.

    That is stricter than `change`, which keeps repeated looks from adding false alarms.
    """
    return found.low > 1 + threshold or found.high < 1 / (1 + threshold) or _within(found, threshold)


def _within(found: Estimate, threshold: float) -> bool:
    return 1 / (1 + threshold) <= found.low and found.high <= 1 + threshold
