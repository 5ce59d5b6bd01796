"""One benchmark's first calls and its verdict, with every reason to doubt that verdict."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch

from rooflens.worker.devices import Device
from rooflens.worker.failures import is_out_of_memory, printable
from rooflens.worker.inputs import Inputs
from rooflens.worker.judge import weights
from rooflens.worker.judge.calls import Judge
from rooflens.worker.judge.decision import decide
from rooflens.worker.judge.outcome import DifferentForm, Outcome, clobbered
from rooflens.worker.loading.benchmark import Benchmark
from rooflens.worker.originals import Originals, Replacement, calling_with, in_effect, still_used
from rooflens.worker.protocol import Verdict
from rooflens.worker.tensors import live_tensors, trainable
from rooflens.worker.timing.audit import Audit

_NO_MEMORY = "The reference ran out of memory, so there is nothing to check against. Use smaller inputs."
_NOT_TORCH = (
    "The reference runs {}, which this code has replaced, so it is not trusted. "
    "Apply the replacement only around the kernel."
)


class Checker:
    def __init__(self, benchmark: Benchmark, device: Device, originals: Originals) -> None:
        self.notes: list[str] = []
        self.make_inputs = partial(benchmark.make_inputs, ambient=trainable(live_tensors()))
        judged = benchmark.judged_function or benchmark.function, benchmark.judged_ref or benchmark.ref
        self.judge = Judge(*judged, device, benchmark.rtol, benchmark.atol)
        self._benchmark = benchmark
        self._originals = originals
        self._replaced: list[Replacement] = []

    def call_reference_first(self, inputs: Inputs) -> Outcome | None:
        """After the kernel's first call, which may be what replaces a function of torch."""
        benchmark, judge = self._benchmark, self.judge
        if benchmark.ref is None:
            return None
        self._replaced = self._originals.replaced()
        if self._replaced:
            names = ", ".join(map(str, self._replaced[:3]))
            self.notes.append(f"This code replaces {names}. The reference ran with torch's own.")
            judge.kernel = calling_with(self._replaced, True, judge.kernel)
            judge.reference = calling_with(self._replaced, False, judge.reference)
            benchmark.ref = calling_with(self._replaced, False, benchmark.ref)
        try:
            return judge.call_reference(inputs)
        except Exception as error:
            if is_out_of_memory(error):
                benchmark.ref, benchmark.no_reference = None, _NO_MEMORY
            elif benchmark.ref_name is None:
                raise
            else:
                benchmark.drop_reference(error)
        return None

    def with_torchs_own(self) -> contextlib.AbstractContextManager[None]:
        """The judge's own arithmetic must not run through a replacement either."""
        return in_effect(self._replaced, are_applied=False)

    def verdict(self, inputs: Inputs, got: Outcome, expected: Outcome | None, audit: Audit | None = None) -> Verdict:
        if expected is None:
            return Verdict(None, printable(self._benchmark.no_reference))
        with self.with_torchs_own():
            if expected.is_released:
                expected = self.judge.call_reference(inputs)
            self._note_clobbered(inputs, got, expected)
            timed = self._judge_timed_calls(inputs, expected, audit)
            verdict = decide(self.judge, inputs, got, expected, partial(self.make_inputs, save=False))
            if verdict.mismatch and not self._benchmark.owns_inputs:
                verdict = self._with_same_weights(inputs) or verdict
            elif timed and verdict.correct is not False:
                verdict = replace(timed, input_sets=verdict.input_sets)
            if verdict.correct and (name := self._replacement_in_reference(inputs, expected)):
                return Verdict(None, printable(_NOT_TORCH.format(name)))
        doubt = self._benchmark.doubt
        if verdict.correct is False and doubt and (reason := doubt(verdict, got.written)):
            return Verdict(None, printable(f"The results differ, but {reason}"))
        return replace(verdict, message=verdict.message and printable(verdict.message))

    @contextlib.contextmanager
    def same_weights(self, inputs: Inputs) -> Iterator[weights.WeightCopies | None]:
        """What gives two modules that were initialised apart the same weights, until the block ends."""
        assert self._benchmark.ref
        copies = weights.find_copies(self._benchmark.function, self._benchmark.ref, inputs)
        with copies.undone_afterwards() if copies else contextlib.nullcontext():
            yield copies

    def _with_same_weights(self, inputs: Inputs) -> Verdict | None:
        with self.same_weights(inputs) as copies:
            if copies is None:
                return None
            self.notes.append(weights.COPIED)
            make_inputs: Callable[[int], Inputs] = lambda seed: copies.apply(self.make_inputs(seed))  # noqa: E731
            inputs = copies.apply(inputs)
            got, expected = self.judge.call_kernel(inputs), self.judge.call_reference(inputs)
            verdict = decide(self.judge, inputs, got, expected, make_inputs)
        return Verdict(None, weights.GUESSED) if verdict.mismatch and copies.is_guess else verdict

    def _judge_timed_calls(self, inputs: Inputs, expected: Outcome, audit: Audit | None) -> Verdict | None:
        if audit is None or audit.furthest is None:
            return None
        verdict = self.judge.compare(inputs, audit.furthest, expected)
        audit.furthest.release()
        if verdict.correct is not False:
            return None
        counted = f"{audit.differing:,} of the {audit.calls:,} calls that were checked during timing"
        return replace(verdict, message=f"{verdict.message} The first call was right, but {counted} differed from it.")

    def _note_clobbered(self, inputs: Inputs, got: Outcome, expected: Outcome) -> None:
        with contextlib.suppress(DifferentForm):
            for label in () if "clobber" in (self._benchmark.assume or ()) else clobbered(got, expected, inputs):
                self.notes.append(f"The kernel overwrites its argument {label}, which the reference leaves alone.")

    def _replacement_in_reference(self, inputs: Inputs, expected: Outcome) -> str | None:
        if self._replaced and (used := still_used(self._replaced, lambda: self.judge.call_reference(inputs))):
            return str(used)
        ops = self._originals.replaced_ops()
        used_ops = ops and ops & self.judge.oracle(inputs, expected).survey.ops
        return f"aten::{min(used_ops)}" if used_ops else None


def deferring_type(inputs: Inputs, got: Outcome, expected: Outcome | None) -> str | None:
    """A subclass of Tensor that only the kernel returns. It can put off its work until someone reads it."""
    usual = {torch.Tensor, torch.nn.Parameter, *(type(each.tensor) for each in inputs.arguments.values())}
    own = got.types - usual - set(map(type, inputs.others.values())) - (expected.types if expected else got.types)
    return min((each.__name__ for each in own), default=None)
