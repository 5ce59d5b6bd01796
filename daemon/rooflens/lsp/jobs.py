"""Sends commands' requests to the service, with progress and cancelling for those that run jobs."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from rooflens.errors import CannotRun
from rooflens.lsp.client import Editor
from rooflens.lsp.commands.arguments import Arguments
from rooflens.lsp.job_list import ActiveCommand, JobList
from rooflens.lsp.state import SessionState
from rooflens.model.response import Response
from rooflens.service.context import Observer
from rooflens.service.facade import Service
from rooflens.service.requests import Request, TargetRequest
from rooflens.worker.protocol import Stage

OFFERED_CARDS = ["A100", "H100", "B200", "RTX 4090", "MI300X"]


class EditorObserver(Observer):
    def __init__(self, editor: Editor, state: SessionState) -> None:
        self.report: Callable[[str, float], None] = lambda *_: None
        self.note_stage: Callable[[str, str | None, Stage], None] = lambda *_: None
        self.editor = editor
        self.state = state

    def progress(self, message: str, fraction: float) -> None:
        self.report(message, fraction)

    def stage(self, target: str, kernel: str | None, stage: Stage) -> None:
        self.note_stage(target, kernel, stage)

    def output(self, printed: str, label: str) -> None:
        self.editor.log(printed.rstrip("\n"))

    async def choose_architecture(self) -> str | None:
        question = "Compile for which card? For any other, set rooflens.arch."
        return self.state.architecture or await self.editor.choose(question, OFFERED_CARDS)

    async def choose_problem(self, solution: Path, likely: list[Path]) -> Path | None:
        return await self.editor.pick_problem(solution, likely)


async def _answer_of(command: ActiveCommand) -> Response:
    """A caller that is cancelled cancels the command, and still gets what it had finished."""
    assert command.task
    while not command.task.done():
        try:
            await asyncio.wait([command.task])
        except asyncio.CancelledError:
            command.cancel()
    return command.task.result()


class JobRunner:
    def __init__(
        self, editor: Editor, state: SessionState, service: Service, job_list: JobList, ended: Callable[[], None]
    ) -> None:
        self._editor = editor
        self._state = state
        self._service = service
        self._job_list = job_list
        self._ended = ended

    def is_busy(self) -> bool:
        return bool(self._job_list.commands)

    def request(self, kind: type[Request], arguments: Arguments, **fields: Any) -> Request:
        return kind.parse({**arguments.fields(self._editor.first_folder()), **fields})

    async def ask(self, request: Request, arguments: Arguments) -> Response:
        """For a request that runs no job."""
        return await self._service.handle(request, self._editor.context(arguments.path, self._state.buffers()))

    async def run(
        self,
        request: Request,
        arguments: Arguments,
        kernels: list[str] | None = None,
        observer: EditorObserver | None = None,
        buffers: dict[str, str] | None = None,
    ) -> Response:
        """`buffers` are the texts to run, if not the open files as they are now.

        A repeat of a command that has nothing to show yet, as from a double-click, shares that command's answer.
        """
        observer = observer or EditorObserver(self._editor, self._state)
        kernels = kernels or list(filter(None, [arguments.kernel]))
        command = ActiveCommand(
            request, arguments, kernels, buffers or self._state.buffers(), self._editor.settings_version
        )
        try:
            if earlier := self._job_list.same_as(command):
                return await asyncio.shield(earlier)
            command.task = asyncio.create_task(self._run(command, observer))
            with self._job_list.tracking(command):
                return await _answer_of(command)
        except CannotRun as error:  # in the editor's settings
            return request.response(error=str(error))
        except asyncio.CancelledError:  # before the service had it
            return request.cancelled()
        finally:
            self._ended()

    async def _run(self, command: ActiveCommand, observer: EditorObserver) -> Response:
        context = await self._editor.job_context(command.path, command.buffers)
        context.observer = observer
        observer.note_stage = partial(self._job_list.note_stage, command)
        with contextlib.suppress(CannotRun):  # the service says what is wrong with the settings
            if isinstance(command.request, TargetRequest):
                chosen = self._service.scope(context).options(command.request)
                self._job_list.note_targets(command, [each.target.name for each in chosen])
        async with self._editor.progress("Rooflens", command.cancel) as observer.report:
            return await self._service.handle(command.request, context)
