"""Asks several targets the same thing at once. One that fails takes nothing from the others."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from rooflens.errors import CannotRun
from rooflens.model.response import MultiTargetResponse, Response
from rooflens.service.jobs.runner import Runner

_Answer = TypeVar("_Answer", bound=Response)

Work = Callable[[_Answer, Runner], Awaitable[None]]


async def on_each(answers: Sequence[_Answer], runners: Sequence[Runner], work: Work[_Answer]) -> None:
    async def on_one(answer: _Answer, runner: Runner) -> None:
        answer.target = runner.options.target.name
        try:
            await work(answer, runner)
        except CannotRun as error:
            answer.error = str(error)

    await together([on_one(*each) for each in zip(answers, runners)])


async def together(works: Sequence[Awaitable[None]]) -> None:
    """When cancelled, it waits until each has stopped its job."""
    for outcome in await asyncio.gather(*works, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome


def combined(answers: Sequence[Response]) -> Response:
    if len(answers) == 1:
        return answers[0]
    errors = [named(each.target, each.error) for each in answers if each.error]
    warnings = [named(each.target, warning) for each in answers for warning in each.warnings]
    return MultiTargetResponse(list(answers), warnings=warnings, error=" ".join(errors) or None)


def named(target: str | None, message: str) -> str:
    return message if message.startswith(f"{target}: ") else f"{target}: {message}"
