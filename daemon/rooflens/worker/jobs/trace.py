"""The trace job. It times first, as profiling leaves a process slower, and counts last."""

from __future__ import annotations

import os
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from rooflens.worker import activity, devices
from rooflens.worker.counting.work import counted_work, find_work, try_count
from rooflens.worker.failures import UsageError, printable
from rooflens.worker.inputs import Inputs
from rooflens.worker.interpreter.watch import Watch
from rooflens.worker.judge.outcome import observe, restorer
from rooflens.worker.loading import on_host
from rooflens.worker.loading.cases import load_single, offer_device, wanted_device
from rooflens.worker.lock import DeviceLock
from rooflens.worker.locked_device import LockedDevice
from rooflens.worker.protocol import CacheMode, Emit, Stage, Traced, TraceJob, Work
from rooflens.worker.tensors import live_tensors, trainable
from rooflens.worker.timing.sampler import LEAST_SAMPLES, Sampler, TimedFunction
from rooflens.worker.tracing import operands, recording, routines

PROFILED_SECONDS = 0.5
FEWEST_RUNS, MOST_RUNS = 3, 30


@dataclass
class _Subject:
    function: Callable[..., Any]
    inputs: Inputs
    described: list[str]
    count: Callable[[devices.Device], Work]
    cache: CacheMode | None = None
    notes: list[str] = field(default_factory=list)


def run(request: TraceJob, scratch: str, emit: Emit) -> None:
    os.environ.setdefault("KINETO_LOG_LEVEL", "2")  # warnings and errors, which name the cause of an empty trace
    os.environ["TORCHINDUCTOR_CPP_ENABLE_KERNEL_PROFILE"] = "1"  # or Inductor's CPU kernels go unnamed
    held = LockedDevice(wanted_device(request.device, request.selector), DeviceLock(emit))
    offer_device(device := held.device, request.selector)
    interpreter = Watch()
    subject = _kernel(request, device, scratch, emit) if request.selector else _expression(request, device)
    if subject is None:
        return
    inputs, function = subject.inputs, torch.compile(subject.function) if request.compile else subject.function
    emit(Stage("compiling" if request.compile else "first call"))
    first = observe(function, inputs, device)
    on_host.require_real_run(interpreter.launches, "trace")
    held.follow(inputs, first)
    device = held.device
    cache, call = subject.cache or device.default_cache, inputs.bind(function)
    timer = device.timer(call, restorer(inputs, [first]), cold=cache == "cold")
    timed = TimedFunction(timer, first.microseconds)
    del first

    emit(Stage("timing"))
    monitor = device.monitor()
    (series,) = Sampler([timed], monitor.poll).run(request.warmup, request.runs)
    call_us = statistics.median(series.samples_us)
    runs = request.runs or max(FEWEST_RUNS, min(int(PROFILED_SECONDS * 1e6 / call_us), MOST_RUNS))
    emit(Stage("profiling"))
    recorded = recording.record(timer, runs, scratch)
    notes, busy = monitor.finish()
    if not series.settled and len(series.samples_us) >= LEAST_SAMPLES:
        notes.append("Its times did not settle, so these figures are rough.")
    called = [] if device.asynchronous else routines.by_op(call, inputs.restore, recorded.kinds)
    inputs.restore()
    work = subject.count(device)
    notes = list(map(printable, [*held.notes, *subject.notes, *(f"The call {note}." for note in timer.notes), *notes]))
    emit(Traced(device.describe(), subject.described, cache, call_us, *recorded, called, work, notes, busy))


def _expression(request: TraceJob, device: devices.Device) -> _Subject:
    assert request.code
    function = operands.as_function(request.code, request.operands, device.torch_device)
    tensors, described = operands.make_tensors(request.operands, function, device.torch_device, device.free_bytes())
    described += [f"{name} = {value}" for name, value in request.values.items()]
    if operands.takes_gradients(request.code):
        function(*tensors.values())  # it is the expression that says which tensors have gradients to reset
    leaves = trainable(live_tensors())
    for leaf in leaves:
        leaf.grad = None
    inputs = Inputs(dict(tensors), leaves)

    def count(device: devices.Device) -> Work:
        return counted_work(try_count(function, inputs, device), inputs, device, None)

    return _Subject(function, inputs, described, count)


def _kernel(request: TraceJob, device: devices.Device, scratch: str, emit: Emit) -> _Subject | None:
    assert request.tree and request.selector
    loaded = load_single(request.tree, request.selector, device, scratch, emit)
    if loaded is None:
        return None
    benchmark, inputs = loaded.benchmark, loaded.inputs
    function = benchmark.ref if request.reference else benchmark.function
    if function is None:
        raise UsageError(benchmark.no_reference)

    def count(device: devices.Device) -> Work:
        """As a benchmark counts it, so that the kernel and its reference are held to one unit."""
        done = activity.watch(inputs.bind(benchmark.function), inputs.restore, str)
        written = list(observe(function, inputs, device).written)
        return find_work(benchmark, inputs, device, done.resources if done else [], written)

    return _Subject(function, inputs, inputs.describe(), count, benchmark.cache, [*benchmark.notes, *on_host.notes()])
