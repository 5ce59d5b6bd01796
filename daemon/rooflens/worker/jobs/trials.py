"""The trials job: looks for hazards in one case, in a process of its own, so that a crash cannot lose the result."""

from __future__ import annotations

import contextlib
import sys
from dataclasses import replace
from typing import Any

from rooflens.worker.failures import own_frames, printable
from rooflens.worker.hazards import edits, sizes
from rooflens.worker.hazards.subject import TrialSubject
from rooflens.worker.hazards.trials import Trials
from rooflens.worker.inputs import Inputs
from rooflens.worker.interpreter.watch import Watch
from rooflens.worker.judge.checker import Checker
from rooflens.worker.loading.benchmark import Benchmark
from rooflens.worker.loading.cases import load, offer_device, wanted_device
from rooflens.worker.loading.workspace import Workspace
from rooflens.worker.lock import DeviceLock
from rooflens.worker.locked_device import LockedDevice
from rooflens.worker.originals import Originals
from rooflens.worker.protocol import Emit, Event, Hazard, TrialEnded, TrialsJob, TrialsPlanned, TrialStarted

MOST_BYTES = 16 << 20  # larger inputs are cut down, where the kernel is still right on them
MOST_UNCUT_BYTES = 128 << 20
_TOO_LARGE = "The inputs are too large for trials, and the kernel is not right on a part of them. Sweep a smaller size."


def run(job: TrialsJob, scratch: str, emit: Emit) -> None:
    held = LockedDevice(wanted_device(job.device, job.selector), DeviceLock(emit))
    offer_device(held.device, job.selector)
    workspace, interpreter = Workspace(job.tree, job.selector.path, scratch, lambda _: None), Watch()
    originals = Originals(held.device)
    interpreter.checks_bounds = False
    build = load(job.selector, workspace)[job.selector.index].build
    interpreter.checks_bounds = True
    assert build
    benchmark = build(held.device)
    job = replace(job, assume=[*job.assume, *(benchmark.assume or ())])
    checker = Checker(benchmark, held.device, originals)

    def emit_mapped(event: Event) -> None:
        def mapped(hazard: Hazard) -> Hazard:
            frames = own_frames(hazard.frames, scratch, job.tree.root)
            return replace(hazard, summary=printable(hazard.summary), message=printable(hazard.message), frames=frames)

        if isinstance(event, TrialEnded):
            event = replace(event, hazards=list(map(mapped, event.hazards)))
        emit(replace(event, crash=mapped(event.crash)) if isinstance(event, TrialStarted) and event.crash else event)

    with contextlib.ExitStack() as stack:
        launches = interpreter.launches
        subject = _subject(job, benchmark, checker, stack)
        if subject is None:
            emit(TrialsPlanned(0, [_TOO_LARGE]))
            return
        before = interpreter.launches
        is_interpreted = (
            before > launches and subject.judge.call_kernel(subject.inputs) and interpreter.launches > before
        )
        subject.namespace = _globals_of(job.selector.path)
        trials = Trials(job, subject, bool(is_interpreted), benchmark.owns_inputs, scratch, emit_mapped)
        if subject.shrinking:
            trials.left_out.append(
                f"The inputs were cut down for the trials, to a size of {subject.shrinking.summary}."
            )
        with checker.with_torchs_own():
            trials.run()


def _subject(
    job: TrialsJob, benchmark: Benchmark, checker: Checker, stack: contextlib.ExitStack
) -> TrialSubject | None:
    inputs = checker.make_inputs(0, save=False)
    may_cut = inputs.nbytes > MOST_BYTES and not (benchmark.owns_inputs or inputs.has_graph)
    if shrinking := sizes.shrunk(inputs, MOST_BYTES) if may_cut else None:
        is_too_large = inputs.nbytes > MOST_UNCUT_BYTES
        edits.apply(shrinking.edits, {label: each.tensor for label, each in inputs.arguments.items()})
        inputs.named.update(shrinking.numbers)
        inputs = Inputs(inputs.named, inputs.ambient)
        with contextlib.suppress(Exception):
            if subject := _if_right(job, checker, inputs, stack):
                subject.shrinking = shrinking
                return subject
        if is_too_large:
            return None
        inputs = checker.make_inputs(0, save=False)
    if inputs.nbytes > MOST_UNCUT_BYTES:
        return None
    inputs.save()
    other = None if benchmark.owns_inputs else checker.make_inputs(1, save=False)
    redrawn = other.differing_from(inputs) if other else []
    inputs.restore()
    subject = _if_right(job, checker, inputs, stack) or TrialSubject(
        checker.judge, inputs, checker.judge.call_kernel(inputs), None
    )
    subject.redrawn = redrawn
    return subject


def _if_right(job: TrialsJob, checker: Checker, inputs: Inputs, stack: contextlib.ExitStack) -> TrialSubject | None:
    judge = checker.judge
    got = judge.call_kernel(inputs)
    expected = checker.call_reference_first(inputs) if job.has_reference else None
    if expected is None:
        return TrialSubject(judge, inputs, got, None)
    if judge.compare(inputs, got, expected).correct is False:
        if (copies := stack.enter_context(checker.same_weights(inputs))) is None:
            return None
        inputs = copies.apply(inputs)
        got, expected = judge.call_kernel(inputs), judge.call_reference(inputs)
        if judge.compare(inputs, got, expected).correct is False:
            return None
    return TrialSubject(judge, inputs, got, expected)


def _globals_of(path: str) -> dict[str, Any]:
    modules = (vars(module) for module in list(sys.modules.values()) if hasattr(module, "__dict__"))
    return next((each for each in modules if each.get("__file__") == path), {})
