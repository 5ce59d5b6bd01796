"""What a transport gives: a process's three streams, and a way to end it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol


class Reader(Protocol):
    async def read(self, n: int = -1, /) -> bytes: ...


@dataclass
class Link:
    stdout: Reader
    stderr: Reader
    write: Callable[[bytes], None]  # quietly does nothing once the link has gone
    drain: Callable[[], Awaitable[None]]
    close: Callable[[float], Awaitable[None]]  # closes the input, and forces an exit after this many seconds
    has_source: bool = False  # the worker's source was already sent


@dataclass(frozen=True)
class UnknownHost:
    host: str
    algorithm: str
    fingerprint: str
    file: str  # where it would be remembered

    @property
    def question(self) -> str:
        return (
            f"The host {self.host} is not known. Its {self.algorithm} key has the fingerprint {self.fingerprint}. "
            f"Trust it, and add it to {self.file}?"
        )


Consent = Callable[[UnknownHost], Awaitable[bool]]
