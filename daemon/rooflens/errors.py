from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class CannotRun(Exception):
    """The command could not run at all. The message names the cause and the next step."""


class TargetFault(CannotRun):
    """The way to a target failed. Whatever was half done there is not kept."""


def explain_invalid(error: ValidationError) -> str:
    return "; ".join(
        f"{'.'.join(map(str, item['loc'])) or 'the value'}: {item['msg'].lower()}" for item in error.errors()
    )
