"""Walks a JSON document of any size while holding only a small part of it.

A trace can be gigabytes, which `json.load` would hold several times over, and the streaming libraries are compiled,
which the extension would have to bundle for each platform.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

LARGEST_VALUE_MB = 16
_CHUNK = 1 << 18
_LONGEST_TOKEN = 32  # a number, a literal or an escape this near the buffer's end may continue in the next chunk
_NOT_SPACE = re.compile(r"[^ \t\r\n]")
_BETWEEN_OBJECTS = re.compile(r"\}\s*,\s*\{")


class BadJson(Exception):
    """The document is not valid JSON. The message continues a sentence that starts with the document's name."""


class JsonStream:
    """A streaming JSON reader. Fractional numbers stay text, since a double cannot hold a nanosecond timestamp."""

    def __init__(self, read: Callable[[int], str]) -> None:
        self._read = read
        # Not strict, since profilers write users' names without escaping tabs and newlines.
        self._decode = json.JSONDecoder(parse_float=str, strict=False).raw_decode
        self._text = ""
        self._at = 0
        self._lines_dropped = 0
        self._batching = True

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._refill():
                return ""
        self._at = found.start()
        return found[0]

    def keys(self) -> Iterator[str]:
        """An object's keys. The caller takes each one's value before asking for the next."""
        self._take("{")
        if self.peek() == "}":
            self._take("}")
            return
        while True:
            self._expect('"')
            key = self.value()
            self._take(":")
            yield key
            if self._take(",}") == "}":
                return

    def batches(self) -> Iterator[list[Any]]:
        """An array's items, many at a time."""
        for _ in self.items():
            yield self._batch() or [self.value()]

    def items(self) -> Iterator[None]:
        """Yields once before each of an array's items, which the caller must then consume."""
        self._take("[")
        if self.peek() == "]":
            self._take("]")
            return
        while True:
            yield
            if self._take(",]") == "]":
                return

    def skip(self, levels: int = 3) -> None:
        """Skips a value that may be too large to hold in memory."""
        if self.peek() == "[":
            for _ in self.batches():
                pass
        elif self.peek() == "{" and levels:
            for _ in self.keys():
                self.skip(levels - 1)
        else:
            self.value()

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = self._decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if not error.msg.startswith("Unterminated") and error.pos + _LONGEST_TOKEN < len(self._text):
                    raise self._invalid(error.msg, error.pos) from error
                if not self._refill():
                    raise self._bad_ending(error) from error
            except RecursionError as error:
                raise BadJson("nests too deeply") from error
            except ValueError as error:
                raise BadJson("holds a number with thousands of digits") from error
            else:
                if end + _LONGEST_TOKEN < len(self._text) or not self._refill():
                    self._at = end
                    return value

    def finish(self) -> None:
        if self.peek():
            raise self._invalid("more text follows the document", self._at)

    def _batch(self) -> list[Any] | None:
        """Decodes up to what looks like a gap between two items. A wrong guess cannot parse, so it is safe."""
        if not self._batching:
            return None
        self._batching = False  # one try for each chunk keeps the time linear
        gap = _BETWEEN_OBJECTS.search(self._text, max(self._at, len(self._text) - _CHUNK // 32))
        if gap is None:
            return None
        try:
            items, end = self._decode(f"[{self._text[self._at : gap.start() + 1]}]")
        except (ValueError, RecursionError):
            return None
        if not items:
            return None
        self._at += end - 2  # without the two brackets; the array's own may have come first
        return list(items)

    def _refill(self) -> bool:
        pending = len(self._text) - self._at
        if pending > LARGEST_VALUE_MB << 20:
            raise BadJson(f"holds a single value over the limit of {LARGEST_VALUE_MB} MB")
        more = self._read(max(_CHUNK, pending))
        if more:
            self._lines_dropped += self._text.count("\n", 0, self._at)
            self._text, self._at, self._batching = self._text[self._at :] + more, 0, True
        return bool(more)

    def _expect(self, allowed: str) -> str:
        found = self.peek()
        if not found:
            raise BadJson("is cut short")
        if found not in allowed:
            raise self._invalid(f"expecting {' or '.join(map(repr, allowed))}", self._at)
        return found

    def _take(self, allowed: str) -> str:
        found = self._expect(allowed)
        self._at += 1
        return found

    def _bad_ending(self, error: json.JSONDecodeError) -> BadJson:
        closed = any(bracket in self._text[error.pos :] for bracket in "]}")
        if closed and not error.msg.startswith("Unterminated"):
            return self._invalid(error.msg, error.pos)
        return BadJson("is cut short")

    def _invalid(self, cause: str, position: int) -> BadJson:
        line = self._lines_dropped + self._text.count("\n", 0, position) + 1
        return BadJson(f"is not valid JSON (line {line}: {cause[0].lower()}{cause[1:]})")
