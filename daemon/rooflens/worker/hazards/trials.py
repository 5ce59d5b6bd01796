"""Plans a case's trials, and runs them in order until the time is up."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from rooflens.worker.hazards import awkward, sanitizer, sizes
from rooflens.worker.hazards.edits import AwkwardInput
from rooflens.worker.hazards.subject import TrialSubject, shown_on, unwritten_memory
from rooflens.worker.poison import PoisonEmpty
from rooflens.worker.protocol import (
    BREAKS_ON,
    Emit,
    Hazard,
    HazardKind,
    TrialEnded,
    TrialsJob,
    TrialsPlanned,
    TrialStarted,
)

_MASKED = (
    "This load has a mask and no `other`, so Triton leaves the masked lanes undefined, and they reach the result. "
    "Give `other=` a value that does no harm, or drop the lanes with tl.where."
)


@dataclass
class Trial:
    run: Callable[[], Sequence[Hazard] | None]  # None where it did not count
    given: AwkwardInput | None = None


class Trials:
    def __init__(self, job: TrialsJob, subject: TrialSubject, owns_inputs: bool, scratch: str, emit: Emit) -> None:
        self._job = job
        self._subject = subject
        self._is_interpreted = subject.is_interpreted
        self._owns_inputs = owns_inputs
        self._scratch = scratch
        self._emit = emit
        self._deadline = time.monotonic() + job.seconds
        self._left_out: list[str] = []
        self._found: set[tuple[HazardKind, str]] = set()  # with the group of the input, or else the summary
        self._number = job.first
        self._trials = self._plan()

    def run(self) -> None:
        subject = self._subject
        self._emit(TrialsPlanned(len(self._trials), self._left_out))
        while self._number < len(self._trials) and time.monotonic() < self._deadline:
            trial = self._trials[self._number]
            self._emit(TrialStarted(self._number, None))
            found = None if trial.given and self._is_explained(trial.given) else trial.run()
            hazards = [each for each in found or () if self._is_new(each, trial.given)]
            self._emit(TrialEnded(self._number, found is not None, hazards))
            self._number += 1
            # After a GPU fault or a stray store the next trials would be spoilt, so a new process takes them.
            subject.judge.device.synchronize()
            if hazards and trial.given and not self._is_interpreted and subject.failure(subject.call):
                return

    def _is_explained(self, given: AwkwardInput) -> bool:
        return (given.kind, given.group) in self._found or any(kind == given.after for kind, _ in self._found)

    def _is_new(self, hazard: Hazard, given: AwkwardInput | None) -> bool:
        key = hazard.kind, given.group if given and hazard.summary.startswith(BREAKS_ON) else hazard.summary
        is_new = key not in self._found and hazard.kind not in self._job.assume
        self._found.add(key)
        return is_new

    def _plan(self) -> list[Trial]:
        subject, job = self._subject, self._job
        if subject.shrinking:
            self._left_out.append(f"The inputs were cut down for the trials, to a size of {subject.shrinking.summary}.")
        trials = [Trial(self._inspect)] if self._is_interpreted else []
        if not subject.is_repeatable:
            self._left_out.append("A kernel whose result varies from call to call cannot be tried on other inputs.")
            return trials
        trials += [Trial(self._masked_lanes)] if self._is_interpreted else []
        if subject.has_reference and not job.interpreter_only:
            trials.append(Trial(lambda: subject.clobbers(subject.inputs, subject.got, subject.expected)))
        trials.append(Trial(self._unwritten))
        if job.interpreter_only:
            return trials
        by_kind = [[each for each in inputs if each.kind not in job.assume] for inputs in self._awkward_inputs()]
        in_turns = (each for step in itertools.zip_longest(*by_kind) for each in step if each)
        ordered = sorted(in_turns, key=lambda each: each.after is not None)
        trials += [Trial(partial(self._try, each), each) for each in ordered]
        if job.is_thorough and subject.judge.device.describe().kind == "cuda":
            trials += self._sanitizers()
        return trials

    def _awkward_inputs(self) -> Iterator[Sequence[AwkwardInput]]:
        subject, roles = self._subject, self._subject.roles
        yield awkward.layouts(roles)
        if not subject.has_reference:
            self._left_out.append("Other values and sizes need a reference that the kernel agrees with.")
        elif subject.inputs.has_graph:
            self._left_out.append(
                "Other values and sizes were not tried, as the forward pass has saved the given ones."
            )
        elif roles.derived:
            self._left_out.append(
                f"Other values and sizes were not tried: only the kernel takes {roles.derived}, "
                "which may have been computed from the other arguments."
            )
        else:
            yield [*awkward.values(roles), *(awkward.special_values(roles) if self._job.is_thorough else ())]
            yield [*awkward.parameters(roles), *awkward.stale_outputs(roles)]
            if self._owns_inputs:
                self._left_out.append("Other sizes were not tried, as the script's closure fixes them. Use --sweep.")
            else:
                yield [*sizes.sizes(roles), *(sizes.empty_batch(roles) if self._job.is_thorough else ())]

    def _sanitizers(self) -> list[Trial]:
        if (program := sanitizer.find()) is None:
            self._left_out.append(sanitizer.NOT_INSTALLED)
            return []

        def run(tool: str) -> list[Hazard] | None:
            try:
                return sanitizer.run(program, tool, self._job, self._scratch, self._deadline - time.monotonic())
            except sanitizer.SanitizerFailed as error:
                self._left_out.append(str(error))
                self._emit(TrialsPlanned(len(self._trials), self._left_out))
                return None

        return [Trial(partial(run, tool)) for tool in sanitizer.KINDS]

    def _try(self, given: AwkwardInput) -> list[Hazard] | None:
        inspected: list[Hazard] = []
        is_inspected = given.is_inspected and self._is_interpreted

        @contextlib.contextmanager
        def around_kernel(crash: Hazard) -> Iterator[None]:
            self._emit(TrialStarted(self._number, crash))
            try:
                with _inspecting(inspected) if is_inspected else contextlib.nullcontext():
                    yield
            finally:
                self._emit(TrialStarted(self._number, None))

        hazards = self._subject.try_input(given, around_kernel)
        known = {kind for kind, _ in self._found}
        inspected = [shown_on(each, given) for each in inspected if each.kind not in known]
        return None if hazards is None else hazards + inspected

    def _inspect(self) -> list[Hazard]:
        found: list[Hazard] = []
        with _inspecting(found):
            self._subject.call()
        return found

    def _masked_lanes(self) -> list[Hazard]:
        from rooflens.worker.interpreter import accesses, undefined

        def fails_with(lanes: undefined.MaskedLanes) -> bool:
            with accesses.inspecting([lanes]):
                return subject.failure(subject.call) is not None

        subject, every = self._subject, undefined.MaskedLanes(lambda _: True)
        if not (fails_with(every) and every.loads):
            return []
        sites = itertools.takewhile(lambda _: time.monotonic() < self._deadline, every.loads)
        guilty = next((site for site in sites if fails_with(undefined.MaskedLanes(site.__eq__))), None)
        return [Hazard("undefined", "uses undefined lanes", _MASKED, every.loads[guilty or next(iter(every.loads))])]

    def _unwritten(self) -> list[Hazard]:
        """The verdict has had NaN in new floats. Integers are filled only here, since a wild index may crash."""
        subject, poison = self._subject, PoisonEmpty("all")
        hazard = unwritten_memory()
        self._emit(TrialStarted(self._number, hazard))
        if not (subject.failure(lambda: subject.call(poison)) and poison.filled):
            return []
        if subject.failure(lambda: subject.call(PoisonEmpty("zeros"))):
            return []
        if self._is_interpreted:
            from rooflens.worker.interpreter import undefined

            hazard.frames = undefined.first_unwritten_read(subject.judge, subject.inputs, "all")
        return [hazard]


@contextlib.contextmanager
def _inspecting(found: list[Hazard]) -> Iterator[None]:
    # These need NumPy and Triton, which the worker must start without.
    from rooflens.worker.interpreter import accesses, grids, offsets, races

    inspectors = [races.Races(), offsets.Offsets(), grids.Grids()]
    with accesses.inspecting(inspectors):
        yield
    found += [hazard for each in inspectors for hazard in each.hazards]
