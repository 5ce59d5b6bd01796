"""Calls a kernel and its reference, and compares the two calls.

The kernel always runs before the reference, so no freed memory holds the right answer. Both get the inputs exactly as
the factory made them.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import Any

from rooflens.worker.devices import Device
from rooflens.worker.inputs import LARGE_BYTES, Inputs, seed_everything
from rooflens.worker.judge import ties
from rooflens.worker.judge.closeness import Tolerance
from rooflens.worker.judge.comparison import Comparator
from rooflens.worker.judge.configurations import Configurations, TunerConfig, cannot_run, name_in_error
from rooflens.worker.judge.oracle import Oracle
from rooflens.worker.judge.outcome import Outcome, observe
from rooflens.worker.poison import PoisonEmpty, litter, poisoned
from rooflens.worker.protocol import Verdict

SECONDS_FOR_CONFIGURATIONS = 60.0
_CALL_SEED = 7919

_TIES = "The kernel orders equal or unsorted values another way, which torch leaves free."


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
        self.kernel = kernel
        self.reference = reference
        self.tolerance = Tolerance(rtol, atol)
        self.configurations = Configurations()
        self.seconds_for_configurations = SECONDS_FOR_CONFIGURATIONS

    def call_kernel(
        self, inputs: Inputs, poison: PoisonEmpty | None = None, configuration: TunerConfig | None = None
    ) -> Outcome:
        seed_everything(_CALL_SEED)
        with self.configurations.watching(configuration):
            return observe(poisoned(self.kernel, poison), inputs, self.device)

    def call_again(self, inputs: Inputs, like: Outcome, configuration: TunerConfig | None = None) -> Outcome:
        """A call that finds NaN in the memory that it allocates. `like` has the shapes of its results."""
        litter(like.tensors(), self.device.torch_device)
        return self.call_kernel(inputs, PoisonEmpty(), configuration)

    def call_reference(self, inputs: Inputs, poison: PoisonEmpty | None = None) -> Outcome:
        assert self.reference is not None
        seed_everything(_CALL_SEED)
        return observe(poisoned(self.reference, poison), inputs, self.device)

    def oracle(self, inputs: Inputs, expected: Outcome, reference: Callable[..., Any] | None = None) -> Oracle:
        reference = reference or self.reference
        assert reference is not None
        return Oracle(reference, inputs, self.device, _CALL_SEED, is_large(inputs, expected))

    def compare(self, inputs: Inputs, got: Outcome, expected: Outcome, oracle: Oracle | None = None) -> Verdict:
        assert self.reference is not None
        oracle = oracle or self.oracle(inputs, expected)
        verdict = Comparator(inputs, oracle, self.tolerance, self.notes).verdict(got, expected)
        if verdict.mismatch and oracle.cheap_survey.ops & ties.RANKING_OPS:
            for reordered in ties.other_orders(self.reference, got):
                other = self.oracle(inputs, expected, reordered)
                outcome = other.reseeded(0)
                if outcome and not outcome.digest().matches(expected.digest()):
                    again = Comparator(inputs, other, self.tolerance, self.notes).verdict(got, outcome)
                    if again.correct is not False:
                        self.notes.append(_TIES)
                        return again
        return verdict

    def other_configurations(
        self, inputs: Inputs, like: Outcome, expected: Outcome
    ) -> Iterator[tuple[TunerConfig, Verdict]]:
        """The verdict with each that the latest call's autotuners did not choose, while there is time."""
        others = self.configurations.others(is_interpreted=not self.device.asynchronous)
        deadline = time.perf_counter() + self.seconds_for_configurations
        for done, configuration in enumerate(others):
            if time.perf_counter() > deadline:
                self.notes.append(
                    f"{len(others) - done} of the autotuner's configurations were not checked within "
                    f"{self.seconds_for_configurations:g} s. Use a smaller size."
                )
                return
            try:
                got = self.call_again(inputs, like, configuration)
            except Exception as error:
                if cannot_run(error):
                    continue
                name_in_error(error, configuration)
                raise
            verdict = self.compare(inputs, got, expected)
            got.release()
            yield configuration, verdict


def is_large(inputs: Inputs, outcome: Outcome) -> bool:
    return inputs.nbytes + outcome.nbytes > LARGE_BYTES
