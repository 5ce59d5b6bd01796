"""The program that a profiler is given for a kernel: it warms the kernel up, and then has it recorded."""

from __future__ import annotations

import os
import pickle
import sys
import time

from rooflens.worker import lock_holder, protocol
from rooflens.worker.compiling.triton_kernels import LaunchRecorder
from rooflens.worker.failures import describe_failure, dump_stacks_into
from rooflens.worker.interpreter.watch import Watch
from rooflens.worker.judge.outcome import observe, restorer
from rooflens.worker.loading import on_host
from rooflens.worker.loading.cases import load_single, offer_device, wanted_device
from rooflens.worker.lock import DeviceLock
from rooflens.worker.locked_device import LockedDevice
from rooflens.worker.profiling.capture_range import capture_range_for
from rooflens.worker.profiling.commands import EVENTS
from rooflens.worker.profiling.running import REQUEST, report_folder
from rooflens.worker.protocol import Captured, Emit, ProfileJob, Stage

WARM_UP_SECONDS = 0.2
RECORDED_SECONDS = 1.0
MOST_CALLS = 10


def main(scratch: str) -> None:
    dump_stacks_into(scratch)
    with open(os.path.join(scratch, REQUEST), "rb") as file:
        request: ProfileJob = pickle.load(file)
    # Events go through a file, since profilers do not pass descriptors on.
    with open(os.path.join(scratch, EVENTS), "ab", buffering=0) as events:

        def emit(event: protocol.Event) -> None:
            events.write(pickle.dumps(event).hex().encode() + b"\n")

        try:
            _run(request, scratch, emit)
        except BaseException as error:
            emit(describe_failure(error, scratch, request.tree.root))
            sys.exit(1)


def _run(request: ProfileJob, scratch: str, emit: Emit) -> None:
    capture = capture_range_for(request.tool, report_folder(scratch))
    lock_holder.describe_job(request)
    held = LockedDevice(wanted_device(request.device, request.selector), DeviceLock(emit))
    offer_device(held.device, request.selector)
    interpreter = Watch()
    emit(Stage("loading"))
    assert request.selector
    loaded = load_single(request.tree, request.selector, held.device, scratch, emit)
    if loaded is None:
        return
    benchmark, inputs = loaded.benchmark, loaded.inputs
    emit(Stage("first call"))
    first = observe(benchmark.function, inputs, held.device)
    loaded.workspace.reads.report()
    on_host.require_real_run(interpreter.launches, "profile")
    held.follow(inputs, first)
    device, notes = held.device, [*capture.notes, *held.notes, *on_host.notes()]
    timer = device.timer(inputs.bind(benchmark.function), restore := restorer(inputs, [first]), cold=False)
    del first

    emit(Stage("warming up"))
    deadline, seconds = time.monotonic() + WARM_UP_SECONDS, timer.sample().us / 1e6
    while time.monotonic() < deadline:
        seconds = timer.sample().us / 1e6
    if request.tool == "ncu":  # whose source lines are corrected from the machine code
        launches = LaunchRecorder(loaded.workspace.mirror.editor_path)
        with launches.watching():
            timer.sample()
        for kernel in launches.kernels():
            emit(kernel)
    calls = request.calls or max(min(int(RECORDED_SECONDS / seconds), MOST_CALLS), 1)
    if restore and calls > 1:
        calls = 1
        notes.append("It changes its inputs, so one call is recorded: restoring them would be recorded too.")
    timer.prepare()
    device.synchronize()
    emit(Stage(f"recording under {request.tool}"))
    with capture.recording(device):
        for _ in range(calls):
            with capture.call(loaded.case.name):
                timer.call()
                device.synchronize()
    emit(Captured(device.describe(), None if capture.notes else calls, notes))
    emit(Stage("writing the report"))
