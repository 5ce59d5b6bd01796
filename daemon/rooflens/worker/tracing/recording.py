"""Runs a function under torch.profiler, and exports what it saw for the daemon to read."""

from __future__ import annotations

import os
import time
from typing import Any, NamedTuple

import torch
from torch.profiler import profile, record_function

from rooflens.worker.devices.base import Timer
from rooflens.worker.failures import UsageError, printable
from rooflens.worker.protocol import TRACED_CALL, OpKind
from rooflens.worker.tracing.capture import captured_output

EDGE_SECONDS = 0.05  # GPU clocks are skewed, and the profiler drops events that seem to lie outside the recording
MOST_SETTLING = 10
LARGEST_EXPORT_MB = 128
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
    device, path = timer.device, os.path.join(scratch, "trace.json")
    with captured_output() as log:
        with profile(activities=device.profiler_activities(), record_shapes=True) as profiler:
            time.sleep(EDGE_SECONDS * device.asynchronous)
            # The first calls under a profiler are slowed by its start-up and its heap allocations.
            for label in ["settling"] * min(runs // 3 + 1, MOST_SETTLING) + [TRACED_CALL] * runs:
                timer.prepare()
                device.synchronize()
                with record_function(label):
                    timer.call()
                device.synchronize()
            time.sleep(EDGE_SECONDS * device.asynchronous)
        profiler.export_chrome_trace(path)
        if os.path.getsize(path) > LARGEST_EXPORT_MB << 20:
            raise UsageError(f"The trace is over the limit of {LARGEST_EXPORT_MB} MB. Trace less, or lower --runs.")
        averages = profiler.key_averages()
        longest = "self_device_time_total" if device.asynchronous else "self_cpu_time_total"
        table = averages.table(sort_by=longest, row_limit=TABLE_ROWS, max_name_column_width=100)
    kinds = {each.key: kind for each in averages if (kind := _kind(each.key))}
    with open(path, errors="replace", encoding="utf-8") as file:
        return ProfilerExport(file.read(), printable(table), kinds, "\n".join(log)[:LONGEST_LOG])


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
