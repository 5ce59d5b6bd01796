"""Reads `--sweep n=4K,64M`."""

from __future__ import annotations

import re

from rooflens.config.sizes import SCALED, parse_size
from rooflens.errors import CannotRun
from rooflens.worker.protocol import Scalar

_INTEGER = re.compile(r"[-+]?\d{1,18}(_\d{3}){0,6}", re.ASCII)
_REAL = re.compile(r"[-+]?(\d{1,30}\.?\d{0,30}|\.\d{1,30})(e[-+]?\d{1,2})?", re.IGNORECASE | re.ASCII)
_WORDS: dict[str, Scalar] = {"true": True, "false": False, "none": None}


def parse_sweeps(options: list[str]) -> dict[str, list[Scalar]]:
    sweep: dict[str, list[Scalar]] = {}
    for option in options:
        key, _, listed = (part.strip() for part in option.partition("="))
        values = [value.strip() for value in listed.split(",")]
        if not key.isidentifier() or not all(values) or any(re.search("[=;]", value) for value in values):
            raise CannotRun(
                f"--sweep {option!r} is not KEY=VALUE,VALUE. Give one --sweep for each key, as in n=4K,64M."
            )
        if any(re.fullmatch(r"0\d\d", value) for value in values):
            raise CannotRun(f"--sweep {option!r} has a thousands separator, but commas part values. Leave it out.")
        sweep.setdefault(key, []).extend(map(_value, values))
    return sweep


def _value(word: str) -> Scalar:
    if SCALED.fullmatch(word):
        if (count := parse_size(word)) is None:
            raise CannotRun(f"The size {word} is not a whole number: K, M and G are powers of 1024.")
        return count
    if _INTEGER.fullmatch(word):
        return int(word)
    return float(word) if _REAL.fullmatch(word) else _WORDS.get(word.lower(), word)
