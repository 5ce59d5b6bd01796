"""Makes the subject of the trials: inputs that are small enough, and a first call of each side on them."""

from __future__ import annotations

import contextlib

from rooflens.worker.hazards import edits, sizes
from rooflens.worker.hazards.subject import TrialSubject
from rooflens.worker.inputs import Inputs
from rooflens.worker.interpreter.watch import Watch
from rooflens.worker.judge.checker import Checker
from rooflens.worker.judge.outcome import Outcome

MOST_BYTES = 16 << 20  # larger inputs are cut down, where the kernel is still right on them
MOST_UNCUT_BYTES = 128 << 20
TOO_LARGE = "The inputs are too large for trials, and the kernel is not right on a part of them. Sweep a smaller size."


class SubjectBuilder:
    def __init__(self, checker: Checker, interpreter: Watch, has_reference: bool, stack: contextlib.ExitStack) -> None:
        """`stack` undoes any copying of weights."""
        self._checker = checker
        self._interpreter = interpreter
        self._has_reference = has_reference
        self._stack = stack

    def build(self, owns_inputs: bool) -> TrialSubject | None:
        """None if the inputs are too large."""
        make_inputs = self._checker.make_inputs
        other = None if owns_inputs else make_inputs(1, save=False)  # a script's set-up may be slow
        inputs = make_inputs(0, save=False)
        redrawn, size = other.differing_from(inputs) if other else [], inputs.nbytes
        del other
        subject = None
        if size > MOST_BYTES and not (owns_inputs or inputs.has_graph):
            subject = self._cut_down(inputs)
            inputs = inputs if subject or size > MOST_UNCUT_BYTES else make_inputs(0, save=False)
        if subject is None and size <= MOST_UNCUT_BYTES:
            inputs.save()
            subject = self._first_calls(inputs)
        if subject:
            subject.redrawn = redrawn
        return subject

    def _cut_down(self, inputs: Inputs) -> TrialSubject | None:
        if (shrinking := sizes.shrunk(inputs, MOST_BYTES)) is None:
            return None
        with contextlib.suppress(Exception):
            edits.apply(shrinking.edits, {label: each.tensor for label, each in inputs.arguments.items()})
            inputs.named.update(shrinking.numbers)
            subject = self._first_calls(Inputs(inputs.named, inputs.ambient))
            subject.shrinking = shrinking
            return subject if subject.has_reference == self._has_reference else None
        return None

    def _first_calls(self, inputs: Inputs) -> TrialSubject:
        judge, launches = self._checker.judge, self._interpreter.launches
        got = judge.call_kernel(inputs)
        is_interpreted = self._interpreter.launches > launches
        expected = self._checker.call_reference_first(inputs) if self._has_reference else None
        if self._differ(inputs, got, expected):
            if copies := self._stack.enter_context(self._checker.same_weights(inputs)):
                inputs = copies.apply(inputs)
                got, expected = judge.call_kernel(inputs), judge.call_reference(inputs)
            expected = expected if copies and not self._differ(inputs, got, expected) else None
        return TrialSubject(judge, inputs, got, expected, is_interpreted)

    def _differ(self, inputs: Inputs, got: Outcome, expected: Outcome | None) -> bool:
        return expected is not None and self._checker.judge.compare(inputs, got, expected).correct is False
