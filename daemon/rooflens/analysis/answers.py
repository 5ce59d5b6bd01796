"""What every command but `bench` and `baseline` answers with. Public fields are added to, never changed."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

SCHEMA = 1


@dataclass(kw_only=True)
class Answer:
    target: str | None = None
    warnings: list[str] = field(default_factory=list)
    error: str | None = None

    @property
    def exit_status(self) -> int:
        return 2 if self.error else 0

    def to_json(self) -> dict[str, Any]:
        return {"schema": SCHEMA, **{name: value for name, value in asdict(self).items() if name[0] != "_"}}
