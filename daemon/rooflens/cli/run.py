"""Runs a command that has one answer for each target, and prints it as text or JSON."""

from __future__ import annotations

import asyncio
import json
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from rooflens.cli.consent import ask_in_terminal
from rooflens.config.settings import Settings
from rooflens.errors import CannotRun, explain_invalid
from rooflens.model.response import Response
from rooflens.present import text
from rooflens.present.terminal.targets import side_by_side
from rooflens.service.jobs.fanout import Work, combined, on_each
from rooflens.service.jobs.runner import Runner
from rooflens.service.options import JobOptions, resolve_options
from rooflens.store import database
from rooflens.targets.pool import Pool
from rooflens.targets.startup import IN_THE_QUEUE
from rooflens.targets.target import LOCAL
from rooflens.worker import protocol

_Answer = TypeVar("_Answer", bound=Response)
_CLEAR_LINE = "\r\x1b[K"


@dataclass
class Flags:
    as_json: bool
    python: str | None
    choices: Mapping[str, object]
    trusted: list[str] = field(default_factory=list)  # host keys' fingerprints

    def options(self, near: Path) -> list[JobOptions]:
        """`near` is a file in the project whose settings apply."""
        try:
            choices = Settings.model_validate(self.choices)
        except ValidationError as error:
            raise CannotRun(f"Correct --{explain_invalid(error)}.") from error
        python = os.path.abspath(self.python) if self.python and self.python.startswith(".") else self.python
        return [
            replace(each, target=replace(each.target, python=python)) if python and each.target.name != LOCAL else each
            for each in resolve_options(near, python, choices)
        ]


def answer_with(
    kind: Callable[[], _Answer],
    work: Work[_Answer],
    show: Callable[[_Answer], str],
    flags: Flags,
    near: Path | None = None,
) -> int:
    answers = [kind()]

    async def run() -> None:
        pool, options = Pool(partial(ask_in_terminal, flags.trusted)), flags.options(near or Path.cwd() / "any.py")
        answers[:] = [kind() for _ in options]
        try:
            await on_each(answers, [Runner(pool, each, partial(_show, each.target.label)) for each in options], work)
        finally:
            _show("", protocol.Stage(""))
            await pool.close()

    failure = None
    try:
        asyncio.run(run())
    except CannotRun as error:
        failure = str(error)
    except KeyboardInterrupt:
        failure = "The run was cancelled."
    for each in answers:
        each.error = failure or each.error
    answer = combined(answers)
    answer.warnings += database.take_notices()
    return _deliver(answer, show, flags.as_json)


def answer_here(answer: _Answer, work: Callable[[_Answer], None], show: Callable[[_Answer], str], as_json: bool) -> int:
    """For a command that needs no worker."""
    try:
        work(answer)
    except CannotRun as error:
        answer.error = str(error)
    return _deliver(answer, show, as_json)


def complain(warnings: list[str], error: str | None) -> None:
    sys.stdout.flush()
    coloured = sys.stderr.isatty() and not os.environ.get("NO_COLOR")
    for kind, colour, messages in (("warning", 33, warnings), ("error", 31, [error] if error else [])):
        for line in (text.one_line(f"{kind}: {message}") for message in messages):
            print(f"\x1b[{colour}m{line}\x1b[0m" if coloured else line, file=sys.stderr)


def _deliver(answer: Response, show: Callable[[_Answer], str], as_json: bool) -> int:
    sys.stdout.write(json.dumps(answer.to_json(), allow_nan=False) + "\n" if as_json else side_by_side(answer, show))
    complain(answer.warnings, answer.error)
    return answer.exit_status


def _show(label: str, event: protocol.Event) -> None:
    clear = _CLEAR_LINE if sys.stderr.isatty() else ""
    if isinstance(event, protocol.Output):
        print(clear + text.lines(label + line for line in event.text.removesuffix("\n").split("\n")), file=sys.stderr)
    elif isinstance(event, protocol.Stage) and clear:
        print(clear + text.one_line(label + event.name, 79), end="", file=sys.stderr, flush=True)
    elif isinstance(event, protocol.Stage) and event.name.startswith(IN_THE_QUEUE):  # or a log shows only a long gap
        print(text.one_line(label + event.name), file=sys.stderr)
