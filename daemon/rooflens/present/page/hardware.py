"""A target's devices with their roofs, and a measurement of one."""

from __future__ import annotations

from itertools import groupby

from rooflens.analysis import units
from rooflens.model.hardware import Bandwidth, DeviceEntry, DevicesResponse, MeasureResponse, Peak
from rooflens.present import text
from rooflens.present.page.markup import Child, facts, notes, tag
from rooflens.present.page.states import badge
from rooflens.present.page.subjects import identifier
from rooflens.present.page.tables import Cell, headings, number, share, table, words
from rooflens.present.terminal.hardware import peak_rate, roof_choice, specifications
from rooflens.service.hardware.measure import STREAM


def devices(answer: DevicesResponse) -> Child:
    """The device that kernels would use comes first."""
    return [_device(each, answer.target or "") for each in sorted(answer.devices, key=lambda each: not each.chosen)]


def _device(device: DeviceEntry, target: str) -> Child:
    key = identifier(target, device.id)
    chosen = badge(f"used for benchmarks{text.on(target)}", "good") if device.chosen else None
    sources = {source: at for at, source in enumerate(dict.fromkeys(each.source for each in device.peaks), 1)}
    rows = [_peak(each, sources[each.source]) for each in device.peaks]
    return tag(
        "section",
        tag("header", tag("h3", device.name), chosen),
        tag("p", " · ".join([device.id, *specifications(device)]), class_="origin"),
        tag("div", table(key, headings("Roof", ("Rate", "Ridge")), rows), class_="peaks"),
        notes(["The ridge is in FLOP/byte: above that intensity, a kernel is compute-bound."] if rows else []),
        notes([roof_choice(device), *device.notes]),
        tag("ol", (tag("li", source) for source in sources), class_="sources") if sources else None,
        facts({name: str(value) for name, value in (device.attributes or {}).items()}),
    )


def _peak(peak: Peak, source: int) -> list[Cell]:
    origin = tag("span", f" {peak.origin} [{source}]", class_="dim")
    return [Cell([peak.name, origin], peak.name, peak.source), Cell(peak_rate(peak), peak.value), number(peak.ridge)]


def measurements(answer: MeasureResponse) -> Child:
    if answer.device is None:
        return None
    key, streams = identifier(answer.target), []
    for (level, threads, size), group in groupby(answer.bandwidth, lambda row: (row.level, row.threads, row.bytes)):
        rates = list(group)
        best = max(rates, key=lambda row: row.gbps)
        name = f"{level}, {units.binary_size(size)}{_threads(threads)}"
        streams.append([words(name), _rate(best), share(best.pct_theoretical), *map(_rate, rates)])
    products = [
        [words(row.dtype + _threads(row.threads)), number(row.tflops, units.flop_rate), share(row.pct_theoretical)]
        for row in answer.matmul
        if row.tflops
    ]
    lacking = [row.dtype for row in answer.matmul if not row.tflops]
    tables = (
        table(f"{key}-streams", headings("Bandwidth", ("Best", "Of peak"), STREAM), streams),
        table(f"{key}-products", headings("Matmul", ("Rate", "Of peak")), products),
    )
    return tag(
        "section",
        tag("h3", text.device_name(answer.device)),
        tag("p", f"torch {answer.device.torch}", class_="origin"),
        tag("div", tables, class_="peaks"),
        notes([f"torch has no matmul on it for {', '.join(lacking)}." if lacking else None, *answer.notes]),
    )


def _rate(row: Bandwidth) -> Cell:
    return number(row.gbps, units.byte_rate)


def _threads(count: int | None) -> str:
    return f", {units.count(count, 'thread')}" if count else ""
