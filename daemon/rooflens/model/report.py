"""The responses of `rooflens report`, and of the editor's results page and kernels view."""

from __future__ import annotations

from dataclasses import dataclass

from rooflens.model.response import Response


@dataclass
class ReportResponse(Response):
    """These fields are public JSON."""

    file: str | None = None
    kernels: int | None = None
    results: int | None = None
    traces: int | None = None
    profiles: int | None = None
