"""Runs the commands that have one answer for each target, with progress, cancelling and their messages."""

from __future__ import annotations

import asyncio
import os
import textwrap
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from lsprotocol import types

from rooflens.config.files import write_whole
from rooflens.config.paths import database_path
from rooflens.errors import CannotRun
from rooflens.lsp.client import Editor
from rooflens.lsp.commands.arguments import Arguments
from rooflens.lsp.documents import path_of
from rooflens.model.response import Response
from rooflens.present.text import one_line
from rooflens.service.jobs.fanout import Work, combined, on_each
from rooflens.service.jobs.runner import Runner
from rooflens.store import database
from rooflens.targets.pool import Pool
from rooflens.worker import protocol

KEPT_PAGES = 50
STATUS_LINE_COLUMNS = 100
SPLIT_COLUMNS = 42  # half of such a window, less its margin
CANCELLED = "The run was cancelled."

_Answer = TypeVar("_Answer", bound=Response)


class JobRunner:
    def __init__(self, editor: Editor, pool: Pool) -> None:
        self._editor = editor
        self._pool = pool
        self._running: dict[asyncio.Task[None], tuple[Path, str | None]] = {}  # for which file and kernel

    def is_busy(self) -> bool:
        return bool(self._running)

    def near(self, arguments: Arguments) -> Path:
        """The file whose settings apply."""
        return (path_of(arguments.uri) if arguments.uri else None) or self._editor.first_folder() / "any.py"

    def running(self, path: Path) -> set[str]:
        return {kernel for near, kernel in self._running.values() if kernel and near == path}

    def cancel(self, uri: str | None = None, kernel: str | None = None) -> int:
        return sum(
            task.cancel()
            for task, (path, own) in self._running.items()
            if (uri is None or path == path_of(uri)) and kernel in (None, own)
        )

    async def run(self, kind: Callable[[], _Answer], arguments: Arguments, work: Work[_Answer]) -> list[_Answer]:
        path, answers = self.near(arguments), [kind()]
        task = asyncio.create_task(self._run(path, arguments, kind, answers, work))
        self._running[task] = path, arguments.kernel
        try:
            self._refresh_lens(arguments)
            await task
        except asyncio.CancelledError:
            for answer in answers:
                answer.error = CANCELLED
            self.confirm_cancelled()
            return answers
        except CannotRun as error:
            answers[0].error = str(error)
        finally:
            del self._running[task]
            self._refresh_lens(arguments)
        answers[0].warnings += database.take_notices()
        whole = combined(answers)
        for warning in whole.warnings:
            self._editor.tell(warning, types.MessageType.Warning)
        if whole.error:
            self.complain(whole.error)
        return answers

    def confirm_cancelled(self) -> None:
        if not self._editor.has_lenses:
            self._editor.tell(CANCELLED)

    def complain(self, error: str) -> None:
        self._editor.tell(error, types.MessageType.Error)
        if not self._editor.has_lenses and len(error) > STATUS_LINE_COLUMNS:  # the end, with the next step, is cut off
            page = textwrap.fill(one_line(error), SPLIT_COLUMNS, break_long_words=False)
            self._editor.in_background(self.show("error", page + "\n", error.rstrip(".")))

    def refuse(self, answer: Response, error: CannotRun) -> dict[str, Any]:
        answer.error = str(error)
        self.complain(answer.error)
        return answer.to_json()

    async def show(self, name: str, text: str, summary: str = "") -> None:
        """As a file, which every editor can open. Each answer has its own, so an open one never changes."""
        if not text:
            return
        folder = database_path().with_name("answers")
        page = folder / f"{name}-{zlib.crc32(text.encode(errors='replace')):08x}.txt"
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            for old in sorted(folder.glob("*.txt"), key=os.path.getmtime)[:-KEPT_PAGES]:
                old.unlink(missing_ok=True)
            write_whole(page, text)
        except (CannotRun, OSError) as error:
            self._editor.log(text)
            self._editor.tell(f"The answer is in the log. {error}", types.MessageType.Warning)
        else:
            await self._editor.show_file(page, summary)

    def _refresh_lens(self, arguments: Arguments) -> None:
        if arguments.kernel:  # it offers to cancel meanwhile
            self._editor.refresh()

    async def _run(
        self, path: Path, arguments: Arguments, kind: Callable[[], _Answer], answers: list[_Answer], work: Work[_Answer]
    ) -> None:
        options, task = await self._editor.options(path.as_uri(), path, arguments), asyncio.current_task()
        answers[:] = [kind() for _ in options]
        assert task
        async with self._editor.progress("Rooflens", task.cancel) as progress:

            def listen(label: str, event: protocol.Event) -> None:
                if isinstance(event, protocol.Stage):
                    progress(label + event.name, 0.0)
                elif isinstance(event, protocol.Output):
                    self._editor.log(event.text.rstrip("\n"))

            await on_each(answers, [Runner(self._pool, o, partial(listen, o.target.label)) for o in options], work)
