"""All the events that one job sent."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeVar

from rooflens.worker import protocol

_Event = TypeVar("_Event")


@dataclass
class Transcript:
    events: list[protocol.Event] = field(default_factory=list)
    timed_out: bool = False
    lost: str | None = None  # why the worker itself went away
    notes: list[str] = field(default_factory=list)  # on what the target was not sent
    startup_env: dict[str, str] = field(default_factory=dict)  # that the user's code turned out to need

    def sources(self) -> dict[str, str]:
        return {event.path: event.text for event in self.events if isinstance(event, protocol.Source)}

    def stamps(self, is_versioned: bool = True) -> dict[str, str]:
        every = (event for event in self.events if isinstance(event, protocol.FileStamp))
        return {event.path: event.stamp for event in every if event.is_versioned == is_versioned}

    def printed(self) -> str:
        return "".join(event.text for event in self.events if isinstance(event, protocol.Output))

    def last(self, kind: type[_Event]) -> _Event | None:
        return next((event for event in reversed(self.events) if isinstance(event, kind)), None)
