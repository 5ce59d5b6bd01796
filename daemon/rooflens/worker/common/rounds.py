"""Gives two versions short turns in random order, until their ratio is clear or the budget ends."""

from __future__ import annotations

import random
import time
from collections.abc import Callable
from dataclasses import dataclass

from rooflens.worker.common.ratios import change, estimate, is_clear, least_rounds

WARMUP_SECONDS = 0.06
EARLY_SECONDS = 0.14
LEAST_SECONDS = 0.1
BUDGET_SECONDS = 4.0
BUDGET_FOR_SLOW_CALLS_SECONDS = 30.0  # to reach the fewest rounds that give an interval
LEAST_ROUNDS = 12

# Runs a version this many times, and returns the microseconds for one call.
Turn = Callable[[int], float]


@dataclass
class Rounds:
    old_us: list[float]
    new_us: list[float]

    @property
    def ratios(self) -> list[float]:
        return [new / old for old, new in zip(self.old_us, self.new_us)]

    def later_half(self) -> Rounds:
        half = len(self.old_us) // 2
        return Rounds(self.old_us[half:], self.new_us[half:])


def take_turns(
    old: Turn,
    new: Turn,
    turn_us: float,
    threshold: float,
    risk: float,
    now: Callable[[], float] = time.perf_counter,
    seed: int | None = None,
) -> Rounds:
    """`turn_us` is how long to make a turn of several calls; 0 where each call must stand alone."""
    order = random.Random(seed)  # the global generator is seeded, and belongs to the user's code

    def play(rounds: Rounds, calls: int) -> None:
        for turn, times in order.sample([(old, rounds.old_us), (new, rounds.new_us)], 2):
            times.append(max(turn(calls), 1e-3))

    warmup, calls, started = Rounds([], []), 1, now()
    while not warmup.old_us or now() - started < WARMUP_SECONDS:
        play(warmup, calls)
        calls = max(1, int(turn_us / max(min(warmup.old_us), min(warmup.new_us))))

    # "Same" may rest on early rounds. A change may not: one version may only be slower to warm up.
    rounds, started = Rounds([], []), now()
    while now() - started < EARLY_SECONDS:
        play(rounds, calls)
    if change(estimate(rounds.ratios, risk), threshold) == "same":
        return rounds

    rounds, started, next_look = Rounds([], []), now(), max(LEAST_ROUNDS, least_rounds(risk))
    while True:
        play(rounds, calls)
        elapsed, count = now() - started, len(rounds.old_us)
        if elapsed >= (BUDGET_SECONDS if count >= least_rounds(risk) else BUDGET_FOR_SLOW_CALLS_SECONDS):
            return _settled(rounds, threshold, risk)
        if count >= next_look and elapsed >= LEAST_SECONDS:
            next_look = count + max(2, count // 4)
            kept = _settled(rounds, threshold, risk)
            if is_clear(estimate(kept.ratios, risk), threshold):
                return kept


def _settled(rounds: Rounds, threshold: float, risk: float) -> Rounds:
    """Without the early half, if the later one plainly disagrees with it."""
    later = rounds.later_half()
    early = estimate(rounds.ratios[: len(later.old_us)], risk)
    late = estimate(later.ratios, risk)
    moved = late.low > early.high * (1 + threshold / 2) or early.low > late.high * (1 + threshold / 2)
    return later if moved else rounds
