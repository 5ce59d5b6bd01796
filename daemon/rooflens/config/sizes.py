"""Reads sizes such as 4096 and 4K."""

from __future__ import annotations

import re
from fractions import Fraction

SCALED = re.compile(r"(\d{1,15}(?:\.\d{1,15})?)([KMG])i?", re.IGNORECASE | re.ASCII)


def parse_size(word: str) -> int | None:
    """Parses a non-negative whole number, or returns None. K, M and G are powers of 1024."""
    if scaled := SCALED.fullmatch(word):
        count = Fraction(scaled[1]) * 1024 ** ("KMG".index(scaled[2].upper()) + 1)
        return int(count) if count.denominator == 1 else None
    return int(word) if re.fullmatch(r"\d{1,18}(_\d{3}){0,6}", word, re.ASCII) else None
