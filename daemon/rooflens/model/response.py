"""What every request is answered with. Public fields are added to, never changed."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any, TypeVar

SCHEMA = 1
CANCELLED = "The run was cancelled."
_Kind = TypeVar("_Kind", bound="Response")


@dataclass(kw_only=True)
class Response:
    warnings: list[str] = field(default_factory=list)
    error: str | None = None

    @property
    def exit_status(self) -> int:
        return 2 if self.error else 0

    @property
    def is_cancelled(self) -> bool:
        return self.error == CANCELLED

    def cancel(self) -> None:
        self.error = CANCELLED

    def succeeded(self, kind: type[_Kind]) -> list[_Kind]:
        """The response of each target that had no error."""
        return [self] if isinstance(self, kind) and not self.error else []

    def to_json(self) -> dict[str, Any]:
        return {"schema": SCHEMA, **{name: value for name, value in asdict(self).items() if name[0] != "_"}}


@dataclass
class CancelResponse(Response):
    cancelled: int = 0  # commands and queued kernels


@dataclass
class QueueResponse(Response):
    queued: int = 0  # kernels


@dataclass(kw_only=True)
class TargetResponse(Response):
    target: str | None = None


@dataclass
class MultiTargetResponse(TargetResponse):
    targets: list[TargetResponse] = field(default_factory=list)

    @property
    def exit_status(self) -> int:
        return max(super().exit_status, *(each.exit_status for each in self.targets))

    @property
    def is_cancelled(self) -> bool:
        return any(each.is_cancelled for each in self.targets)

    def succeeded(self, kind: type[_Kind]) -> list[_Kind]:
        return [found for each in self.targets for found in each.succeeded(kind)]

    def to_json(self) -> dict[str, Any]:
        own = TargetResponse(warnings=self.warnings, error=self.error).to_json()
        return {**own, "targets": [each.to_json() for each in self.targets]}
