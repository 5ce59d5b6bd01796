"""Reads the CSV reports of `nsys stats`, under their present and their older headers."""

from __future__ import annotations

import re
from collections import Counter
from decimal import Decimal

from rooflens.profilers.io import numerals
from rooflens.profilers.io.sheet import Row, Sheet
from rooflens.profilers.io.sheets import Layout
from rooflens.profilers.io.summaries import nanoseconds, summaries
from rooflens.profilers.table import Configuration, KernelTable, Sizes, sizes

_TRACE, _TIMES, _SIZES = "nsys-gpu-trace-csv", "nsys-mem-time-sum-csv", "nsys-mem-size-sum-csv"
_TRANSFER = re.compile(r"\[CUDA (?:mem|Unified Memory)", re.IGNORECASE)
_ORDINAL = re.compile(r" \([0-9]+\)$")
_MOST_ROUNDING = Decimal("0.01")
_EXACT_SIZES = "The .nsys-rep or its SQLite export has them."


def combined(tables: list[KernelTable]) -> KernelTable:
    """Merges overlapping reports of one recording. Each part comes from the first that has it, the trace if any."""
    tables = sorted(tables, key=lambda table: (not table.holds_kernels, table.format != _TRACE, table.format == _SIZES))
    whole, *others = tables
    for other in others:
        if other.format == whole.format:
            whole.notes.append("The file holds more than one report of the same kind. Only the first is read.")
            continue
        whole.transfer_times, whole.ranges = whole.transfer_times or other.transfer_times, whole.ranges or other.ranges
        for name, size in other.transfer_sizes.items():
            if not whole.transfer_sizes[name].total:
                whole.transfer_sizes[name] = size
        whole.notes += other.notes
    return whole


def _time_summary(sheet: Sheet) -> KernelTable:
    category, grid, block = map(sheet.column, ("category", "gridxyz", "blockxyz"))
    table = KernelTable("nsys-kern-sum-csv" if category is None else "nsys-gpu-sum-csv")
    columns = sheet.column("name", "operation"), sheet.column("instances", "count", "operations")
    if category is None and sheet.column("instances") is None:
        table.format, table.holds_kernels = _TIMES, False
    for row, name, count, total in summaries(sheet, *columns, sheet.column("totaltime")):
        if _TRANSFER.match(name) or not table.holds_kernels:
            table.transfer(name, total, None, count)
        elif category is None or "KERN" in row[category].upper():
            table.launch(name, total, Configuration(_spaced(sheet, row, grid), _spaced(sheet, row, block)), count)
    return table


def _range_summary(sheet: Sheet) -> KernelTable:
    table = KernelTable("nsys-nvtx-sum-csv", holds_kernels=False)
    for _, name, count, total in summaries(sheet, *map(sheet.column, ("range", "instances", "totaltime"))):
        table.ranges[name.removeprefix(":")].add(total, count)
    return table


def _size_summary(sheet: Sheet) -> KernelTable:
    table, total = KernelTable(_SIZES, holds_kernels=False), sheet.column("total")
    name, count = sheet.column("operation", "name"), sheet.column("count", "operations")
    rounding: Counter[str] = Counter()
    for row in sheet.rows():
        # Old versions do not say which multiple of bytes they count.
        size, error = _bytes(sheet, row, total) if sheet.unit(total) else (None, 0)
        table.transfer(sheet.name(row, name), None, size, sheet.count(row, count))
        rounding[sheet.name(row, name)] += error
    _forget_coarse_sizes(table, rounding)
    return table


def _trace(sheet: Sheet) -> KernelTable:
    table = KernelTable(_TRACE)
    name, duration, size, device = map(sheet.column, ("name", "duration", "bytes", "device"))
    setup = [sheet.column(each) for each in ("grdx", "grdy", "grdz", "blkx", "blky", "blkz", "regtrd")]
    shared = [sheet.column("stcsmem"), sheet.column("dymsmem")]
    configurations: dict[tuple[str, ...], Configuration] = {}
    rounding: Counter[str] = Counter()
    for row in sheet.rows():
        label, time = sheet.name(row, name), nanoseconds(sheet, row, duration)
        if gpu := sheet.text(row, device):
            table.device_names[gpu] = table.device_names.get(gpu) or _ORDINAL.sub("", gpu)
        if sheet.whole(row, setup[0]) is not None:
            key = tuple(sheet.text(row, column) for column in setup + shared)
            if key not in configurations:
                figures = [sheet.whole(row, column) for column in setup]
                memory = _shared_bytes(sheet, row, shared)
                configurations[key] = Configuration(sizes(figures[:3]), sizes(figures[3:6]), figures[6] or None, memory)
            table.launch(label, time, configurations[key])
        elif label.startswith("[") or sheet.text(row, size) not in ("", "None"):
            count, error = _bytes(sheet, row, size)
            table.transfer(label, time, count)
            rounding[label] += error
        else:
            table.launch(label, time)
    _forget_coarse_sizes(table, rounding)
    return table


def _spaced(sheet: Sheet, row: Row, column: int | None) -> Sizes | None:
    parts = sheet.text(row, column).split()
    return sizes(int(part) if part.isdecimal() and len(part) < 20 else None for part in parts)


def _bytes(sheet: Sheet, row: Row, column: int | None) -> tuple[int | None, int]:
    """A size in bytes, and its largest possible rounding error."""
    base, factor = numerals.in_base_unit(sheet.unit(column) or "B")
    value = sheet.number(row, column, is_whole=factor == 1, has_decimals=factor != 1)
    if base != "byte" or value is None or value < 0:
        return None, 0
    return round(value * factor), int(min(numerals.step(value), Decimal("0.001")) * factor / 2)


def _shared_bytes(sheet: Sheet, row: Row, columns: list[int | None]) -> int | None:
    (static, static_error), (dynamic, dynamic_error) = (_bytes(sheet, row, column) for column in columns)
    if static_error or dynamic_error:
        sheet.note(f"Sizes of shared memory are unknown, because the file rounds them too far. {_EXACT_SIZES}")
        return None
    return None if static is None or dynamic is None else static + dynamic


def _forget_coarse_sizes(table: KernelTable, rounding: Counter[str]) -> None:
    for name, size in table.transfer_sizes.items():
        if rounding[name] > size.of_known * _MOST_ROUNDING:
            size.unknown = size.count
            table.notes.append(f"Sizes of small transfers are unknown, because the file rounds them. {_EXACT_SIZES}")


LAYOUTS = [
    Layout("duration grdx name", _trace),
    Layout("totaltime instances range", _range_summary),
    Layout("totaltime instances name|operation", _time_summary),
    Layout("totaltime count|operations operation", _time_summary),
    Layout("totaltime operations name", _time_summary),
    Layout("total count|operations operation|name avg|average", _size_summary),
]
