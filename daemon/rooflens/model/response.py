"""What every request is answered with. Public fields are added to, never changed."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, TypeVar

from rooflens.errors import CannotRun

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

    @contextlib.contextmanager
    def keeping_errors(self) -> Iterator[None]:
        """A failure or a cancellation inside goes into this response, and the fields that were filled so far stay."""
        try:
            yield
        except CannotRun as error:
            self.error = str(error)
        except asyncio.CancelledError:
            self.cancel()

    def succeeded(self, kind: type[_Kind]) -> list[_Kind]:
        """The response of each target that had no error."""
        return [self] if isinstance(self, kind) and not self.error else []

    def to_json(self) -> dict[str, Any]:
        return {"schema": SCHEMA, **{name: value for name, value in asdict(self).items() if name[0] != "_"}}


@dataclass
class CancelResponse(Response):
    cancelled: int = 0  # commands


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
