"""The statistics of a comparison, on simulated machines."""

import math
import random
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rooflens.analysis.changes import changes
from rooflens.analysis.comparison import RISK, Figures, from_stored, from_turns
from rooflens.worker.common.ratios import change, estimate, least_rounds
from rooflens.worker.common.rounds import take_turns
from rooflens.worker.protocol import Activity, Paired, Resources


@given(st.integers(1, 400), st.sampled_from([0.01, 0.001, 1e-5]))
def test_the_interval_is_the_narrowest_that_keeps_the_risk(count, risk):
    def chance_of_missing(outside):
        return 2 * sum(math.comb(count, n) for n in range(outside + 1)) / 2**count

    found = estimate(range(1, count + 1), risk)
    outside = int(found.low) - 1
    assert chance_of_missing(outside) <= risk < chance_of_missing(outside + 1)
    assert (found.high == count - outside) if count >= least_rounds(risk) else (found.high == math.inf)


@given(st.lists(st.floats(0.5, 2), min_size=9, max_size=41).filter(lambda ratios: len(ratios) % 2))
def test_swapping_the_versions_swaps_the_verdict(ratios):
    forward, backward = (change(estimate(each, RISK), 0.0301) for each in (ratios, [1 / r for r in ratios]))
    assert backward == {"slower": "faster", "faster": "slower"}.get(forward, forward)


class Machine:
    """Jitters, stalls, and changes speed in bursts."""

    def __init__(self, seed):
        self.random, self.seconds, self.slowness = random.Random(seed), 0.0, 1.0

    def version(self, microseconds):
        def turn(calls):
            if self.random.random() < 0.05:
                self.slowness = self.random.choice([1.0, 1.4, 3.0])
            stall = 10 if self.random.random() < 0.03 else 1
            us = microseconds(self.seconds) * self.slowness * stall * self.random.lognormvariate(0, 0.05)
            self.seconds += 2 * calls * us / 1e6
            return us

        return turn

    def compare(self, old, new):
        seed = self.random.getrandbits(32)
        rounds = take_turns(self.version(old), self.version(new), 500, 0.03, RISK, lambda: self.seconds, seed)
        return change(estimate(rounds.ratios, RISK), 0.03)


@pytest.mark.parametrize(("ratio", "expected"), [(1.0, "same"), (1.05, "slower"), (0.9, "faster")])
def test_a_bursty_machine(ratio, expected):
    verdicts = [Machine(seed).compare(lambda _: 800, lambda _: 800 * ratio) for seed in range(200)]
    assert verdicts.count(expected) >= 196 and set(verdicts) <= {expected, "inconclusive", "same"}


def test_a_version_that_is_only_slow_to_warm_up_is_not_slower():
    verdicts = {Machine(seed).compare(lambda _: 800, lambda s: 1020 if s < 0.2 else 800) for seed in range(50)}
    assert "slower" not in verdicts


def test_calls_too_slow_for_an_interval_are_inconclusive():
    assert Machine(0).compare(lambda _: 3e6, lambda _: 9e6) == "inconclusive"
    found = from_turns([Paired([1.0] * 3, [3.0] * 3, False)], 0.03, RISK)
    assert (found.verdict, found.low, found.high) == ("inconclusive", None, None)


def test_a_change_that_one_process_lacks_is_inconclusive():
    sessions = [Paired([100.0] * 20, [new] * 20, True) for new in (108.0, 107.0, 99.0)]
    assert [from_turns(sessions[:n], 0.03, RISK).verdict for n in (2, 3)] == ["slower", "inconclusive"]


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (Figures(120, 119, 121, 50), "inconclusive"),
        (Figures(250, 249, 251, 50), "slower"),
        (Figures(250, 249, 251, 120), "inconclusive"),  # the reference slowed too
        (Figures(250, 249, 251, 50, steady=False), "inconclusive"),
        (Figures(40, 39, 41, 50), "faster"),
    ],
)
def test_stored_figures_allow_for_drift(new, expected):
    assert from_stored(Figures(100, 99, 101, 50), new, True, 0.03).verdict == expected


def test_what_the_compiler_did_is_a_cause():
    scan = partial(Resources, "scan", "triton", "sm_90", shared_bytes=1024, block=256, autotune="chosen")
    old = Activity({"empty": 1}, 64, [scan(launches=1, registers=64, spill_bytes=0, config="BLOCK=128")])
    new = Activity({"empty": 1}, 64, [scan(launches=2, registers=96, spill_bytes=40, config="BLOCK=512")])
    assert changes(old, new) == [
        "Triton launches 1 → 2 (+1 scan)",
        "scan: registers 64 → 96, spills 0 B → 40 B, occupancy 50% → 25%, autotune (BLOCK=128) → (BLOCK=512)",
    ]
