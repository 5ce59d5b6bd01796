"""The CPU, as a device with a roof of its own."""

from __future__ import annotations

import contextlib
import ctypes
import os
import platform
import re
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from rooflens.worker.devices.base import Device, Disturbances, Monitor, Sample, Timer, Usage
from rooflens.worker.machine import heap
from rooflens.worker.machine.processor import (
    available_memory_bytes,
    last_level_cache_bytes,
    processor_name,
    read_text,
    usable_cores,
)
from rooflens.worker.protocol import DeviceInfo

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class CpuDevice(Device):
    asynchronous = False
    default_cache = "warm"

    def describe(self) -> DeviceInfo:
        name = processor_name()
        return DeviceInfo(
            id="cpu",
            kind="cpu",
            name=name,
            identity=f"{platform.node()}/{name}/{len(usable_cores())} cores",
            threads=torch.get_num_threads(),
            cache_bytes=last_level_cache_bytes(),
            torch=str(torch.__version__),
            runtime=torch.backends.cpu.get_cpu_capability(),
        )

    def activate(self) -> None:
        # Whether glibc returns a freed tensor's pages to the system depends on what happens to lie
        # beside it in the heap. Left to chance, the same five-op softmax takes 0.6 ms or 4 ms.
        if sys.platform == "linux" and not heap.is_tuned_by_user(os.environ):
            with contextlib.suppress(AttributeError):
                mallopt = ctypes.CDLL(None).mallopt
                mallopt(_M_MMAP_THRESHOLD, heap.MMAP_THRESHOLD)
                mallopt(_M_TRIM_THRESHOLD, heap.TRIM_THRESHOLD)

    def borrowed(self) -> contextlib.AbstractContextManager[object]:
        # mallopt cannot be undone. Freeing one block of nearly the largest size moves glibc's thresholds as far as
        # they go by themselves, and leaves them free to adapt.
        torch.empty(heap.MMAP_THRESHOLD - (64 << 10), dtype=torch.uint8, device="cpu")
        return contextlib.nullcontext()

    def synchronize(self) -> None:
        pass

    def free_bytes(self) -> int:
        return available_memory_bytes()

    def release_memory(self) -> None:
        release_free_memory()

    def flush_cache(self) -> None:
        self.flush_buffer().sum()  # a large fill may use stores that bypass the cache

    def timer(self, call: Callable[[], Any], restore: Callable[[], None] | None, cold: bool) -> Timer:
        return _UsageTimer(self, call, restore, cold)

    def monitor(self) -> Monitor:
        return _LoadMonitor()

    def limit_memory(self) -> None:
        import resource  # absent on Windows, where users' files must still be able to call device()

        # Linux grants memory that it does not have, and kills the process that touches it.
        held = re.search(r"VmData:\s+(\d+)", read_text("/proc/self/status"))
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        if held and soft == resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_DATA, ((int(held[1]) << 10) + self.free_bytes() * 3 // 4, hard))

    @contextlib.contextmanager
    def memory_guard(self) -> Iterator[None]:
        import resource

        before = resource.getrlimit(resource.RLIMIT_DATA)
        self.limit_memory()
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_DATA, before)


def release_free_memory() -> None:
    """glibc seldom reuses a freed block for torch's next aligned one, so a loop over temporaries grows the heap."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


class _UsageTimer(Timer):
    """Also reads the system's counters, outside the time that it takes."""

    def time(self, calls: int) -> Sample:
        import resource

        before = resource.getrusage(resource.RUSAGE_SELF)
        sample = super().time(calls)
        after = resource.getrusage(resource.RUSAGE_SELF)
        counted = (
            after.ru_minflt - before.ru_minflt,
            after.ru_stime - before.ru_stime,
            after.ru_utime - before.ru_utime,
        )
        return sample._replace(usage=Usage(*(count / calls for count in counted)))


class _LoadMonitor(Monitor):
    def __init__(self) -> None:
        self._started = time.monotonic()
        self._others = _seconds_used_by_others()

    def finish(self) -> Disturbances:
        elapsed, others = time.monotonic() - self._started, _seconds_used_by_others()
        if others is None or self._others is None or elapsed < 0.2:  # the counters tick every 10 ms
            return super().finish()
        taken, cores = (others - self._others) / elapsed, len(usable_cores())
        if cores - taken > min(torch.get_num_threads(), cores) - 0.2:
            return super().finish()
        note = f"Other processes kept {taken:.1f} of {cores} cores busy, so times may be too long."
        return Disturbances([note], busy=True)


def _seconds_used_by_others() -> float | None:
    cores = usable_cores()
    rows = re.findall(r"^cpu(\d+) (.*)", read_text("/proc/stat"), re.MULTILINE)
    columns = [list(map(int, row.split())) for core, row in rows if int(core) in cores]
    if not columns:
        return None
    ticks = sum(sum(row[:3]) + sum(row[5:8]) for row in columns)  # all but idle and I/O wait
    return ticks / os.sysconf("SC_CLK_TCK") - time.process_time()
