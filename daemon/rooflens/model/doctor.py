"""The response of `rooflens doctor`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from rooflens.model.response import TargetResponse

Status = Literal["ok", "missing", "warning", "skipped", "failed"]


@dataclass
class Finding:
    name: str
    status: Status
    found: str | None = None
    remedy: str | None = None  # with the cause
    target: str | None = None


@dataclass
class DoctorResponse(TargetResponse):
    checks: list[Finding] = field(default_factory=list)
    ready: list[str] = field(default_factory=list)  # the targets on which kernels can run

    @property
    def exit_status(self) -> int:
        return super().exit_status or int(any(each.status == "failed" for each in self.checks))
