"""The answers of `rooflens hardware` as plain text, for a terminal or an editor."""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby
from typing import Any, get_args

from rooflens.analysis import units
from rooflens.analysis.peaks import Rate
from rooflens.model.hardware import (
    Bandwidth,
    CardsResponse,
    DeviceEntry,
    DevicesResponse,
    MeasureResponse,
    OccupancyResponse,
    Peak,
)
from rooflens.model.response import Response
from rooflens.present import text
from rooflens.present.text import UNKNOWN, columns, paragraphs
from rooflens.service.hardware.devices import MEMORY
from rooflens.service.hardware.measure import STREAM

_MARKS = {"derived": "*", "user": "†"}


def describe(answer: Response) -> str:
    """Formats the response of any `hardware` action."""
    shown: dict[type, Callable[[Any], str]] = {
        DevicesResponse: devices,
        CardsResponse: cards,
        OccupancyResponse: launch,
        MeasureResponse: measurements,
    }
    return shown[type(answer)](answer)


def devices(answer: DevicesResponse) -> str:
    blocks: list[str] = []
    shown: dict[str, str] = {}
    for device in answer.devices:
        body = _attributes(device) if device.attributes is not None else _overview(device)
        first = shown.setdefault(body, device.id)
        blocks.append(f"{_heading(device, answer.target or '')}\n{body if first == device.id else f'As {first}.'}")
    return paragraphs(blocks)


def cards(answer: CardsResponse) -> str:
    names = [MEMORY, *get_args(Rate)]
    rows = [["card", "arch", "units", "GB/s", *names[1:]]]
    sources: dict[str, list[str]] = {}
    for card in answer.cards:
        known = {peak.name: f"{peak.value:g}{_MARKS.get(peak.origin, '')}" for peak in card.peaks}
        figures = [known.get(name, UNKNOWN if name in card.absent else "?") for name in names]
        rows.append([card.name, card.arch or "?", str(card.units or "?"), *figures])
        for source in dict.fromkeys(peak.source for peak in card.peaks if peak.origin != "derived"):
            sources.setdefault(source, []).append(card.name)
    key = f"Dense TFLOP/s. {UNKNOWN} no such unit, ? not known, * derived from other figures, † from your hardware.toml"
    cited = "\n".join(text.one_line(f"{', '.join(cards)}: {source}") for source, cards in sources.items())
    return paragraphs([columns(rows, left=2), key, cited])


def launch(answer: OccupancyResponse) -> str:
    found = answer.found
    if found is None:
        return ""
    asked = f"{found.arch}, {found.block} threads, {found.regs} registers, {found.smem:,} bytes of shared memory"
    warps = f"{found.warps_per_sm} of {found.max_warps_per_sm} warps"
    verdict = f"{found.occupancy:.1%} occupancy: {units.count(found.blocks_per_sm, 'block')} on each SM, {warps}"
    if not found.blocks_per_sm:
        verdict = "It cannot launch: no block fits on an SM"
    rows = [["resource", "blocks that it allows"]]
    rows += [[name, "any" if blocks is None else str(blocks)] for name, blocks in found.limits.items()]
    raising = "\n".join(suggestion.text for suggestion in found.suggestions)
    return paragraphs([f"{asked}\n{verdict}, limited by {found.limited_by}", columns(rows), raising])


def measurements(answer: MeasureResponse) -> str:
    if answer.device is None or not answer.bandwidth:
        return ""
    streams = [["GB/s", "threads", "working set", *STREAM]]
    for (level, threads, size), rates in groupby(answer.bandwidth, lambda row: (row.level, row.threads, row.bytes)):
        streams.append([level, str(threads or ""), units.binary_size(size), *map(_bandwidth, rates)])
    products = [["matmul", "threads", "TFLOP/s", "theoretical"]]
    for row in answer.matmul:
        if row.tflops:
            peak = f"{row.pct_theoretical:.0f}% of {row.theoretical_tflops:g}" if row.pct_theoretical else ""
            products.append([row.dtype, str(row.threads or ""), units.figure(row.tflops), peak])
    peak_gbps = answer.bandwidth[-1].theoretical_gbps
    lacking = [row.dtype for row in answer.matmul if not row.tflops]
    remarks = [f"Percentages are of the theoretical {peak_gbps:,.0f} GB/s."] if peak_gbps else []
    remarks += [f"torch has no matmul here for {', '.join(lacking)}."] if lacking else []
    heading = text.one_line(f"{text.device_name(answer.device)}, torch {answer.device.torch}")
    return paragraphs([heading, columns(streams), columns(products), text.lines(remarks + answer.notes)])


def _bandwidth(row: Bandwidth) -> str:
    return units.figure(row.gbps) + (f" ({row.pct_theoretical:.0f}%)" if row.pct_theoretical else "")


def specifications(device: DeviceEntry) -> list[str]:
    specs, unit = device.specs, {"cuda": "SM", "rocm": "CU"}.get(device.kind, "core")
    if (specs.arch or "").startswith("gfx1"):
        unit = "workgroup processor"  # a pair of CUs, which is what HIP counts on a Radeon
    facts = [specs.arch, specs.units and units.count(specs.units, unit)]
    facts.append(specs.memory_bytes and units.binary_size(specs.memory_bytes))
    return [str(each) for each in facts if each]


def roof_choice(device: DeviceEntry) -> str:
    if device.card:
        return f"In the table as {device.card}. The lens uses these peaks, and measured ones for data in the cache."
    return "Not in the table, so the lens uses measured roofs."


def peak_rate(peak: Peak) -> str:
    """A published figure keeps all its digits."""
    if peak.origin in ("datasheet", "user"):
        return f"{peak.value:,g} {peak.unit}"
    return units.byte_rate(peak.value) if peak.unit == "GB/s" else units.flop_rate(peak.value)


def _heading(device: DeviceEntry, target: str) -> str:
    chosen = f" · used for benchmarks{text.on(target)}" if device.chosen else ""
    return text.one_line(f"{device.id}  {', '.join([device.name, *specifications(device)])}{chosen}")


def _overview(device: DeviceEntry) -> str:
    return paragraphs([text.lines([roof_choice(device)]), _peaks(device.peaks), text.lines(device.notes)]).rstrip("\n")


def _attributes(device: DeviceEntry) -> str:
    listed = columns([[name, str(value)] for name, value in (device.attributes or {}).items()], left=2)
    return paragraphs([listed, _peaks(device.peaks), text.lines(device.notes)]).rstrip("\n")


def _peaks(peaks: list[Peak]) -> str:
    sources = {source: number for number, source in enumerate(dict.fromkeys(peak.source for peak in peaks), 1)}
    rows = [["peak", "from", "rate", "ridge, FLOP/byte"]]
    for peak in peaks:
        rate, unit = peak_rate(peak).split()
        ridge = units.figure(peak.ridge) if peak.ridge else ""
        rows.append([peak.name, f"{peak.origin} [{sources[peak.source]}]", f"{rate} {unit:7}", ridge])
    cited = text.lines([f"[{number}] {source}" for source, number in sources.items()])
    return f"{columns(rows, left=2)}\n{cited}" if peaks else ""
