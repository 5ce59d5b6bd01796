"""Figures with their units."""

from __future__ import annotations

import math


def figure(value: float) -> str:
    """Formats a value with three significant digits and no exponent."""
    rounded = float(f"{value:.3g}")
    if rounded == 0:
        return "0"
    return f"{rounded:,.{max(0, 2 - math.floor(math.log10(abs(rounded))))}f}"


def duration(microseconds: float) -> str:
    return _scaled(microseconds * 1e3, ("ns", "µs", "ms", "s"))


def nanoseconds(count: float) -> str:
    return duration(count / 1e3)


def size(count: float) -> str:
    return f"{count:.0f} B" if count < 999.5 else _scaled(count, ("B", "kB", "MB", "GB", "TB"))


def binary_size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def operations(count: float) -> str:
    return f"{count:.0f} FLOP" if count < 999.5 else _scaled(count, ("FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP"))


def flop_rate(tflops: float) -> str:
    return f"{figure(tflops)} TFLOP/s" if tflops >= 1 else f"{figure(1e3 * tflops)} GFLOP/s"


def byte_rate(gbps: float) -> str:
    return f"{figure(gbps)} GB/s"


def percent(value: float) -> str:
    return f"{value:.0f}%" if value >= 9.95 else f"{value:.1f}%" if value >= 0.05 else "<0.1%"


def _scaled(value: float, units: tuple[str, ...]) -> str:
    for unit in units[:-1]:
        if value < 999.5:
            return f"{figure(value)} {unit}"
        value /= 1000
    return f"{figure(value)} {units[-1]}"


def count(number: int, noun: str, plural_ending: str = "s") -> str:
    return f"{number:,} {noun}{plural_ending * (number != 1)}"
