"""Times, judges and counts one case.

Timing comes first, because judging and counting watch torch's ops, and that leaves a process slower.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from rooflens.worker import activity
from rooflens.worker.compiling.triton_kernels import Locate
from rooflens.worker.counting.work import add_own_counts, find_work
from rooflens.worker.failures import UsageError, printable
from rooflens.worker.inputs import Inputs
from rooflens.worker.interpreter.watch import Watch
from rooflens.worker.judge import weights
from rooflens.worker.judge.outcome import Outcome, restorer
from rooflens.worker.judge.trials import Judge
from rooflens.worker.loading import on_host
from rooflens.worker.loading.benchmark import Benchmark
from rooflens.worker.locked_device import LockedDevice
from rooflens.worker.protocol import NO_LAUNCH, Activity, Emit, Measured, Stage, Timing, Verdict, Work
from rooflens.worker.tensors import live_tensors, trainable
from rooflens.worker.timing.sampler import REFERENCE_SLACK, Sampler, TimedFunction

SLOWEST_WATCHED_US = 2e6  # watching takes two more calls
INTERPRETED = "Checked, not timed: Triton ran under its interpreter on the CPU, which says nothing of speed on a GPU."
UNCOMPILED = "Checked, not timed: with no GPU to compile for, the code that was given to torch.compile ran as written."


class _FirstCalls(NamedTuple):
    inputs: Inputs
    got: Outcome
    expected: Outcome | None
    not_timed: str | None  # why not
    times_reference: bool


class Measurement:
    def __init__(self, benchmark: Benchmark, held: LockedDevice, interpreter: Watch, emit: Emit) -> None:
        self._benchmark = benchmark
        self._held = held
        self._interpreter = interpreter
        self._emit = emit
        self._notes: list[str] = []
        self._first: _FirstCalls | None = None
        self._make_inputs = partial(benchmark.make_inputs, ambient=trainable(live_tensors()))
        judged = benchmark.judged_function or benchmark.function, benchmark.judged_ref or benchmark.ref
        self._judge = Judge(*judged, held.device, benchmark.rtol, benchmark.atol)

    def call_first(self, must_launch: bool = False) -> _FirstCalls:
        """The first call of the kernel and of its reference. `run` and `check` make them if they are still due."""
        self._emit(Stage("first call"))
        benchmark, limit = self._benchmark, self._interpreter.limit
        with limit.allocations(self._held.device):
            inputs = self._make_inputs(0)
        self._held.follow(inputs)
        self._judge.device = self._held.device
        got, not_timed = self._call(self._judge.call_kernel, inputs)
        if must_launch and not_timed != INTERPRETED:
            raise UsageError(NO_LAUNCH)
        if not not_timed and limit.is_slow_to_time(got.microseconds / 1e6):  # it may have been importing
            limit.check_call(self._judge.call_kernel(inputs).microseconds / 1e6)
        limit.end()
        self._held.follow(inputs, got)
        self._judge.device = self._held.device
        expected, reference_not_timed = None, None
        try:
            if benchmark.ref:
                expected, reference_not_timed = self._call(self._judge.call_reference, inputs)
        except Exception as error:
            if benchmark.ref_name is None:
                raise
            benchmark.drop_reference(error)
        times_reference = benchmark.times_ref and not reference_not_timed
        self._first = _FirstCalls(inputs, got, expected, benchmark.not_timed or not_timed, times_reference)
        return self._first

    def run(self, locate: Locate = str, describe_effects: Callable[[], str | None] = lambda: None) -> Measured:
        first, timing = self._first or self.call_first(), None
        self._first = None  # its outputs are freed before counting
        inputs, written, not_timed = first.inputs, list(first.got.written), first.not_timed
        signature = self._benchmark.signature(inputs)
        if not not_timed:
            self._emit(Stage("timing"))
            timing = self._time(inputs, first.got, first.expected if first.times_reference else None)
            self._note_constant_inputs(inputs)
        effects = describe_effects()  # before judging has any of its own
        self._emit(Stage("checking"))
        task_check = self._benchmark.task_check() if self._benchmark.task_check else None
        verdict = self._decide(first)
        del first
        self._benchmark.ref_may_differ &= not verdict.correct
        done = self._watch(inputs, timing, locate) if timing else None
        work = find_work(self._benchmark, inputs, self._held.device, done.resources if done else [], written)
        if timing:
            self._notes += add_own_counts(work, self._benchmark)
        measured = self._measured(inputs, verdict, timing, work)
        measured.signature, measured.effects, measured.activity = signature, effects, done
        measured.not_timed, measured.task_check = not_timed, task_check
        measured.is_reference = self._benchmark.is_reference
        return measured

    def check(self) -> Measured:
        """The verdict alone: nothing is timed or counted."""
        first = self.call_first()
        return self._measured(first.inputs, self._decide(first), None, Work())

    def _call(self, call: Callable[[Inputs], Outcome], inputs: Inputs) -> tuple[Outcome, str | None]:
        """Also says why a time of this call would mean nothing."""
        launches, uncompiled = self._interpreter.launches, on_host.uncompiled_calls()
        outcome = call(inputs)
        if self._interpreter.launches > launches:
            return outcome, INTERPRETED
        return outcome, UNCOMPILED if on_host.uncompiled_calls() > uncompiled else None

    def _decide(self, first: _FirstCalls) -> Verdict:
        if first.expected is None:
            return Verdict(None, printable(self._benchmark.no_reference))
        verdict = self._judge.decide(first.inputs, first.got, first.expected, self._make_inputs)
        if verdict.mismatch and not self._benchmark.owns_inputs:
            verdict = self._with_same_weights(first.inputs) or verdict
        doubt = self._benchmark.doubt
        if verdict.correct is False and doubt and (reason := doubt(verdict, first.got.written)):
            return Verdict(None, printable(f"The results differ, but {reason}"))
        verdict.message = verdict.message and printable(verdict.message)
        return verdict

    def _with_same_weights(self, inputs: Inputs) -> Verdict | None:
        """The verdict once two modules that were initialised apart have the same weights."""
        assert self._benchmark.ref
        copies = weights.find_copies(self._benchmark.function, self._benchmark.ref, inputs)
        if copies is None:
            return None
        self._notes.append(weights.COPIED)
        with copies.undone_afterwards():
            inputs = copies.apply(inputs)
            got, expected = self._judge.call_kernel(inputs), self._judge.call_reference(inputs)
            verdict = self._judge.decide(inputs, got, expected, lambda seed: copies.apply(self._make_inputs(seed)))
        return Verdict(None, weights.GUESSED) if verdict.mismatch and copies.is_guess else verdict

    def _measured(self, inputs: Inputs, verdict: Verdict, timing: Timing | None, work: Work) -> Measured:
        sources = (self._held, self._benchmark, self._interpreter)
        every = [*on_host.notes(), *(note for each in sources for note in each.notes), *self._notes, *self._judge.notes]
        notes = list(map(printable, dict.fromkeys(every)))
        return Measured(self._held.device.describe(), inputs.describe(), verdict, timing, work, notes)

    def _watch(self, inputs: Inputs, timing: Timing, locate: Locate) -> Activity | None:
        if min(timing.kernel.samples_us) > SLOWEST_WATCHED_US:
            return None
        with self._held.device.memory_guard():
            return activity.watch(inputs.bind(self._benchmark.function), inputs.restore, locate)

    def _time(self, inputs: Inputs, got: Outcome, expected: Outcome | None) -> Timing:
        benchmark = self._benchmark
        cache = benchmark.cache or self._held.device.default_cache
        functions = [("kernel", benchmark.function, got)]
        if benchmark.ref and expected:
            functions.append(("reference", benchmark.ref, expected))
        # If either changes the inputs, both get them restored: the same conditions, and the same values.
        restore = restorer(inputs, [outcome for _, _, outcome in functions])
        timed = []
        for role, function, first in functions:
            timer = self._held.device.timer(inputs.bind(function), restore, cold=cache == "cold")
            timed.append(TimedFunction(timer, first.microseconds, 1.0 if role == "kernel" else REFERENCE_SLACK))
            self._notes += [f"The {role} {note}." for note in timer.notes]
        monitor = self._held.device.monitor()
        try:
            kernel, *reference = Sampler(timed, monitor.poll).run(benchmark.warmup, benchmark.iters)
        except BaseException:
            with contextlib.suppress(Exception):  # under `rooflens.measure` the tensors may be the caller's
                inputs.restore()
            raise
        notes, busy = monitor.finish()
        self._notes += notes
        inputs.restore()
        return Timing(kernel, reference[0] if reference else None, cache, restore is not None, busy)

    def _note_constant_inputs(self, inputs: Inputs) -> None:
        floats = [
            a.tensor for a in inputs.arguments.values() if a.tensor.is_floating_point() and not a.region.is_output
        ]
        large = [tensor.detach() for tensor in floats if tensor.numel() >= 1024 and tensor.element_size() > 1]
        if large and all(bool(tensor.amin() == tensor.amax()) for tensor in large):
            self._notes.append(
                "The inputs are constant. That hides indexing bugs, and can run faster than real data: use torch.randn."
            )
