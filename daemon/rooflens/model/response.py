"""What every command but `bench` and `baseline` answers with. Public fields are added to, never changed."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

SCHEMA = 1


@dataclass(kw_only=True)
class Response:
    target: str | None = None
    warnings: list[str] = field(default_factory=list)
    error: str | None = None

    @property
    def exit_status(self) -> int:
        return 2 if self.error else 0

    def to_json(self) -> dict[str, Any]:
        return {"schema": SCHEMA, **{name: value for name, value in asdict(self).items() if name[0] != "_"}}


@dataclass
class MultiTargetResponse(Response):
    targets: list[Response] = field(default_factory=list)

    @property
    def exit_status(self) -> int:
        return max(super().exit_status, *(each.exit_status for each in self.targets))

    def to_json(self) -> dict[str, Any]:
        own = Response(warnings=self.warnings, error=self.error).to_json()
        return {**own, "targets": [each.to_json() for each in self.targets]}
