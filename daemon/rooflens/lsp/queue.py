"""Benchmarks kernels one after another, for a save or a whole workspace, and cancels any kind of job."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

from lsprotocol import types

from rooflens.analysis import units
from rooflens.discovery.runnable import Runnable
from rooflens.errors import CannotRun
from rooflens.lsp.commands.arguments import Arguments
from rooflens.lsp.commands.base import CommandTools
from rooflens.lsp.commands.bench import BenchCommands
from rooflens.lsp.documents import Document
from rooflens.lsp.features import choices
from rooflens.lsp.job_list import ActiveCommand, JobList, QueuedKernel
from rooflens.lsp.stored_results import StoredResults
from rooflens.lsp.workspace import WorkspaceIndex
from rooflens.model.response import CancelResponse, QueueResponse, Response
from rooflens.service.requests import BenchRequest, TargetRequest

QUEUE = "rooflens.queue"

log = logging.getLogger(__name__)


class BenchQueue:
    def __init__(
        self,
        tools: CommandTools,
        job_list: JobList,
        commands: BenchCommands,
        workspace: WorkspaceIndex,
        stored: StoredResults,
    ) -> None:
        self._tools = tools
        self._job_list = job_list
        self._commands = commands
        self._workspace = workspace
        self._stored = stored
        self._current: tuple[QueuedKernel, asyncio.Task[Response]] | None = None
        self._is_draining = False

    def holds(self, path: Path, kernel: str) -> bool:
        """Whether that kernel is waiting here, or is the one being run."""
        return (path, kernel) in self._job_list.queue or self._is_current(path, kernel)

    async def add(self, kernels: list[tuple[Document, Runnable]], buffers: dict[str, str] | None = None) -> None:
        """Each takes the place of an earlier entry for that kernel, whose result would be stale on arrival."""
        targets = {path: await self._targets_of(path) for path in {document.path for document, _ in kernels}}
        for document, kernel in kernels:
            if self._current and self._is_current(document.path, kernel.id):
                self._current[1].cancel()
            arguments = Arguments.model_validate(choices.lens_arguments(self._tools.state, document, kernel))
            self._put(QueuedKernel(document.path, kernel.id, arguments, buffers, targets[document.path]))
        self._job_list.changed(redraw=bool(kernels))

    async def add_all(self, arguments: Arguments) -> QueueResponse:
        """`rooflens.queue`: a file's kernels, or the workspace's."""
        state = self._tools.state
        paths = [arguments.subject().path] if arguments.uri else await self._workspace.files(rescan=True)
        every = [(document, kernel) for document in self._readable(paths) for kernel in document.outline.kernels]
        for path in {document.path for document, kernel in every if kernel.kind != "decorator"}:
            await self._stored.reload(path)  # for its picked problem and its last sizes
        ready = [each for each in every if not choices.needs_problem(state, *each)]
        added = [(document, kernel) for document, kernel in ready if not self.holds(document.path, kernel.id)]
        await self.add(added)
        answer, unpicked = QueueResponse(len(added)), len(every) - len(ready)
        if unpicked:
            left_out = units.count(unpicked, "KernelBench solution")
            answer.warnings.append(f"Left out: {left_out} with no problem. Benchmark each once, to pick its problem.")
        self._tools.messages.report(answer)
        return answer

    async def cancel(self, arguments: Arguments) -> CancelResponse:
        """`rooflens.cancel`. Stopping one kernel leaves the others to run."""
        path, kernel, number = arguments.path, arguments.kernel, arguments.get("id")
        if arguments.uri is not None and path is None:
            return CancelResponse(0)

        def is_meant(job_number: int, job_path: Path | None, kernels: list[str]) -> bool:
            return number in (None, job_number) and path in (None, job_path) and kernel in (None, *kernels)

        queue = self._job_list.queue
        dropped = [key for key, each in queue.items() if is_meant(each.id, each.path, [each.kernel])]
        for key in dropped:
            del queue[key]
        meant = [each for each in self._job_list.commands if is_meant(each.id, each.path, each.kernels)]
        stopped = [each for each in meant if each.cancel()]  # not those that are already stopping
        for command in stopped if kernel else ():
            for wanted in self._unfinished(command, but=kernel):
                if (wanted.path, wanted.kernel) not in queue:  # a save may have queued newer text
                    self._put(wanted)
        self._job_list.changed(redraw=bool(dropped or stopped))
        return CancelResponse(len(dropped) + len(stopped))

    async def _targets_of(self, path: Path) -> list[str]:
        with contextlib.suppress(CannotRun):  # the run says what is wrong with the settings
            context = await self._tools.editor.job_context(path, {})
            return [each.target.name for each in self._tools.queries.options(TargetRequest(), context)]
        return []

    def _readable(self, paths: list[Path]) -> Iterator[Document]:
        for path in paths:
            with contextlib.suppress(CannotRun):  # deleted since it was found
                yield self._tools.state.document(path)

    def _unfinished(self, command: ActiveCommand, but: str | None) -> Iterator[QueuedKernel]:
        """A ranking is one job, so nothing of it goes on."""
        if isinstance(command.request, BenchRequest) and not command.request.rank and command.path:
            entries = self._tools.state.entries.get(command.path, {})
            unsearched = {key[0] for key, entry in entries.items() if entry.awaits_hazards}
            done = self._job_list.measured(command) - unsearched
            for kernel in (each for each in command.kernels if each != but and each not in done):
                arguments = command.arguments.model_copy(update={"kernel": kernel, "line": None})
                yield QueuedKernel(command.path, kernel, arguments, command.buffers, command.targets)

    def _drop(self, path: Path) -> None:
        for key in [key for key in self._job_list.queue if key[0] == path]:
            del self._job_list.queue[key]
        self._job_list.changed(redraw=False)

    def _is_current(self, path: Path, kernel: str) -> bool:
        return self._current is not None and (self._current[0].path, self._current[0].kernel) == (path, kernel)

    def _put(self, wanted: QueuedKernel) -> None:
        self._job_list.queue[wanted.path, wanted.kernel] = wanted
        if not self._is_draining:
            self._is_draining = True
            self._tools.editor.in_background(self._drain())

    async def _drain(self) -> None:
        queue, last_error = self._job_list.queue, None
        try:
            while queue:
                wanted = queue.pop(next(iter(queue)))
                task = asyncio.create_task(self._bench(wanted))
                self._current = wanted, task
                await asyncio.wait([task])
                error = None if task.cancelled() else task.result().error
                if error and wanted.path not in self._tools.state.documents and not wanted.path.exists():
                    self._drop(wanted.path)
                elif error and error == last_error and queue:  # of the interpreter or the target, so all would fail
                    message = f"{units.count(len(queue), 'queued kernel')} did not run, after the same error twice."
                    self._tools.editor.tell(message, types.MessageType.Warning)
                    queue.clear()
                    self._job_list.changed(redraw=True)
                last_error = error
        finally:
            self._current, self._is_draining = None, False

    async def _bench(self, wanted: QueuedKernel) -> Response:
        try:
            return await self._commands.bench(wanted.arguments, wanted.buffers)
        except CannotRun as error:
            message = str(error)
        except Exception as error:  # no request is waiting to be told, and the rest of the queue must go on
            log.exception("A queued benchmark failed.")
            message = f"Rooflens failed on {wanted.kernel}: {error!r}. Benchmark it again. The log has the traceback."
        self._tools.messages.complain(message)
        return Response(error=message)
