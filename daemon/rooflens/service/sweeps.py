"""Reads `--sweep n=4K,64M`."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Mapping
from typing import Any

from rooflens.config.sizes import SCALED, parse_size
from rooflens.errors import CannotRun
from rooflens.worker.protocol import Scalar

_INTEGER = re.compile(r"[-+]?\d{1,18}(_\d{3}){0,6}", re.ASCII)
_REAL = re.compile(r"[-+]?(\d{1,30}\.?\d{0,30}|\.\d{1,30})(e[-+]?\d{1,2})?", re.IGNORECASE | re.ASCII)
_SEPARATOR = re.compile(r",(?![^(]*\))")  # not those in a shape
_WORDS: dict[str, Scalar] = {"true": True, "false": False, "none": None}


def parse_sweep(given: Any) -> Any:
    """From the command line's texts, or from a mapping whose values are single or in lists. A shape is a tuple."""
    if isinstance(given, Mapping):
        return {key: _values(key, values) for key, values in given.items()}
    options = [given] if isinstance(given, str) else given
    if not (isinstance(options, (list, tuple)) and all(isinstance(option, str) for option in options)):
        raise CannotRun('--sweep takes values for each key, as in "n=4K,64M" or {"n": [4096]}.')
    return parse_sweeps(list(options))


def _values(key: Any, given: Any) -> list[Any]:
    values = (
        list(itertools.islice(given, 10_000)) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    )
    if not (isinstance(key, str) and key.isidentifier() and values):
        raise CannotRun(f"--sweep {key!r} is not a name with at least one value, as in n=4K,64M.")
    return [_value(str(tuple(each) if isinstance(each, list) else each).removeprefix("torch.")) for each in values]


def parse_sweeps(options: list[str]) -> dict[str, list[Scalar]]:
    sweep: dict[str, list[Scalar]] = {}
    for option in options:
        key, _, listed = (part.strip() for part in option.partition("="))
        values = [value.strip() for value in _SEPARATOR.split(listed)]
        if not key.isidentifier() or not all(values) or any(re.search("[=;]", value) for value in values):
            raise CannotRun(
                f"--sweep {option!r} is not KEY=VALUE,VALUE. Give one --sweep for each key, as in n=4K,64M."
            )
        if any(re.fullmatch(r"0\d\d", value) for value in values):
            raise CannotRun(f"--sweep {option!r} has a thousands separator, but commas separate values. Leave it out.")
        sweep.setdefault(key, []).extend(map(_value, values))
    return sweep


def _value(word: str) -> Scalar:
    if word.startswith("(") and word.endswith(")"):
        lengths = [parse_size(length.strip()) for length in word[1:-1].rstrip(", ").split(",")]
        return word if None in lengths else str(tuple(lengths))
    if SCALED.fullmatch(word):
        if (count := parse_size(word)) is None:
            raise CannotRun(f"The size {word} is not a whole number: K, M and G are powers of 1024.")
        return count
    if _INTEGER.fullmatch(word):
        return int(word)
    return float(word) if _REAL.fullmatch(word) else _WORDS.get(word.lower(), word)
