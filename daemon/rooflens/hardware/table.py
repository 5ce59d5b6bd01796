"""The table of peaks: the built-in cards, and the user's over them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path

from rooflens.analysis.peaks import Peaks
from rooflens.errors import CannotRun
from rooflens.hardware import matching
from rooflens.hardware.card import Card
from rooflens.hardware.merging import built_in_cards, card_names_by_key, with_user_cards
from rooflens.hardware.names import close_cards, name_key
from rooflens.worker.protocol import DeviceKind, Specs

BUILT_IN = Path(__file__).with_name("peaks.toml")


class CardTable:
    """The cards and their lookups. Each `Peaks` that it returns is a copy that the caller may change."""

    def __init__(self, cards: Sequence[Card], user_file: Path | None) -> None:
        self._cards = cards
        self._user_file = user_file

    def cards(self) -> list[Peaks]:
        return [card.copy_peaks() for card in self._cards]

    def resolve(self, kind: DeviceKind, name: str, specs: Specs | None) -> Peaks:
        """The peaks of a device's card. With no match, derived peaks with `card` None and a note that says why."""
        return matching.resolve(self._cards, kind, name, specs or Specs())

    def named(self, text: str) -> Peaks:
        """The card that a person means by a card's, a device's or a family's name."""
        key = name_key(text)
        meant = (
            [card for card in self._cards if card.name == text]
            or [card for card in self._cards if key in card.user_names]
            or [card for card in self._cards if name_key(card.name) == key]
        )
        if not meant:
            # Search from the end, where the user's cards are.
            for card in reversed(self._cards):
                if key and card.alias and name_key(card.alias) == key:
                    return card.copy_peaks(self._alias_note(card, card.alias))
            meant = matching.cards_called(self._cards, key)
        if len(meant) > 1:
            raise CannotRun(f"{text!r} can be {' or '.join(card.name for card in meant)}. Name one of them.")
        if not meant:
            raise self._unknown(text)
        return meant[0].copy_peaks()

    def _alias_note(self, taken: Card, alias: str) -> str:
        others = [card.name for card in self._cards if card is not taken and card.name.startswith(f"{alias} ")]
        return f"{alias} is taken to mean {taken.name}." + (
            f" The table also has {', '.join(others)}." if others else ""
        )

    def _unknown(self, text: str) -> CannotRun:
        close = close_cards(text, card_names_by_key(self._cards))
        choices = (
            f"The closest: {', '.join(close)}" if close else f"It has: {', '.join(card.name for card in self._cards)}"
        )
        return CannotRun(
            f"The table of peaks has no card {text!r}. {choices}. "
            f"Name one of those, or add the card to {self._user_file or 'hardware.toml'}."
        )


def load(user_file: Path | None) -> CardTable:
    """Loads the table. The user's file is optional, and is reread each time so that edits take effect."""
    return CardTable(with_user_cards(_built_in(), user_file) if user_file else _built_in(), user_file)


@functools.cache
def _built_in() -> tuple[Card, ...]:
    cards = built_in_cards(BUILT_IN)
    if not cards:
        raise CannotRun(f"{BUILT_IN} is missing or empty. Install Rooflens again.")
    return tuple(cards)
