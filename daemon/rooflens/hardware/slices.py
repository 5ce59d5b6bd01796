"""The peaks of part of a card: a MIG slice, or an AMD compute partition."""

from __future__ import annotations

from rooflens.analysis.peaks import Figure, Peaks
from rooflens.hardware.card import Card
from rooflens.hardware.derived import bus_bandwidth
from rooflens.worker.protocol import Specs


def mig_slice(card: Card, profile: str, specs: Specs) -> Peaks | None:
    """The peaks of a MIG slice, or None if its share of the card is not known."""
    if not (specs.units and card.peaks.units and 0 < specs.units <= card.peaks.units):
        return None
    peaks = _scaled(card, f"MIG {profile}", specs.units, "SMs")
    bandwidth, whole = bus_bandwidth("cuda", specs), card.peaks.gbps
    if isinstance(bandwidth, str):
        peaks.notes.append(f"Bandwidth is not derived: {bandwidth}.")
    elif (
        whole
        and whole.origin != "user"
        and bandwidth.value > 0.9 * whole.value
        and specs.units < 0.7 * card.peaks.units
    ):
        peaks.notes.append("Bandwidth is not derived: the slice reports the whole card's memory bus.")
    else:
        peaks.gbps = bandwidth
        if "c." in profile:
            peaks.notes.append("The other compute instances of its GPU instance share the bandwidth.")
    return peaks


def compute_partition(card: Card, specs: Specs) -> Peaks | None:
    """The peaks of an AMD compute partition, or None unless it is an equal share of the card's dies."""
    units, whole = specs.units, card.peaks.units
    if not (units and whole and card.die_units and 0 < units < whole) or units % card.die_units or whole % units:
        return None
    peaks = _scaled(card, f"partition of {units} CUs", units, "CUs")
    peaks.notes.append("A partition's bandwidth is unknown: it depends on the memory mode and on the other partitions.")
    return peaks


def _scaled(card: Card, part: str, units: int, unit_word: str) -> Peaks:
    whole = card.peaks.units
    assert whole
    peaks = card.copy_peaks()
    peaks.card, peaks.units, peaks.gbps = f"{card.name}, {part}", units, None
    for rate, figure in card.peaks.tflops.items():
        arithmetic = f"{figure.value:g} × {units} ÷ {whole} {unit_word}, from the {card.name}: {figure.source}"
        peaks.tflops[rate] = Figure(figure.value * units / whole, "derived", arithmetic)
    return peaks
