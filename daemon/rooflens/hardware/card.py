"""One entry of the table: a card's peaks, and how to recognise it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from rooflens.analysis.peaks import Peaks


@dataclass(frozen=True)
class Card:
    """One card, with the fields explained at the top of peaks.toml. Device names are stored as their `name_key`."""

    name: str
    peaks: Peaks
    names: frozenset[str] = frozenset()
    shared_names: frozenset[str] = frozenset()
    user_names: frozenset[str] = frozenset()  # those of either kind that the user's file gave
    alias: str | None = None
    die_units: int | None = None
    memory_gib: float | None = None
    clock_mhz: float | None = None

    def copy_peaks(self, *notes: str) -> Peaks:
        peaks = self.peaks
        return replace(peaks, tflops=dict(peaks.tflops), absent=list(peaks.absent), notes=[*notes, *peaks.notes])
