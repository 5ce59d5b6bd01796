"""Fits tables and sentences to a terminal's width. With no width set, as for a pipe or an editor, nothing changes."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextvars import ContextVar

GAP = 2  # between columns
NARROWEST_TEXT = 18  # a column of names is wrapped down to this before the table is split
NARROWEST_TERMINAL = 48  # below it a name and two figures do not fit, so wrapping is left to the terminal

# Where a line may break, best first: at spaces, after punctuation that is not inside a number, and anywhere.
_BREAKS = (r"(?<= )(?! )", r"(?<=[_/×<>(\[;=])|(?<=[,:-])(?![\d:])|(?<=\w\.)(?!\d)", r"(?<=.)")

_width: ContextVar[int | None] = ContextVar("width", default=None)


@contextlib.contextmanager
def limited_to(columns: int | None) -> Iterator[None]:
    token = _width.set(columns if columns and columns >= NARROWEST_TERMINAL else None)
    try:
        yield
    finally:
        _width.reset(token)


def at_most(usual: int) -> int:
    return min(usual, _width.get() or usual)


def split_table(
    widths: Sequence[int], text: Collection[int], keys: int, lesser: Collection[int]
) -> list[dict[int, int]]:
    """Lays a table out as one or more parts, each a mapping from a column's index to its width.

    Only the `text` columns are narrowed, so no figure is cut or wrapped. If that is not enough, the columns that are
    left over go in further parts, each of which repeats the first `keys` columns. The `lesser` ones go last.
    """
    room = _width.get()
    if room is None:
        return [dict(enumerate(widths))]

    def fits(part: Iterable[int], text_width: int) -> bool:
        return _total([min(widths[index], text_width) if index in text else widths[index] for index in part]) <= room

    every = range(len(widths))
    main = [index for index in every if index < keys or index not in lesser]
    first = next((part for part in (every, main) if fits(part, NARROWEST_TEXT)), range(keys))
    parts = [list(first)]
    for index in sorted(set(every) - set(first), key=lambda each: (each in lesser, each)):
        # Once a table is split, names get more room. Figures stay in their order, and text fills any gap.
        candidates = parts if index in text else parts[-1:]
        part = next((each for each in candidates if len(each) == keys or fits([*each, index], room * 2 // 5)), None)
        if part is None:
            parts.append(part := list(range(keys)))
        part.append(index)
    return [_narrowed({index: widths[index] for index in sorted(part)}, text, room) for part in parts]


def wrap(line: str, width: int, indent: str = "", breaks: Sequence[str] = _BREAKS) -> list[str]:
    """Loses only the spaces at which it breaks. `indent` starts each line after the first."""
    if len(line) <= width:
        return [line]
    lines = [""]
    for piece in _pieces(line, width - len(indent), breaks):
        if lines[-1].strip() and len(lines[-1] + piece.rstrip()) > width:
            lines.append(indent)
        lines[-1] += piece
    return [each.rstrip() for each in lines]


def fitted(block: str) -> str:
    """Wraps the lines that are too wide. A path or an address stays whole, so that it can be clicked and copied."""
    room = _width.get()
    if room is None:
        return block
    lines = []
    for line in block.split("\n"):
        depth = min(len(line) - len(line.lstrip(" │├└─")), room // 2)
        has_long_path = any("/" in word and len(word) > room - depth - 2 for word in line.split())
        lines += wrap(line, room, " " * (depth + 2), _BREAKS[:1] if has_long_path else _BREAKS)
    return "\n".join(lines)


def _pieces(text: str, width: int, breaks: Sequence[str]) -> Iterator[str]:
    if len(text.rstrip()) <= width or not breaks:
        yield text
    else:
        for piece in filter(None, re.split(breaks[0], text)):
            yield from _pieces(piece, width, breaks[1:])


def _narrowed(widths: dict[int, int], text: Collection[int], room: int) -> dict[int, int]:
    """Takes the excess from the widest text columns."""
    narrowable = [index for index in widths if index in text]
    for _ in range(_total(list(widths.values())) - room if narrowable else 0):
        widest = max(narrowable, key=widths.__getitem__)
        widths[widest] = max(widths[widest] - 1, min(widths[widest], NARROWEST_TEXT // 2))
    return widths


def _total(widths: Sequence[int]) -> int:
    return sum(widths) + GAP * (len(widths) - 1)
