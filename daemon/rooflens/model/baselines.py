"""The responses of `rooflens baseline`, and of the editor's diff against one."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from rooflens.model.response import Response
from rooflens.model.results import Baseline
from rooflens.worker.protocol import Scalar

BaselineAction = Literal["show", "accept", "pin", "clear", "share"]


@dataclass
class HistoryEntry:
    run: int | None
    measured_at: str | None
    commit: str | None
    modified: bool | None
    status: str
    median_us: float | None


@dataclass
class BaselineEntry:
    path: str
    function: str
    params: dict[str, Scalar]
    setup: str
    baseline: Baseline
    history: list[HistoryEntry]
    target: str


@dataclass
class BaselineResponse(Response):
    baselines: list[BaselineEntry] = field(default_factory=list)
    changed: int = 0
    files: list[str] = field(default_factory=list)


@dataclass
class FileDiff:
    uri: str
    baseline: str  # its text then
    diff: str


@dataclass
class DiffResponse(Response):
    files: list[FileDiff] = field(default_factory=list)
