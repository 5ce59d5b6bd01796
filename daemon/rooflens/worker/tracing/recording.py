"""Runs a function under torch.profiler, and exports what it saw for the daemon to read."""

from __future__ import annotations

import gc
import time
from typing import Any, NamedTuple

import torch
from torch.autograd.profiler import profile
from torch.profiler import record_function

from rooflens.worker.devices.base import Timer
from rooflens.worker.failures import printable
from rooflens.worker.machine.heap import resident_bytes
from rooflens.worker.protocol import TRACED_CALL, OpKind
from rooflens.worker.tracing.capture import captured_output
from rooflens.worker.tracing.profiler import EDGE_SECONDS, export, profiler_for

MOST_SETTLING = 10
MOST_REPEATS = 2
REPEAT_SECONDS = 5.0
NOTABLE_GROWTH_BYTES = 16 << 10  # of the heap, for each call
TABLE_ROWS = 60
LONGEST_LOG = 20_000

_ALLOCATES = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "resize_", "resize_as_")
_RELABELS = ("_unsafe_view", "_local_scalar_dense", "detach_", "set_", "is_same_size", "record_stream")


class ProfilerExport(NamedTuple):
    export: str
    table: str
    kinds: dict[str, OpKind]
    log: str


def record(timer: Timer, runs: int, scratch: str) -> ProfilerExport:
    device = timer.device
    with captured_output() as log:
        profiler = _steady_recording(timer, runs)
        text = export(profiler, scratch)
        averages = profiler.key_averages()
        longest = "self_device_time_total" if device.asynchronous else "self_cpu_time_total"
        table = averages.table(sort_by=longest, row_limit=TABLE_ROWS, max_name_column_width=100)
    kinds = {each.key: kind for each in averages if (kind := _kind(each.key))}
    return ProfilerExport(text, printable(table), kinds, "\n".join(log)[:LONGEST_LOG])


def _steady_recording(timer: Timer, runs: int) -> profile:
    """On a CPU the profiler fragments the heap, and the page faults of its growth land on ops that allocate.

    A recording that grew the heap is dropped, which leaves those pages for the next.
    """
    deadline = time.monotonic() + REPEAT_SECONDS
    for _ in range(0 if timer.device.asynchronous else MOST_REPEATS):
        profiler, grown = _recording(timer, runs)
        if grown <= NOTABLE_GROWTH_BYTES * runs or time.monotonic() > deadline:
            return profiler
        del profiler
        gc.collect()
    return _recording(timer, runs)[0]


def _recording(timer: Timer, runs: int) -> tuple[profile, int]:
    """Also returns the bytes by which the process grew during the calls that count."""
    device = timer.device

    def call(label: str, times: int) -> None:
        for _ in range(times):
            timer.prepare()
            device.synchronize()
            with record_function(label):
                timer.call()
            device.synchronize()

    with profiler_for(device, record_shapes=True) as profiler:
        time.sleep(EDGE_SECONDS * device.asynchronous)
        call("settling", min(runs // 3 + 1, MOST_SETTLING))  # the profiler's start-up slows the first calls
        before = resident_bytes()
        call(TRACED_CALL, runs)
        grown = resident_bytes() - before
        time.sleep(EDGE_SECONDS * device.asynchronous)
    return profiler, grown


def _kind(name: str) -> OpKind | None:
    """Classifies a profiler event. None for an op that only delegates to other ops, and for anything but an op."""
    namespace, _, op = name.partition("::")
    if not (namespace.isidentifier() and op.isidentifier()):
        return None
    packet: Any = getattr(getattr(torch.ops, namespace), op, None)
    overloads = [getattr(packet, each) for each in packet.overloads()] if hasattr(packet, "overloads") else []
    dispatched = [each for each in overloads if torch._C._dispatch_has_kernel(each.name())]
    if op in _ALLOCATES or op in _RELABELS or any(torch.Tag.inplace_view in each.tags for each in dispatched):
        return "bookkeeping"
    own = [each for each in dispatched if not _is_composite(each) and not _writes_out(each)]
    if not own:
        return None
    return "bookkeeping" if all(each.is_view for each in own) else "work"


def _is_composite(overload: Any) -> bool:
    has = torch._C._dispatch_has_kernel_for_dispatch_key
    keys = torch._C.DispatchKey
    return bool(has(overload.name(), keys.CompositeImplicitAutograd) and not has(overload.name(), keys.CPU))


def _writes_out(overload: Any) -> bool:
    return any(argument.is_out for argument in overload._schema.arguments)
