"""A case as its trials see it: inputs that are changed and put back, and how the kernel does on them unchanged."""

from __future__ import annotations

import contextlib
import copy
import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch

from rooflens.worker.failures import OutOfBounds, cause_of, stack_of, summarize
from rooflens.worker.hazards import edits
from rooflens.worker.hazards.arguments import ArgumentRoles
from rooflens.worker.hazards.deviation import Deviation
from rooflens.worker.hazards.edits import AwkwardInput
from rooflens.worker.inputs import Inputs, seed_everything
from rooflens.worker.judge.calls import Judge
from rooflens.worker.judge.outcome import DifferentForm, Outcome, clobbered, pair_up
from rooflens.worker.judge.survey import Survey, take_survey
from rooflens.worker.judge.weights import tensors_used
from rooflens.worker.poison import PoisonEmpty
from rooflens.worker.protocol import BREAKS_ON, Hazard
from rooflens.worker.tensors import is_constant

SLOWEST_RETIMED_US = 1e6

_GPU_FAULT = re.compile("illegal memory access|misaligned address|illegal instruction|Memory access fault")
_RANDOM = re.compile("rand|bernoulli|dropout|normal_|uniform|multinomial|exponential")
# Errors that an unforeseen input causes deep inside a library. Any other is taken as the kernel's refusal.
_ACCIDENT = re.compile(
    "tensor of 0 elements|non-zero size|out of bounds|out of range|invalid configuration argument|ZeroDivisionError"
    "|non-negative"
)


class TrialSubject:
    def __init__(
        self, judge: Judge, inputs: Inputs, got: Outcome, expected: Outcome | None, is_interpreted: bool
    ) -> None:
        """With no `expected`, the kernel is held to its own result, so only changes that keep the values apply."""
        self.judge = judge
        self.inputs = inputs
        self.got = got
        self.is_interpreted = is_interpreted
        self.has_reference = expected is not None
        self.expected = expected or got
        self.shrinking: AwkwardInput | None = None  # what made these inputs from the factory's
        self.redrawn: list[str] = []
        self.namespace: Mapping[str, Any] = {}
        self._deviation = Deviation(inputs, got, self.expected, judge.oracle(inputs, expected) if expected else None)

    @cached_property
    def roles(self) -> ArgumentRoles:
        judge, inputs = self.judge, self.inputs
        reference = judge.reference if self.has_reference else None
        survey = take_survey(reference, inputs) if reference else Survey()
        uses = [tensors_used(each, inputs) if each and reference else {} for each in (judge.kernel, reference)]
        filled = {pair.kernel_label for pair in pair_up(self.got, self.expected, inputs)} | {*self.got.aliases.values()}
        slowest_us = max(self.got.microseconds, self.expected.microseconds)
        if reference and slowest_us < SLOWEST_RETIMED_US:  # a first call also imports and compiles
            slowest_us = max(self.call().microseconds, judge.call_reference(inputs).microseconds)
        return ArgumentRoles(
            inputs,
            self.got,
            filled,
            reference_writes=self.expected.written,
            survey=survey,
            redrawn=self.redrawn,
            kernel_uses=uses[0],
            reference_uses=uses[1],
            namespace=self.namespace,
            seconds=slowest_us / 1e6,
        )

    @cached_property
    def is_repeatable(self) -> bool:
        """Whether anything says what a call should give: a reference, or else a kernel that draws nothing at random."""
        ops = () if self.has_reference else take_survey(self.judge.kernel, self.inputs).ops
        return not any(map(_RANDOM.search, ops)) and (self.has_reference or not self.failure(self.call))

    def call(self, poison: PoisonEmpty | None = None) -> Outcome:
        return self.judge.call_kernel(self.inputs, poison)

    def failure(self, call: Callable[[], Outcome]) -> str | None:
        """How a call on the given inputs goes wrong, if it does."""
        try:
            return self._difference(self.inputs, call(), self.expected, None)
        except Exception as error:
            return str(stray) if (stray := cause_of(error, OutOfBounds)) else None

    def try_input(
        self, awkward: AwkwardInput, around_kernel: Callable[[Hazard], contextlib.AbstractContextManager[object]]
    ) -> list[Hazard] | None:
        """None if the reference accepts neither the input nor its fallback.

        `around_kernel` is given the hazard that it would be if the process died inside.
        """
        hazards = self._try(awkward, around_kernel)
        return self.try_input(awkward.fallback, around_kernel) if hazards is None and awkward.fallback else hazards

    def clobbers(self, inputs: Inputs, got: Outcome, expected: Outcome, on: str = "") -> list[Hazard]:
        message = (
            "The kernel overwrites {0}{1}, and the reference does not. A caller that still needs {0} gets other values."
        )
        labels = clobbered(got, expected, inputs)
        scratch = [label for label in labels if is_constant(inputs.arguments[label].original())]
        data = [label for label in labels if label not in scratch]
        return [Hazard("clobber", f"overwrites {label}", message.format(label, on)) for label in data[:1]]

    def _try(
        self, awkward: AwkwardInput, around_kernel: Callable[[Hazard], contextlib.AbstractContextManager[object]]
    ) -> list[Hazard] | None:
        with self._changed(awkward) as inputs:
            expected = self._expected(inputs, awkward) if inputs else None
            if inputs is None or expected is None:
                return None
            try:
                with around_kernel(self._hazard(awkward, "The process crashed.")):
                    got = self.judge.call_again(inputs, expected)
            except Exception as error:
                return self._raised(awkward, error)
            if found := self._difference(inputs, got, expected, awkward):
                return [self._hazard(awkward, found), *self._unwritten_on(awkward, inputs, expected)]
            with contextlib.suppress(DifferentForm):
                return self.clobbers(inputs, got, expected, f" on {awkward.summary}") if self.has_reference else []
            return []

    def _unwritten_on(self, awkward: AwkwardInput, inputs: Inputs, expected: Outcome) -> list[Hazard]:
        """For an input that breaks the kernel: the cause, if zeros in new memory repair it."""
        zeros = PoisonEmpty("zeros")
        with contextlib.suppress(Exception):
            if not self._difference(inputs, self.judge.call_kernel(inputs, zeros), expected, awkward) and zeros.filled:
                return [shown_on(unwritten_memory(), awkward)]
        return []

    @contextlib.contextmanager
    def _changed(self, awkward: AwkwardInput) -> Iterator[Inputs | None]:
        tensors, given = self._tensors(awkward), self.inputs
        outside = Inputs({label: tensor for label, tensor in tensors.items() if label not in given.arguments})
        try:
            if awkward.kind == "size":  # growing draws new elements
                seed_everything(0)
            inputs = None
            with contextlib.suppress(RuntimeError):  # as for a broadcast view, which cannot be written
                edits.apply(awkward.edits, tensors)
                named = copy.copy(given.named)
                named.update(awkward.numbers)
                inputs = Inputs(named, given.ambient)
            for each in (given, outside):
                each.mark_changed()
            yield inputs
        finally:
            for each in (given, outside):
                with contextlib.suppress(RuntimeError):  # after a GPU fault this fails too, and would lose the hazard
                    each.restore()
                each.mark_changed()

    def _tensors(self, awkward: AwkwardInput) -> dict[str, torch.Tensor]:
        tensors = {label: each.tensor for label, each in self.inputs.arguments.items()}
        return {**tensors, **self.roles.fresh_weights} if awkward.kind == "parameters" else tensors

    def _expected(self, inputs: Inputs, awkward: AwkwardInput) -> Outcome | None:
        if not self.has_reference:
            return self.expected
        try:
            expected = self.judge.call_reference(inputs, PoisonEmpty())
        except Exception:
            return None
        if awkward.must_matter and expected.digest().matches(self.expected.digest()):
            return None
        return expected if awkward.rule == "special" or self._deviation.accepts(expected) else None

    def _difference(self, inputs: Inputs, got: Outcome, expected: Outcome, awkward: AwkwardInput | None) -> str | None:
        """The cheap test comes first, since most trials pass it."""
        rule = awkward.rule if awkward and self.has_reference else "strict" if self.has_reference else "gross"
        case = inputs, got, expected, rule, bool(awkward and awkward.shrinks_result)
        try:
            if not self._deviation.is_broken(*case):
                return None
        except DifferentForm as problem:
            return str(problem)
        if not self.has_reference:
            return "Its result is not what it gives for the benchmark's own inputs."
        oracle = self.judge.oracle(inputs, expected)
        verdict = self.judge.compare(inputs, got, expected, oracle)
        if verdict.correct is not False or (rule != "strict" and not self._deviation.is_broken(*case, oracle)):
            return None
        return None if awkward and self._is_references_fault(awkward, oracle.survey) else verdict.message

    def _is_references_fault(self, awkward: AwkwardInput, survey: Survey) -> bool:
        """Whether it made an integer of NaN, or kept a constant that was computed from the old size."""
        length = awkward.old_length
        constants = {1 / length, length**-0.5, length**0.5, *[length] * (length > 8)} if length else set()
        passed = [each for each in self.inputs.named.values() if type(each) is float]
        return survey.casts_nan or any(
            abs(number - constant) < 1e-9 for number in survey.factors - {*passed} for constant in constants
        )

    def _raised(self, awkward: AwkwardInput, error: Exception) -> list[Hazard]:
        stray, summary = cause_of(error, OutOfBounds), summarize(error)
        is_accident = awkward.group in ("empty", "ignored") and _ACCIDENT.search(summary) and not _is_deliberate(error)
        if not (stray or is_accident or _GPU_FAULT.search(summary)):
            return []
        found = str(stray) if stray else f"The kernel raises {summary.splitlines()[0].rstrip('.'):.300}."
        return [replace(self._hazard(awkward, found), frames=stack_of(error))]

    def _hazard(self, awkward: AwkwardInput, found: str) -> Hazard:
        named, tensors = self.inputs.named, self._tensors(awkward)
        steps = [each for each in (self.shrinking, awkward) if each]
        lines = [line for step in steps for line in edits.statements(step, tensors, edits.variables(named))]
        shown = "; ".join(lines[:4]) + "; …" * (len(lines) > 4)
        message = f"It breaks on {awkward.description}. {found} The input: {shown}"
        has_names = all(self.roles.has_name(label) for edit in awkward.edits for label in edit.labels)
        body = edits.factory_body(named, lines) if has_names else None
        return Hazard(awkward.kind, BREAKS_ON + awkward.summary, message, reproduce=body)


def unwritten_memory() -> Hazard:
    message = "The result depends on what torch.empty happened to hold. Start from torch.zeros, or write it first."
    return Hazard("undefined", "reads unwritten memory", message)


def shown_on(hazard: Hazard, awkward: AwkwardInput) -> Hazard:
    return replace(hazard, message=f"{hazard.message} It shows on {awkward.description}.")


def _is_deliberate(error: Exception) -> bool:
    return (traceback.extract_tb(error.__traceback__)[-1].line or "").startswith(("raise ", "assert "))
