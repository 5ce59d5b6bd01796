"""Numbers as profilers, locales and spreadsheets write them."""

from __future__ import annotations

import re
from collections.abc import Callable
from decimal import Decimal

_MISSING = {"", "-", "none", "null", "n/a", "(!) n/a", "na", "nan", "-nan", "inf", "-inf", "#n/a"}
_SPACERS = re.compile(r"(?<=[0-9])[ '\u2019\u00a0\u2009\u202f](?=[0-9]{3}(?![0-9]))")
_READINGS = {
    point: re.compile(
        rf"[-+]?(?:[0-9]{{1,30}}|[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{2,3}}){{0,8}}[{group}][0-9]{{3}}|(?=[{point}][0-9]))"
        rf"(?:[{point}][0-9]{{0,30}})?(?:[eE][-+]?0?[0-9]{{1,2}})?"
    )
    for point, group in (".,", ",.")
}
_FEWEST_DIGITS = 7  # a spreadsheet's general format keeps six


class BadNumber(Exception):
    """A cell is not a usable number. The message continues a sentence that starts with the cell's text."""


class NotANumber(BadNumber):
    pass


def decimal_marks(text: str) -> list[str]:
    """The decimal marks under which the text is a valid number."""
    return [point for point, reading in _READINGS.items() if reading.fullmatch(text)]


def parse(cell: str, is_whole: bool, usual_mark: Callable[[], str | None]) -> Decimal | None:
    """Parses a cell. `is_whole` means that the profiler writes integers here. `usual_mark` disambiguates 1,234."""
    text = _SPACERS.sub("", cell.strip())
    if text.lower() in _MISSING:
        return None
    marks = decimal_marks(text)
    if not marks:
        raise NotANumber("is not a number")
    mark: str | None = marks[0]
    if len(marks) == 2 and ("." in text or "," in text):
        if is_whole and not text.endswith("000"):
            mark = "." if "," in text else ","
        elif (mark := usual_mark()) is None:
            raise BadNumber("is ambiguous: nothing in the file shows whether it has decimals or a thousands separator")
    value = Decimal(text.replace(",", "") if mark == "." else text.replace(".", "").replace(",", "."))
    if value and step(value) > 1 and (is_whole or len(value.as_tuple().digits) < _FEWEST_DIGITS):
        raise BadNumber("has lost digits, as when a spreadsheet rounds a long number")
    return value


def step(value: Decimal) -> Decimal:
    """The place value of the number's last digit."""
    return Decimal(1).scaleb(int(value.as_tuple().exponent))


def _units(base: str, factors: dict[str, int]) -> dict[str, tuple[str, int]]:
    return {name: (base, factor) for names, factor in factors.items() for name in names.split()}


_PREFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS = {
    **_units("ns", {"ns nsec nsecond": 1, "us µs μs usec usecond": 10**3, "ms msec msecond": 10**6}),
    **_units("ns", {"s sec second": 10**9}),
    **_units("byte", {f"{prefix}b {prefix}byte {prefix}bytes": factor for prefix, factor in _PREFIXES.items()}),
    **_units("byte", {"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30}),
    **_units("hz", {f"{prefix}hz": factor for prefix, factor in _PREFIXES.items()}),
}


def in_base_unit(unit: str) -> tuple[str, Decimal]:
    """The unit without its scale, and the factor to it. Times are in ns, but rates are per second."""
    above, slash, below = unit.strip().partition("/")
    base, factor = _UNITS.get(above.lower(), (above, 1))
    per, divisor = _UNITS.get(below.lower(), (below, 1))
    if per == "ns":
        return f"{base}/s", Decimal(factor * 10**9 // divisor)
    return base + slash + per, Decimal(factor) / divisor
