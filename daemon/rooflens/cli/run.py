"""Sends a command's request to the service, and prints the response as text or JSON."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import typer

from rooflens.cli.consent import ask_in_terminal
from rooflens.cli.streams import output_width
from rooflens.model.response import CANCELLED, Response
from rooflens.present import text, width
from rooflens.present.terminal.targets import side_by_side
from rooflens.service import blocking
from rooflens.service.context import Context, Observer
from rooflens.service.requests import Request
from rooflens.targets.startup import IN_THE_QUEUE
from rooflens.worker.protocol import WAITING_FOR_DEVICE

Show = Callable[[Any], str]


def run(kind: type[Request], flags: Mapping[str, Any], show: Show, trusted: Collection[str] = ()) -> NoReturn:
    """`flags` are the command's parameters, named as the request's fields. `trusted` are host keys' fingerprints."""
    finish(send(kind, flags, trusted), show, flags["as_json"])


def send(kind: type[Request], flags: Mapping[str, Any], trusted: Collection[str] = ()) -> Response:
    status = _StatusLine()
    response = blocking.handle(kind, flags, Context(Path.cwd(), status), partial(ask_in_terminal, trusted))
    status.progress("", 1.0)
    return response


def finish(response: Response, show: Show, as_json: bool) -> NoReturn:
    with width.limited_to(output_width()):
        shown = json.dumps(response.to_json(), allow_nan=False) + "\n" if as_json else side_by_side(response, show)
    sys.stdout.write(shown)
    leave(response)


def leave(response: Response) -> NoReturn:
    """Prints the warnings and the error, and exits with the response's status."""
    sys.stdout.flush()
    coloured = sys.stderr.isatty() and not os.environ.get("NO_COLOR")
    error = response.error or (CANCELLED if response.is_cancelled else None)
    for kind, colour, messages in (("warning", 33, response.warnings), ("error", 31, [error] if error else [])):
        for line in (text.one_line(f"{kind}: {message}") for message in messages):
            print(f"\x1b[{colour}m{line}\x1b[0m" if coloured else line, file=sys.stderr)
    raise typer.Exit(response.exit_status)


def is_long_wait(message: str) -> bool:
    """Such a message gets a whole line that stays. A log would otherwise show only a long gap."""
    return IN_THE_QUEUE in message or WAITING_FOR_DEVICE in message


class _StatusLine(Observer):
    def __init__(self) -> None:
        self._clear = "\r\x1b[K" if sys.stderr.isatty() else ""

    def progress(self, message: str, fraction: float) -> None:
        if is_long_wait(message):
            print(self._clear + text.one_line(message), file=sys.stderr)
        elif self._clear:
            room = (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1  # a line that wraps cannot be cleared
            print(self._clear + text.one_line(message, room), end="", file=sys.stderr, flush=True)

    def output(self, printed: str, label: str) -> None:
        print(
            self._clear + text.lines(label + line for line in printed.removesuffix("\n").split("\n")), file=sys.stderr
        )
