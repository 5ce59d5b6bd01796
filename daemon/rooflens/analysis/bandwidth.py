"""Which ceilings a piece of work needs, and the bandwidth that they allow it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rooflens.worker.protocol import BandwidthPoint, DeviceInfo, Work

SMALLEST_RUNG_BYTES = 16 << 10
SAXPY_SHARE = 2 / 3  # of its traffic is in place
LARGEST_WARM_RUNG_BYTES = 1 << 30

# Each probe applies to work whose share of written bytes is below this value.
_WRITTEN_SHARES = {"sum": 0.3, "add": 0.45, "triad": 0.45, "copy": math.inf, "scale": math.inf}

# A narrow dtype can always be widened, which is fastest on a device that has no unit for it.
_MATMUL_PROBES = {
    "float64": ["float64"],
    "float32": ["float32"],
    "tf32": ["tf32", "float32"],
    "bfloat16": ["bfloat16", "float32"],
    "float16": ["float16", "float32"],
    "float16_acc16": ["float16_acc16", "float16", "float32"],
    "float8": ["float8", "float16", "float32"],
    "int8": ["int8", "float16", "float32"],
}


def arithmetic(work: Work) -> str | None:
    """The work's dtype, as the matmul probes name it."""
    if work.dtype and work.dtype.startswith(("float8", "float4")):
        return work.dtype.partition("_")[0]
    return "float16_acc16" if work.dtype == "float16" and work.half_accumulation else work.dtype


def matmul_probes(work: Work) -> list[str]:
    """The matmul probes whose best rate is this work's compute roof."""
    return _MATMUL_PROBES.get(arithmetic(work) or "", []) if work.flops and not work.peak_tflops else []


def probe_size_below(size: int) -> int:
    """Rounds down to a probe size: 2 or 3 times a power of two, the size of two or three typical arrays."""
    size = max(size, SMALLEST_RUNG_BYTES)
    step = 1 << (size.bit_length() - 2)
    return size // step * step


def main_memory_size(device: DeviceInfo) -> int:
    least = (256 if device.kind == "cpu" else 1024) << 20
    return probe_size_below(min(max(8 * (device.cache_bytes or 0), least), 4 << 30))


def working_sets(work: Work, device: DeviceInfo, cold: bool) -> list[int]:
    """The probe sizes for this work: its own, then larger ones in the cache, since overhead slows a small probe."""
    if not work.bytes:
        return []
    top = main_memory_size(device)
    own = top if cold else min(probe_size_below(work.bytes - work.updated_bytes), max(top, LARGEST_WARM_RUNG_BYTES))
    return [own, *(size for size in cache_sizes(device) if size > own)]


def cache_sizes(device: DeviceInfo) -> list[int]:
    """The probe sizes that lie well within the cache."""
    roomy = probe_size_below((device.cache_bytes or 0) // 2)
    return [probe_size_below(roomy // 4), roomy]


def bandwidth(work: Work, points: Sequence[BandwidthPoint]) -> float:
    """The best measured bandwidth for this mix of traffic. An in-place write costs less than another write."""
    assert work.bytes
    best, update = max(point.stream_gbps for point in points), max(point.update_gbps for point in points)
    saxpy = max(best, *(point.ops.get("saxpy", 0.0) for point in points))
    share = 2 * work.updated_bytes / work.bytes
    # A write costs more than a read, so a probe that writes less than the work would give an unfairly high roof.
    written = 0.0 if share else work.written_share or 0.0
    fair = [op for op, least in _WRITTEN_SHARES.items() if written < least]
    stream = max(point.ops.get(op, 0.0) for point in points for op in fair) or best
    if share <= SAXPY_SHARE:
        slower, faster, along = stream, saxpy, share / SAXPY_SHARE
    else:
        slower, faster, along = saxpy, update, (share - SAXPY_SHARE) / (1 - SAXPY_SHARE)
    return 1 / ((1 - along) / slower + along / faster)
