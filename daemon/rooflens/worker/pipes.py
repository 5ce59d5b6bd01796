"""Newline-ended messages over raw descriptors."""

from __future__ import annotations

import os


class LineReader:
    """Unbuffered by Python, so that `select` on the descriptor tells the truth."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.closed = False
        self._partial = b""

    def fileno(self) -> int:
        return self.descriptor

    def read(self) -> list[bytes]:
        """Read once, and return the lines that this completes."""
        data = os.read(self.descriptor, 1 << 20)
        self.closed = not data
        *lines, self._partial = (self._partial + data).split(b"\n")
        return lines

    def rest(self) -> bytes:
        """What came after the last newline."""
        return self._partial


def write_all(descriptor: int, data: bytes) -> None:
    remaining = memoryview(data)
    while remaining:
        remaining = remaining[os.write(descriptor, remaining) :]
