"""The bench job: load a file, then time, judge and count one case.

Timing comes first, because judging and counting watch torch's ops, and that leaves a process slower.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

import rooflens
from rooflens.worker import activity, devices, environment, triton_interpreter
from rooflens.worker.compiling.triton_kernels import Locate
from rooflens.worker.counting.work import find_work
from rooflens.worker.effects import Effects
from rooflens.worker.failures import describe_failure, printable, user_frames
from rooflens.worker.inputs import Inputs, make_arguments
from rooflens.worker.judge.outcome import Outcome, restorer
from rooflens.worker.judge.trials import Judge
from rooflens.worker.loading import decorator
from rooflens.worker.loading.workspace import Workspace
from rooflens.worker.lock import DeviceLock
from rooflens.worker.protocol import Activity, BenchJob, Event, Loaded, Measured, Restart, Stage, Timing, Verdict, Work
from rooflens.worker.tensors import live_tensors, trainable
from rooflens.worker.timing.sampler import REFERENCE_SLACK, Sampler, TimedFunction

SLOWEST_WATCHED_US = 2e6  # watching takes two more calls

Emit = Callable[[Event], None]


def run(request: BenchJob, scratch: str, emit: Emit) -> None:
    device = devices.open_device(devices.choose(request.device))
    found = environment.describe(device.describe(), request.startup_env)
    lock = DeviceLock(emit)
    lock.move_to(device)
    offer_device(device)
    emit(Stage("loading"))
    workspace = Workspace(request, scratch, emit)
    effects = Effects(workspace)
    measurement: _Measurement | None = None
    try:
        points = load_points(request, workspace, emit)
        if points is None:
            return
        swept = sorted({key for point in points for key in point.params if key in request.sweep})
        workspace.reads.report()
        emit(Loaded([point.describe() for point in points], swept))
        if request.index < len(points):
            measurement = _Measurement(points[request.index], device, lock, emit, workspace.mirror.editor_path)
            measured = measurement.run(effects)
            workspace.reads.check_past()
            emit(replace(measured, environment=found))
    except BaseException as error:
        stray = triton_interpreter.out_of_bounds_cause(error)
        if stray and measurement:
            frames = user_frames(error, scratch, request.root)
            verdict = Verdict(False, str(stray), location=frames[-1] if frames else None)
            emit(Measured(device.describe(), [], verdict, None, Work(), []))
        else:
            emit(describe_failure(error, scratch, request.root))
    finally:
        workspace.reads.report()  # again, for what the kernel read or built as it ran


def load_points(request: BenchJob, workspace: Workspace, emit: Emit) -> list[decorator.LoadedCase] | None:
    """None where the file has to be loaded again, in a process that starts with the variables it set."""
    variables = dict(os.environ)
    points = decorator.load(request, workspace)
    changed = {k: v for k, v in environment.startup_variables().items() if variables.get(k) != v}
    if changed and not request.startup_env:
        emit(Restart(changed))
        return None
    return points


def offer_device(device: devices.Device) -> None:
    """To the user's code, before it loads."""
    rooflens._job_device = device.torch_device
    if not device.asynchronous:
        triton_interpreter.enable()


class _Measurement:
    def __init__(
        self, point: decorator.LoadedCase, device: devices.Device, lock: DeviceLock, emit: Emit, locate: Locate
    ) -> None:
        if point.problem:
            raise point.problem
        self._benchmark = point.benchmark
        self._params = point.params
        self._device = device
        self._lock = lock
        self._emit = emit
        self._locate = locate
        self._notes: list[str] = []
        self._parameters = trainable(live_tensors())

    def run(self, effects: Effects) -> Measured:
        benchmark = self._benchmark
        interpreter = triton_interpreter.Watch()
        self._emit(Stage("first call"))
        inputs = self._make_inputs(0)
        signature = inputs.signature()
        self._follow([argument.tensor for argument in inputs.arguments.values()])
        judge = Judge(benchmark.function, benchmark.ref, self._device, benchmark.rtol, benchmark.atol)
        got = judge.call_kernel(inputs)
        self._follow([argument.tensor for argument in inputs.arguments.values()] + got.tensors(), final=True)
        judge.device = self._device
        kernel_launches = interpreter.launches
        expected = judge.call_reference(inputs) if benchmark.ref else None

        timing = None
        if not kernel_launches:
            self._emit(Stage("timing"))
            timing = self._time(inputs, got, None if interpreter.launches else expected)
            self._note_constant_inputs(inputs)
        effects_so_far = effects.describe()  # before judging has any of its own
        self._emit(Stage("checking"))
        verdict = Verdict(None, "There is no `ref` to check against.")
        if expected:
            verdict = judge.decide(inputs, got, expected, self._make_inputs)
        if verdict.mismatch and interpreter.unfaithful_dtype:
            verdict = Verdict(
                None,
                f"The results differ, but Triton's interpreter gets {interpreter.unfaithful_dtype} wrong itself. "
                "Check in float16, or on a GPU.",
            )
        verdict.message = verdict.message and printable(verdict.message)
        written = list(got.written)
        del got, expected
        done = self._watch(inputs, timing) if timing else None
        work = find_work(benchmark, inputs, self._device, done.resources if done else [], written)
        notes = [printable(note) for note in dict.fromkeys(self._notes + judge.notes)]
        device = self._device.describe()
        return Measured(device, inputs.describe(), verdict, timing, work, notes, None, signature, effects_so_far, done)

    def _watch(self, inputs: Inputs, timing: Timing) -> Activity | None:
        if min(timing.kernel.samples_us) > SLOWEST_WATCHED_US:
            return None
        with self._device.memory_guard():
            return activity.watch(partial(self._benchmark.function, *inputs.args), inputs.restore, self._locate)

    def _make_inputs(self, seed: int) -> Inputs:
        benchmark = self._benchmark
        return Inputs(make_arguments(benchmark.args, self._params, seed, benchmark.function), self._parameters)

    def _follow(self, tensors: list[torch.Tensor], final: bool = False) -> None:
        chosen, place = self._device.torch_device, devices.elsewhere(self._device, tensors, final)
        if place is None:
            return
        self._device = devices.open_device(place)
        self._lock.move_to(self._device)
        self._notes.append(
            f"The tensors are on {self._device.torch_device}, so it was measured there and not on {chosen}. "
            "Create them on rooflens.device() to follow the chosen device."
        )

    def _time(self, inputs: Inputs, got: Outcome, expected: Outcome | None) -> Timing:
        benchmark = self._benchmark
        cache = benchmark.cache or self._device.default_cache
        functions = [("kernel", benchmark.function, got)]
        if benchmark.ref and expected:
            functions.append(("reference", benchmark.ref, expected))
        # If either changes the inputs, both get them restored: the same conditions, and the same values.
        restore = restorer(inputs, [outcome for _, _, outcome in functions])
        timed = []
        for role, function, first in functions:
            timer = self._device.timer(partial(function, *inputs.args), restore, cold=cache == "cold")
            timed.append(TimedFunction(timer, first.microseconds, 1.0 if role == "kernel" else REFERENCE_SLACK))
            self._notes += [f"The {role} {note}." for note in timer.notes]
        monitor = self._device.monitor()
        kernel, *reference = Sampler(timed, monitor.poll).run(benchmark.warmup, benchmark.iters)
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
