"""Runs the calls that decide a verdict: the very first call, and more on new values after timing.

The kernel always runs before the reference, so no freed memory holds the right answer. Both get the inputs exactly as
the factory made them.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from rooflens.worker.devices import Device
from rooflens.worker.inputs import Inputs, seed_everything
from rooflens.worker.judge.comparison import Comparator
from rooflens.worker.judge.oracle import Oracle
from rooflens.worker.judge.outcome import Outcome, observe
from rooflens.worker.protocol import Verdict
from rooflens.worker.tensors import same_bits

INPUT_SETS = 3
SECONDS_FOR_MORE_THAN_TWO_SETS = 2.0
_CALL_SEED = 7919

_STALE = "The kernel returned its previous output for new values at the same addresses: stale output."
_FIRST_CALL = (
    "Only the first call was wrong. Autotuning runs a kernel many times over the same buffers: "
    "name them in reset_to_zero or restore_value."
)


class Judge:
    def __init__(
        self,
        kernel: Callable[..., Any],
        reference: Callable[..., Any] | None,
        device: Device,
        rtol: float | None = None,
        atol: float | None = None,
    ) -> None:
        self.notes: list[str] = []
        self.device = device
        self._kernel = kernel
        self._reference = reference
        self._tolerance = (rtol, atol)

    def call_kernel(self, inputs: Inputs, like: Outcome | None = None) -> Outcome:
        if like:
            # Fill the blocks that the allocator will reuse with NaN, so that unwritten output does not read as zero.
            litter = [torch.full_like(t, torch.nan) for t in like.tensors() if t.is_floating_point()]
            del litter
        seed_everything(_CALL_SEED)
        return observe(self._kernel, inputs, self.device)

    def call_reference(self, inputs: Inputs) -> Outcome:
        assert self._reference is not None
        seed_everything(_CALL_SEED)
        return observe(self._reference, inputs, self.device)

    def decide(self, inputs: Inputs, got: Outcome, expected: Outcome, make_inputs: Callable[[int], Inputs]) -> Verdict:
        """Reaches the verdict. `got` and `expected` are the first calls, on `inputs`. `make_inputs` takes a seed."""
        started = time.perf_counter()
        verdict = self._compare(inputs, got, expected)
        if verdict.correct is False:
            again = self.call_kernel(inputs, got)
            if verdict.mismatch and not _identical(again, got) and self._compare(inputs, again, expected).correct:
                verdict.message = f"{verdict.message} {_FIRST_CALL}"
            return replace(verdict, input_sets=1)
        sets = 1
        for seed in range(1, INPUT_SETS):
            if seed > 1 and time.perf_counter() - started > SECONDS_FOR_MORE_THAN_TWO_SETS:
                break
            fresh = make_inputs(seed)
            if seed > 1 or not inputs.take_values(fresh):
                inputs = fresh
            del fresh
            previous, previously_expected = got, expected
            got, expected = self.call_kernel(inputs, previous), self.call_reference(inputs)
            repeated = _identical(expected, previously_expected)
            sets += not repeated
            latest = self._compare(inputs, got, expected)
            if latest.correct is False:
                cause = _STALE if _identical(got, previous) else "Its first call was right."
                return replace(latest, message=f"{latest.message} {cause}", input_sets=sets)
            if seed == 1 and repeated and self._ignores_new_values(inputs, got):
                return Verdict(False, _STALE, input_sets=sets)
            if latest.correct is None:
                verdict = latest
        return replace(verdict, input_sets=sets)

    def _compare(self, inputs: Inputs, got: Outcome, expected: Outcome) -> Verdict:
        assert self._reference is not None
        oracle = Oracle(self._reference, inputs, self.device, _CALL_SEED)
        return Comparator(inputs, oracle, *self._tolerance, self.notes).verdict(got, expected)

    def _ignores_new_values(self, inputs: Inputs, previous: Outcome) -> bool:
        """Whether the kernel's output stays the same when its inputs are scaled.

        This is for a factory that always gives the same values. The kernel may not be meant for the scaled values, so
        nothing else is checked on them.
        """
        originals = [region.saved for region in inputs.regions]
        try:
            for region in inputs.regions:
                if region.dtype and region.dtype.is_floating_point and region.dtype.itemsize > 1:
                    region.typed().mul_(0.75)
                    region.saved = region.live.clone()
            got = self.call_kernel(inputs)
            return (
                _identical(got, previous) and self._compare(inputs, got, self.call_reference(inputs)).correct is False
            )
        except Exception:
            return False
        finally:
            for region, saved in zip(inputs.regions, originals):
                region.saved = saved
            inputs.restore()


def differs_in_form(verdict: Verdict) -> bool:
    """Whether a verdict of "wrong" is about structure, shape or dtype, and not about values."""
    return verdict.mismatch is None and _STALE not in (verdict.message or "")


def _identical(left: Outcome, right: Outcome) -> bool:
    def numbers(outcome: Outcome) -> list[Any]:
        return [value for value in outcome.returned.values() if isinstance(value, (int, float, complex))]

    mine, theirs = left.tensors(), right.tensors()
    return len(mine) == len(theirs) and all(map(same_bits, mine, theirs)) and numbers(left) == numbers(right)
