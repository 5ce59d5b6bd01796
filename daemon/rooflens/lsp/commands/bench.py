"""`rooflens.bench` and `rooflens.cancel`."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lsprotocol import types

from rooflens.config.settings import Settings
from rooflens.discovery.runnable import Runnable
from rooflens.errors import CannotRun
from rooflens.lsp.client import Editor
from rooflens.lsp.commands.arguments import Arguments, document_of, kernel_of, parse
from rooflens.lsp.documents import Document, path_of
from rooflens.lsp.jobs import JobRunner
from rooflens.lsp.state import SessionState, ShownRuns
from rooflens.model.response import SCHEMA
from rooflens.model.results import BenchReport, Result
from rooflens.present.headline import headline
from rooflens.service.bench.selection import Selection
from rooflens.service.facade import Service
from rooflens.service.options import JobOptions
from rooflens.store.runs import Run


@dataclass
class _Job:
    document: Document
    kernel: Runnable | None
    report: BenchReport = field(default_factory=BenchReport)
    task: asyncio.Task[None] | None = None
    headlines: list[str] = field(default_factory=list)  # once it has finished

    def covers(self) -> set[str]:
        return {kernel.id for kernel in ([self.kernel] if self.kernel else self.document.outline.kernels)}


class Commands:
    def __init__(
        self,
        editor: Editor,
        state: SessionState,
        service: Service,
        jobs: JobRunner,
        changed: Callable[[Document], None],
    ) -> None:
        self._others = jobs
        self._editor = editor
        self._state = state
        self._service = service
        self._changed = changed
        self._jobs: list[_Job] = []
        self._warned: set[str] = set()

    def is_busy(self) -> bool:
        return bool(self._jobs) or self._others.is_busy()

    def running(self, path: Path) -> set[str]:
        benchmarked = {name for job in self._jobs if job.document.path == path for name in job.covers()}
        return benchmarked | self._others.running(path)

    async def bench(self, raw: tuple[Any, ...]) -> dict[str, Any]:
        try:
            arguments = parse(raw)
            document = document_of(self._state, arguments)
            kernel = kernel_of(document, arguments)
        except CannotRun as error:
            self._others.complain(str(error))
            return BenchReport(error=str(error)).to_json()
        return (await self.run(document, kernel, arguments, self._state.buffers())).to_json()

    async def run(
        self, document: Document, kernel: Runnable | None, arguments: Arguments, buffers: dict[str, str]
    ) -> BenchReport:
        job = _Job(document, kernel)
        job.task = asyncio.create_task(self._run(job, arguments, buffers))
        self._jobs.append(job)
        try:
            self._editor.refresh()
            await job.task
        except asyncio.CancelledError:
            job.report.cancelled = True
            self._others.confirm_cancelled()
        except CannotRun as error:
            job.report.error = str(error)
            self._others.complain(str(error))
        finally:
            self._jobs = [other for other in self._jobs if other is not job]
            self._changed(document)
        # The same store or file would be complained of at every click.
        warnings = [warning for warning in dict.fromkeys(job.report.warnings) if warning not in self._warned]
        self._warned.update(warnings)
        if job.headlines and not self._editor.has_lenses:
            kind = types.MessageType.Warning if warnings else types.MessageType.Info
            self._editor.tell(" | ".join([*job.headlines, *warnings]), kind)
        else:
            for warning in warnings:
                self._editor.tell(warning, types.MessageType.Warning)
        return job.report

    def cancel(self, raw: tuple[Any, ...] = ()) -> dict[str, Any]:
        try:
            arguments = parse(raw)
        except CannotRun as error:
            return {"schema": SCHEMA, "cancelled": 0, "error": str(error)}
        chosen = [
            job
            for job in self._jobs
            if (arguments.uri is None or job.document.path == path_of(arguments.uri))
            and (arguments.kernel is None or arguments.kernel in job.covers())
        ]
        cancelled = sum(bool(job.task and job.task.cancel()) for job in chosen)
        cancelled += self._others.cancel(arguments.uri, arguments.kernel)
        return {"schema": SCHEMA, "cancelled": cancelled, "error": None}

    async def check_options(self, uri: str, path: Path) -> None:
        """Mark the results that a click would now get from another interpreter or device."""
        for entry in list(self._state.entries.get(path, {}).values()):
            with contextlib.suppress(CannotRun):  # the status says what is wrong with the settings
                if entry.options and entry.choices:
                    (now,) = await self._editor.options(uri, path, Settings(target=[entry.target]), entry.choices)
                    entry.options_changed = entry.options.place != now.place

    async def _run(self, job: _Job, arguments: Arguments, buffers: dict[str, str]) -> None:
        document, editor = job.document, self._editor
        settings_version = editor.settings_version
        options = await editor.options(document.uri, document.path, arguments)
        selection = Selection(document.path, document.text, *editor.folders(document.path), buffers, job.kernel)
        selection.against = arguments.against
        assert job.task
        async with editor.progress("Rooflens", job.task.cancel) as progress:
            recorder = _Recorder(editor, self._state, arguments, progress)
            await self._service.bench([(selection, each) for each in options], job.report, recorder)
        if editor.settings_version != settings_version:
            await self.check_options(document.uri, document.path)
        if not job.report.results:
            raise CannotRun(
                f"No kernel ran. {job.report.skipped[0].message}" if job.report.skipped else "No kernel ran."
            )
        job.headlines = [f"{entry.results[0].name}: {headline(entry.results)}" for entry in recorder.entries]


class _Recorder:
    def __init__(
        self, editor: Editor, state: SessionState, choices: Settings, progress: Callable[[str, float], None]
    ) -> None:
        self.entries: list[ShownRuns] = []
        self._editor = editor
        self._state = state
        self._choices = choices
        self._progress = progress

    def progress(self, message: str, fraction: float) -> None:
        self._progress(message, fraction)

    def output(self, text: str) -> None:
        self._editor.log(text.rstrip("\n"))

    def result(self, result: Result) -> None:
        self._editor.log(f"{result.name}: {headline([result])}\n{result.traceback or ''}".strip())

    def kernel(self, runs: list[Run], options: JobOptions) -> None:
        self.entries.append(ShownRuns(runs, options, self._choices))
        self._state.post(self.entries[-1])
