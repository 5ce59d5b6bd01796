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
from rooflens.worker.counting.work import find_work
from rooflens.worker.failures import printable
from rooflens.worker.inputs import Inputs
from rooflens.worker.interpreter.watch import Watch
from rooflens.worker.judge import weights
from rooflens.worker.judge.outcome import Outcome, restorer
from rooflens.worker.judge.trials import Judge
from rooflens.worker.loading.benchmark import Benchmark
from rooflens.worker.locked_device import LockedDevice
from rooflens.worker.protocol import Activity, Emit, Measured, Stage, Timing, Verdict, Work
from rooflens.worker.tensors import live_tensors, trainable
from rooflens.worker.timing.sampler import REFERENCE_SLACK, Sampler, TimedFunction

SLOWEST_WATCHED_US = 2e6  # watching takes two more calls


class _FirstCalls(NamedTuple):
    inputs: Inputs
    got: Outcome
    expected: Outcome | None
    kernel_is_interpreted: bool


class Measurement:
    def __init__(self, benchmark: Benchmark, held: LockedDevice, interpreter: Watch, emit: Emit) -> None:
        self._benchmark = benchmark
        self._held = held
        self._interpreter = interpreter
        self._emit = emit
        self._notes = list(benchmark.notes)
        self._make_inputs = partial(benchmark.make_inputs, ambient=trainable(live_tensors()))
        self._judge = Judge(benchmark.function, benchmark.ref, held.device, benchmark.rtol, benchmark.atol)

    def run(self, locate: Locate = str, describe_effects: Callable[[], str | None] = lambda: None) -> Measured:
        first, timing = self._call_first(), None
        inputs, written = first.inputs, list(first.got.written)
        signature = self._benchmark.signature(inputs)
        if not first.kernel_is_interpreted:
            self._emit(Stage("timing"))
            timing = self._time(inputs, first.got, None if self._interpreter.launches else first.expected)
            self._note_constant_inputs(inputs)
        effects = describe_effects()  # before judging has any of its own

        self._emit(Stage("checking"))
        verdict = self._decide(first)
        del first
        done = self._watch(inputs, timing, locate) if timing else None
        work = find_work(self._benchmark, inputs, self._held.device, done.resources if done else [], written)
        measured = self._measured(inputs, verdict, timing, work)
        measured.signature, measured.effects, measured.activity = signature, effects, done
        return measured

    def check(self) -> Measured:
        """The verdict alone: nothing is timed or counted."""
        first = self._call_first()
        return self._measured(first.inputs, self._decide(first), None, Work())

    def _call_first(self) -> _FirstCalls:
        self._emit(Stage("first call"))
        inputs = self._make_inputs(0)
        self._held.follow(inputs)
        self._judge.device = self._held.device
        got = self._judge.call_kernel(inputs)
        self._held.follow(inputs, got)
        self._judge.device = self._held.device
        is_interpreted = self._interpreter.launches > 0
        expected = self._judge.call_reference(inputs) if self._benchmark.ref else None
        return _FirstCalls(inputs, got, expected, is_interpreted)

    def _decide(self, first: _FirstCalls) -> Verdict:
        if first.expected is None:
            return Verdict(None, self._benchmark.no_reference)
        verdict = self._judge.decide(first.inputs, first.got, first.expected, self._make_inputs)
        if verdict.mismatch:
            verdict = self._with_same_weights(first.inputs) or verdict
        if verdict.mismatch and self._benchmark.doubt:
            return Verdict(None, printable(f"The results differ, but {self._benchmark.doubt}"))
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
            return self._judge.decide(inputs, got, expected, lambda seed: copies.apply(self._make_inputs(seed)))

    def _measured(self, inputs: Inputs, verdict: Verdict, timing: Timing | None, work: Work) -> Measured:
        notes = [
            printable(note)
            for note in dict.fromkeys(self._held.notes + self._notes + self._interpreter.notes + self._judge.notes)
        ]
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
