"""Reads a file of cards, ours or the user's, and refuses what it could misread."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from rooflens.analysis.peaks import Rate
from rooflens.config.toml_files import read_toml
from rooflens.errors import CannotRun
from rooflens.hardware.names import name_key

FORMAT = 1
RATES: tuple[Rate, ...] = get_args(Rate)
FIGURES: tuple[str, ...] = ("gbps", *RATES)

Entry = dict[str, Any]  # a card's table, each of whose values has been checked

# Wide enough for any device, and narrow enough to catch a figure in FLOP/s or bytes a second.
_SMALLEST, _LARGEST = 0.001, 1_000_000
_UNIT_OF = dict.fromkeys(FIGURES, "TFLOP/s") | {"gbps": "GB/s", "memory_gib": "GiB", "clock_mhz": "MHz"}
_COUNTS = ("units", "die_units")
_TEXTS = ("arch", "source", "note", "alias")
_LISTS = ("names", "shared_names", "absent")
_KEYS = (*_LISTS, *_TEXTS, *_COUNTS, *_UNIT_OF, "derived")
_LAYOUT = 'Give each card a table of its own, headed like [cards."H100 SXM"].'


class _Mistake(Exception):
    pass


def read_entries(path: Path) -> dict[str, Entry]:
    """Reads a file's entries, by card name. A missing file has none."""
    document = read_toml(path, "cards", _LAYOUT, FORMAT)
    for key in document:
        if key not in ("format", "cards"):
            raise CannotRun(f"{path} has the unknown key {key!r}.{_suggestion(key, ('format', 'cards'))} {_LAYOUT}")
    cards = document.get("cards", {})
    if not isinstance(cards, dict) or not all(isinstance(table, dict) for table in cards.values()):
        raise CannotRun(f"{path} has something other than cards under 'cards'. {_LAYOUT}")
    entries = {}
    for name, table in cards.items():
        try:
            entries[name] = _checked_card(name, table)
        except _Mistake as mistake:
            raise CannotRun(f"Correct the card {name!r} in {path}: {mistake}") from None
    return entries


def _checked_card(name: str, table: dict[str, Any]) -> Entry:
    if not name_key(name):
        raise _Mistake("its name has no model in it. Call it something like 'H100 SXM'.")
    entry: Entry = {key: _checked_value(key, value) for key, value in table.items()}
    for rate in entry.get("absent", ()):
        _require_known("absent has the unknown rate", rate, RATES)
        if rate in entry:
            raise _Mistake(f"{rate} has a figure and is also listed as absent. Keep one of the two.")
    for device in (*entry.get("names", ()), *entry.get("shared_names", ())):
        if not name_key(device):
            raise _Mistake(f"the name {device!r} can match no device. Give the whole name that the device reports.")
    return entry


def _checked_value(key: str, value: object) -> object:
    _require_known("there is no key", key, _KEYS)
    if key in _UNIT_OF:
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise _Mistake(f"{key} is not a number. Write it in {_UNIT_OF[key]}, with no quotes and no unit.")
        if not _SMALLEST <= value <= _LARGEST:
            raise _Mistake(f"{key} must be from {_SMALLEST} to {_LARGEST} {_UNIT_OF[key]}. Leave it out if unknown.")
        return float(value)
    if key in _COUNTS:
        if type(value) is not int or not 0 < value <= _LARGEST:
            raise _Mistake(f"{key} must be a whole number from 1 to {_LARGEST}. Leave it out if unknown.")
        return value
    if key in _LISTS:
        items = value if isinstance(value, list) else [value]
        return [_checked_text(f"each item of {key}", item) for item in items]
    if key == "derived" and isinstance(value, dict):
        for figure in value:
            _require_known("derived has the unknown figure", figure, FIGURES)
        return {figure: _checked_text(f"derived.{figure}", how) for figure, how in value.items()}
    text = _checked_text(key, value)
    return dict.fromkeys(FIGURES, text) if key == "derived" else text


def _checked_text(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise _Mistake(f"{what} must be text. Put it in quotes.")
    return value.strip()


def _require_known(complaint: str, word: str, known: Sequence[str]) -> None:
    if word not in known:
        raise _Mistake(f"{complaint} {word!r}.{_suggestion(word, known) or ' Use one of: ' + ', '.join(known) + '.'}")


def _suggestion(word: str, known: Sequence[str]) -> str:
    spelled = word.lower().replace("bfloat", "bf").replace("float", "fp").replace("bandwidth", "gbps")
    return "".join(f" Did you mean {meant}?" for meant in difflib.get_close_matches(spelled, known, 1, cutoff=0.7))
