"""Measures the bandwidth and matmul rate that a device really reaches."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import torch

from rooflens.worker import devices
from rooflens.worker.failures import UsageError
from rooflens.worker.lock import DeviceLock
from rooflens.worker.locked_device import LockedDevice
from rooflens.worker.protocol import BandwidthPoint, Ceilings, CeilingsJob, Emit, Stage

# The passes lie apart in time and the best counts, so one noisy moment cannot lower a ceiling.
PASSES = 3
PROBE_SECONDS = 0.01
SLOWEST_MATMUL_US = 20_000.0  # a larger product would take eight times this
MATMUL_SIZES = (128, 256, 512, 1024, 2048, 4096, 8192)
LOOPED_BYTES = 4 << 20  # for each thread: beside this much traffic, the cost of calling torch is small
LINE = 16  # floats in a cache line

_Call = Callable[[], Any]


def measure(request: CeilingsJob, _scratch: str, emit: Emit) -> Ceilings:
    device = LockedDevice(request.device, DeviceLock(emit)).device
    if request.threads:
        torch.set_num_threads(request.threads)
    emit(Stage("measuring this device's ceilings"))
    monitor = device.monitor()
    points = _bandwidth_points(device, request.working_sets) if request.working_sets else []
    rates = {dtype: _matmul_tflops(device, dtype) for dtype in request.matmul}
    return Ceilings(points, rates, monitor.finish().busy)


def _bandwidth_points(device: devices.Device, wanted: Sequence[int]) -> list[BandwidthPoint]:
    sizes = [min(size, device.free_bytes() // 4) for size in wanted]
    least = 4 * (device.describe().cache_bytes or 0)
    if any(size < min(asked, least) for size, asked in zip(sizes, wanted)):  # it would measure the cache instead
        raise UsageError(f"Too little of {device.torch_device}'s memory is free. Free some, and run it again.")
    floats = max(*sizes, LOOPED_BYTES * torch.get_num_threads()) // 4
    memory = torch.rand(1 << 16, device=device.torch_device).repeat((floats >> 16) + 1)
    passes = [[_bandwidths(device, memory, size) for size in sizes] for _ in range(PASSES)]
    points = []
    for size, tries in zip(sizes, zip(*passes)):
        ops = {op: max(each[op] for each in tries) for op in tries[0]}
        stream = max(gbps for op, gbps in ops.items() if op not in ("saxpy", "negate"))
        points.append(BandwidthPoint(size, stream, max(ops.values()), ops))
    return points


def _bandwidths(device: devices.Device, memory: torch.Tensor, size: int) -> dict[str, float]:
    """GB/s as STREAM counts them: each array that is read, and each that is written."""
    (whole,), (x, y), (a, b, c) = (_arrays(device, memory, size, count) for count in (1, 2, 3))
    probes: dict[str, tuple[_Call, int]] = {
        "copy": (partial(y.copy_, x), 2 * x.numel()),
        "scale": (partial(torch.mul, x, 0.5, out=y), 2 * x.numel()),
        "add": (partial(torch.add, a, b, out=c), 3 * a.numel()),
        "triad": (partial(torch.add, a, b, alpha=0.5, out=c), 3 * a.numel()),
        "saxpy": (partial(y.add_, x, alpha=0.5), 3 * x.numel()),
        "sum": (whole.sum, whole.numel()),
        "negate": (whole.neg_, 2 * whole.numel()),
    }
    return {op: 4 * floats / _microseconds(device, call) / 1e3 for op, (call, floats) in probes.items()}


def _arrays(device: devices.Device, memory: torch.Tensor, size: int, count: int) -> Sequence[torch.Tensor]:
    """`count` arrays that together take `size` bytes."""
    threads = torch.get_num_threads()
    laps = LOOPED_BYTES * threads // size
    if device.asynchronous or laps < 2:
        return memory[: size // 4 // count // 256 * 256 * count].chunk(count)
    # One op goes over each thread's part many times, or the figure would be that of torch's overhead.
    # torch refuses to write through a stride of 0, so each lap starts one cache line further on.
    length = max(size // 4 // count // threads // LINE, 2) * LINE
    span = length + LINE * laps
    parts = memory[: count * threads * span].chunk(count)
    return [part.as_strided((threads, laps, length), (span, LINE, 1)) for part in parts]


def _matmul_tflops(device: devices.Device, name: str) -> float | None:
    device.set_matmul_tf32(name == "tf32")
    device.set_half_accumulation(name == "float16_acc16")
    if (name == "tf32" and not device.tf32("matmul")) or (name == "float16_acc16" and not device.half_accumulation()):
        return None
    best: tuple[float, int, _Call] | None = None
    for size in MATMUL_SIZES:
        try:
            took, call = min(((_microseconds(device, c), c) for c in _products(device, name, size)), key=itemgetter(0))
        except (RuntimeError, TypeError, AttributeError):  # no such matmul here, or no room for a larger one
            break
        if best is None or size**3 / took > best[1] ** 3 / best[0]:
            best = took, size, call
        if took > SLOWEST_MATMUL_US:
            break
    if best is None:
        return None
    took, size, call = best
    return 2 * size**3 / min(took, *(_microseconds(device, call) for _ in range(PASSES))) / 1e6


def _products(device: devices.Device, name: str, size: int) -> list[_Call]:
    # Random values, because zeros draw less power and run faster than real data.
    left, right = (torch.randn(size, size, device=device.torch_device) for _ in range(2))
    if name == "int8":
        return [partial(torch._int_mm, (left * 20).to(torch.int8), (right * 20).to(torch.int8).T)]
    if name == "float8":
        narrow, one = device.float8_dtype(), left.new_ones(())
        operands = left.to(narrow), right.to(narrow).T
        product = partial(torch._scaled_mm, *operands, scale_a=one, scale_b=one, out_dtype=torch.bfloat16)
        return [partial(product, use_fast_accum=fast) for fast in (False, True)]
    dtype = {"tf32": torch.float32, "float16_acc16": torch.float16}.get(name) or getattr(torch, name)
    left, right = left.to(dtype), right.to(dtype)
    out = torch.empty_like(left)
    return [partial(torch.mm, left, other, out=out) for other in (right.T, right)]


def _microseconds(device: devices.Device, call: _Call) -> float:
    timer = device.timer(call, None, cold=False)
    first = timer.sample().us
    if first > 10 * SLOWEST_MATMUL_US:
        return first
    batch = max(1, int(500 / first)) if timer.can_batch else 1
    samples: list[float] = []
    end = time.perf_counter() + PROBE_SECONDS
    while len(samples) < (3 if first < SLOWEST_MATMUL_US else 1) or time.perf_counter() < end:
        samples.append(timer.sample(batch).us)
    return sorted([first, *samples])[len(samples) // 4]  # a roof is what can be reached, short of one lucky call
