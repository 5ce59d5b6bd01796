"""The response of `rooflens compile`."""

from __future__ import annotations

from dataclasses import dataclass, field

from rooflens.model.response import TargetResponse
from rooflens.worker.protocol import Location, Resources


@dataclass
class CompileFailure:
    message: str
    frames: list[Location]


@dataclass
class CompileResponse(TargetResponse):
    path: str | None = None
    arch: str | None = None
    asked: str | None = None  # the architecture or card as it was named
    compiler: str | None = None
    kernels: list[Resources] = field(default_factory=list)
    failures: list[CompileFailure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _sources: dict[str, str] = field(default_factory=dict)

    @property
    def sources(self) -> dict[str, str]:
        return self._sources

    @property
    def exit_status(self) -> int:
        return super().exit_status or int(bool(self.failures))
