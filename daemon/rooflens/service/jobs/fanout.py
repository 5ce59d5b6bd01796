"""Runs work on several targets at once, and combines their responses."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Sequence

from rooflens.model.response import MultiTargetResponse, TargetResponse


async def together(works: Sequence[Awaitable[None]]) -> None:
    """When cancelled, it waits until each has stopped its job."""
    for outcome in await asyncio.gather(*works, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome


def combined(answers: Sequence[TargetResponse]) -> TargetResponse:
    if len(answers) == 1:
        return answers[0]
    errors = [named(each.target, each.error) for each in answers if each.error]
    warnings = [named(each.target, warning) for each in answers for warning in each.warnings]
    return MultiTargetResponse(list(answers), warnings=warnings, error=" ".join(errors) or None)


def named(target: str | None, message: str) -> str:
    return message if message.startswith(f"{target}: ") else f"{target}: {message}"
