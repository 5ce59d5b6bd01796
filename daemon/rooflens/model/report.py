"""The responses of `rooflens report`, and of the editor's results page and kernels view."""

from __future__ import annotations

from dataclasses import dataclass, field

from rooflens.model.response import TargetResponse


@dataclass
class ReportResponse(TargetResponse):
    """These fields are public JSON."""

    file: str | None = None
    kernels: int | None = None
    results: int | None = None
    traces: int | None = None
    profiles: int | None = None


@dataclass
class PageResponse(TargetResponse):
    html: str | None = None
    file: str | None = None


@dataclass
class KernelsResponse(TargetResponse):
    kernels: list[dict[str, object]] = field(default_factory=list)
