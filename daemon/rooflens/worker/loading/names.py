"""What results call a function."""

from __future__ import annotations

from typing import Any

from rooflens.worker.failures import printable


def qualified_name(function: Any) -> str:
    name = getattr(function, "__qualname__", None) or type(function).__name__
    return str(name).replace("<locals>.", "")


def display_name(function: Any, given: str | None) -> str:
    return printable(str(given or getattr(function, "__name__", qualified_name(function))))
