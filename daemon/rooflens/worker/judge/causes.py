"""Finds the cause of a wrong result by calling the kernel again under other conditions."""

from __future__ import annotations

from dataclasses import replace

from rooflens.worker.inputs import Inputs
from rooflens.worker.judge.calls import Judge
from rooflens.worker.judge.outcome import Digest, Outcome
from rooflens.worker.poison import PoisonEmpty
from rooflens.worker.protocol import Verdict

SLOWEST_RERUN_US = 10e6

STALE = "The kernel returned its previous output for new values at the same addresses: stale output."
UNINITIALISED = (
    "The result depends on uninitialised memory from torch.empty, which the kernel left unwritten or read first. "
    "Check that the grid and masks cover the output, and start an accumulator from torch.zeros."
)
_FIRST_CALL = "Only the first call was wrong."
_TUNING = "Autotuning runs a kernel many times over the same buffers: name them in reset_to_zero or restore_value."


def explain_first_call(judge: Judge, verdict: Verdict, inputs: Inputs, got: Outcome, expected: Outcome) -> Verdict:
    if not verdict.mismatch:
        return verdict
    first, chosen = got.digest(), judge.configurations.chosen
    got.release()
    again = judge.call_again(inputs, got)
    if not again.digest().matches(first):
        latest = judge.compare(inputs, again, expected)
        if latest.correct:
            return _adding(verdict, _FIRST_CALL, _TUNING if chosen else None)
        verdict = latest if latest.mismatch else verdict
    if _depends_on_empty(judge, inputs, again):
        verdict = _adding(verdict, UNINITIALISED)
    return _adding(verdict, _blame_configuration(judge, inputs, got, expected))


def explain_later_call(
    judge: Judge, verdict: Verdict, inputs: Inputs, got: Outcome, expected: Outcome, previous: Digest
) -> Verdict:
    if got.digest().matches(previous):
        return _adding(verdict, STALE)
    cause = UNINITIALISED if _depends_on_empty(judge, inputs, got) else "Its first call was right."
    return _adding(verdict, cause, _blame_configuration(judge, inputs, got, expected))


def differs_in_form(verdict: Verdict) -> bool:
    """Whether a verdict of "wrong" is about structure, shape or dtype, and not about values."""
    return verdict.mismatch is None and STALE not in (verdict.message or "")


def _blame_configuration(judge: Judge, inputs: Inputs, like: Outcome, expected: Outcome) -> str | None:
    chosen = " with ".join(dict.fromkeys(map(str, judge.configurations.chosen)))
    right = next((each for each, found in judge.other_configurations(inputs, like, expected) if found.correct), None)
    return f"The configuration {chosen} is wrong, and {right} is not." if right else None


def _depends_on_empty(judge: Judge, inputs: Inputs, poisoned: Outcome) -> bool:
    """Whether zeros in new memory give another result than NaN did, and the same one twice."""
    with_nan, with_zeros = poisoned.digest(), []
    poisoned.release()
    for _ in range(2 if poisoned.microseconds < SLOWEST_RERUN_US else 0):
        with inputs.outputs_zeroed():
            with_zeros.append(judge.call_kernel(inputs, PoisonEmpty("zeros")).digest())
        if with_zeros[0].matches(with_nan):
            return False
    # Atomics may add in another order each time, but only poison gives NaN.
    return bool(with_zeros) and (with_zeros[0].matches(with_zeros[1]) or with_nan.has_nan > with_zeros[0].has_nan)


def _adding(verdict: Verdict, *sentences: str | None) -> Verdict:
    return replace(verdict, message=" ".join(filter(None, [verdict.message, *sentences])))
