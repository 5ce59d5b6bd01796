"""`rooflens hardware measure`: STREAM and matmul rates, which also become the device's measured roofs."""

from __future__ import annotations

import math
from dataclasses import replace

from rooflens.analysis import bandwidth
from rooflens.analysis.peaks import Peaks
from rooflens.analysis.roofline import datasheet_rate
from rooflens.model.hardware import Bandwidth, Matmul, MeasureResponse
from rooflens.service.hardware.ceilings import ProbeName
from rooflens.service.hardware.roofs import load_table
from rooflens.service.jobs.runner import Runner
from rooflens.service.requests import CeilingsRequest
from rooflens.service.scope import Scope
from rooflens.worker.protocol import Ceilings, DeviceInfo, Scalar

STREAM = ("copy", "scale", "add", "triad", "saxpy")
DTYPES = ("float64", "float32", "tf32", "bfloat16", "float16", "float16_acc16", "float8", "int8")
MAIN_MEMORY = "memory"
NOTABLY_HIGHER = 1.15


async def measure(request: CeilingsRequest, scope: Scope, runner: Runner) -> MeasureResponse:
    answer, table = MeasureResponse(), load_table()
    answer.device = device = (await runner.describe()).device
    peaks = table.resolve(device.kind, device.name, device.specs)
    answer.card, notes = peaks.card, []
    # A GPU's cache is left out: it empties in a few microseconds, and a launch takes as long.
    processor = (await runner.survey()).devices[-1].attributes if device.kind == "cpu" else {}
    for threads in _thread_counts(device.threads):
        levels = {**_cache_levels(processor, threads or 1, device), MAIN_MEMORY: bandwidth.main_memory_size(device)}
        names: list[ProbeName] = [*levels.values(), *(DTYPES if threads == device.threads else ["float32"])]
        kept = await scope.roofs.ceilings(replace(device, threads=threads), {})
        if request.fresh:
            await kept.forget()
        found = await kept.take(names, runner.measure)
        if found.busy:
            notes.append("Other work was running on the device, so these figures may be too low.")
        if kept.best(levels[MAIN_MEMORY]).bandwidths[0].stream_gbps > NOTABLY_HIGHER * found.bandwidths[-1].stream_gbps:
            notes.append("An earlier, higher bandwidth stays the roof. If the machine has changed, add --fresh.")
        _add(answer, found, list(levels), threads, peaks)
        notes += kept.notes
    if not (peaks.gbps or peaks.tflops):
        notes.append("This device reports nothing from which a theoretical peak follows. hardware.toml can give one.")
    elif peaks.card is None:
        notes.append("This device is not in the table. The theoretical figures are derived from its clocks.")
    answer.notes = list(dict.fromkeys(notes))
    return answer


def _add(answer: MeasureResponse, found: Ceilings, levels: list[str], threads: int | None, peaks: Peaks) -> None:
    for level, point in zip(levels, found.bandwidths):
        peak = peaks.gbps.value if peaks.gbps and level == MAIN_MEMORY else None
        answer.bandwidth += [
            Bandwidth(level, threads, point.bytes, op, point.ops[op], peak, _percent(point.ops[op], peak))
            for op in STREAM
        ]
    for dtype, rate in found.matmul_tflops.items():
        listed = datasheet_rate(peaks, dtype)
        peak = listed[1] if listed and rate else None
        answer.matmul.append(Matmul(dtype, threads, rate, peak, _percent(rate, peak)))


def _percent(rate: float | None, peak: float | None) -> float | None:
    return 100 * rate / peak if rate and peak else None


def _thread_counts(most: int | None) -> list[int | None]:
    return [*(1 << power for power in range((most - 1).bit_length())), most] if most else [None]


def _cache_levels(processor: dict[str, Scalar], threads: int, device: DeviceInfo) -> dict[str, int]:
    """For each cache level, a working set well within that level and well beyond the previous one."""
    levels, below = {}, 0
    for level in (1, 2, 3):
        size, instances = processor.get(f"l{level}_bytes"), processor.get(f"l{level}_instances")
        if isinstance(size, int) and isinstance(instances, int):
            capacity = size * math.ceil(instances * threads / (device.threads or 1))
            # A virtual machine gets less of a shared cache than the CPU reports.
            working_set = bandwidth.probe_size_below(min(capacity // 2, 8 * below or capacity))
            if working_set > 1.5 * below:
                levels[f"L{level}"] = working_set
            below = capacity
    return levels
