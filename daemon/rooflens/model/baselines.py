"""The response of `rooflens baseline`."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from rooflens.model.response import SCHEMA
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
class BaselineResponse:
    baselines: list[BaselineEntry] = field(default_factory=list)
    changed: int = 0
    files: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    error: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {"schema": SCHEMA, **asdict(self)}
