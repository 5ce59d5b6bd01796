"""Builds cards from a file's entries, and merges the user's over the built-in ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from rooflens.analysis.peaks import Figure, Peaks
from rooflens.errors import CannotRun
from rooflens.hardware.card import Card
from rooflens.hardware.card_file import FIGURES, RATES, Entry, read_entries
from rooflens.hardware.names import close_cards, name_key, plain_arch


def built_in_cards(path: Path) -> list[Card]:
    return [_amended(_blank(name), entry, None) for name, entry in read_entries(path).items()]


def with_user_cards(built_in: Sequence[Card], path: Path) -> list[Card]:
    entries = read_entries(path)
    _refuse_repeats(entries, path)
    cards = {name_key(card.name): card for card in built_in}
    for name, entry in entries.items():
        key = name_key(name)
        if key not in cards:
            _refuse_useless(name, entry, built_in, path)
        cards[key] = _amended(cards.get(key) or _blank(name.strip()), entry, path)
    return list(cards.values())


def card_names_by_key(cards: Sequence[Card]) -> dict[str, str]:
    """Everything that a person might call each card, for suggestions."""
    return {
        key: card.name
        for card in cards
        for key in (name_key(card.name), name_key(card.alias or ""), *sorted(card.names | card.shared_names))
        if key
    }


def _blank(name: str) -> Card:
    return Card(name, Peaks(card=name))


def _amended(card: Card, entry: Entry, user_file: Path | None) -> Card:
    old = card.peaks
    absent = [rate for rate in RATES if rate in entry.get("absent", ()) or (rate in old.absent and rate not in entry)]
    rates = {rate: _figure(entry, rate, user_file) or old.tflops.get(rate) for rate in RATES if rate not in absent}
    names, shared_names = (frozenset(map(name_key, entry.get(key, ()))) for key in ("names", "shared_names"))
    return replace(
        card,
        peaks=Peaks(
            card=card.name,
            arch=plain_arch(entry.get("arch")) or old.arch,
            units=entry.get("units", old.units),
            gbps=_figure(entry, "gbps", user_file) or old.gbps,
            tflops={rate: figure for rate, figure in rates.items() if figure},
            absent=absent,
            notes=[note for note in dict.fromkeys([*old.notes, entry.get("note", "")]) if note],
        ),
        names=card.names | names,
        shared_names=card.shared_names | shared_names,
        user_names=names | shared_names if user_file else frozenset(),
        **{key: entry[key] for key in ("alias", "die_units", "memory_gib", "clock_mhz") if key in entry},
    )


def _figure(entry: Entry, key: str, user_file: Path | None) -> Figure | None:
    if key not in entry:
        return None
    how = entry.get("derived", {}).get(key)
    source = entry.get("source") or str(user_file)
    origin: Literal["datasheet", "derived", "user"] = "user" if user_file else "derived" if how else "datasheet"
    return Figure(entry[key], origin, f"{how}; from {source}" if how else source)


def _refuse_repeats(entries: dict[str, Entry], path: Path) -> None:
    by_card: dict[str, str] = {}
    by_device: dict[str, str] = {}
    for name, entry in entries.items():
        if (first := by_card.setdefault(name_key(name), name)) != name:
            raise CannotRun(f"{first!r} and {name!r} in {path} are the same card. Merge them, or rename one.")
        for device in entry.get("names", ()):
            if (first := by_device.setdefault(name_key(device), name)) != name:
                raise CannotRun(
                    f"The cards {first!r} and {name!r} in {path} both claim the device {device!r}. "
                    "Remove it from one, or list it in the shared_names of both and give each its units."
                )


def _refuse_useless(name: str, entry: Entry, built_in: Sequence[Card], path: Path) -> None:
    if not entry.get("names") and not (entry.get("shared_names") and "units" in entry):
        close = close_cards(name, card_names_by_key(built_in))
        override = f" To change a built-in card, use its name: {' or '.join(map(repr, close))}." if close else ""
        raise CannotRun(
            f"The card {name!r} in {path} is not built in and can match no device. "
            f'Add names = ["…"] with the name that the device reports.{override}'
        )
    if not any(key in entry for key in FIGURES):
        raise CannotRun(f"The card {name!r} in {path} has no figures. Give it gbps, or a rate such as fp32.")
