"""`rooflens.bench`."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable
from pathlib import Path

from lsprotocol import types

from rooflens.errors import CannotRun
from rooflens.lsp.commands.arguments import Arguments
from rooflens.lsp.commands.base import CommandTools
from rooflens.lsp.jobs import EditorObserver
from rooflens.lsp.state import ShownRuns
from rooflens.model.response import Response
from rooflens.model.results import Result
from rooflens.present.headline import headline
from rooflens.service.bench.freshness import KernelRuns
from rooflens.service.options import JobOptions
from rooflens.service.requests import BenchRequest, Subject


class BenchCommands:
    def __init__(self, tools: CommandTools, after_run: Callable[[Path], Awaitable[None]]) -> None:
        self._tools = tools
        self._after_run = after_run
        self._warned: set[str] = set()

    async def bench(self, arguments: Arguments, buffers: dict[str, str] | None = None) -> Response:
        tools, subject = self._tools, arguments.subject()
        meant, subjects = tools.state.kernels_at(subject), [subject]
        if arguments.get("rank") and len(meant) == 1:
            meant = tools.state.document(subject.path).outline.variants_of(meant[0])
            subjects = [Subject(path=subject.path, kernel=each.id) for each in meant]
        request = tools.jobs.request(BenchRequest, arguments, paths=subjects)
        assert isinstance(request, BenchRequest)
        kernels = [each.id for each in meant]
        observer, settings_version = _ResultObserver(tools, request), tools.editor.settings_version
        try:
            report = await tools.jobs.run(request, arguments, kernels, observer, buffers)
        finally:
            for entry in tools.state.entries.get(subject.path, {}).values():
                entry.is_running &= entry.request is not request
        if tools.editor.settings_version != settings_version:
            await self.check_options(subject.path)
        await self._after_run(subject.path)

        tools.messages.report(report, with_warnings=False)
        # The same store or file would be complained of at every click.
        warnings = [warning for warning in report.warnings if warning not in self._warned]
        self._warned.update(warnings)
        if observer.headlines and report.exit_status != 2 and not tools.editor.has_lenses:
            kind = types.MessageType.Warning if warnings else types.MessageType.Info
            tools.editor.tell(" | ".join([*observer.headlines.values(), *warnings]), kind)
        else:
            for warning in warnings:
                tools.editor.tell(warning, types.MessageType.Warning)
        return report

    async def check_options(self, path: Path) -> None:
        """Marks the results that a click would now get from another interpreter or device."""
        tools = self._tools
        for entry in list(tools.state.entries.get(path, {}).values()):
            with contextlib.suppress(CannotRun):  # the status says what is wrong with the settings
                if entry.options and entry.request:
                    again = entry.request.model_copy(update={"target": [entry.target]})
                    (now,) = tools.queries.options(again, await tools.editor.job_context(path, {}))
                    entry.options_changed = entry.options.place != now.place


class _ResultObserver(EditorObserver):
    def __init__(self, tools: CommandTools, request: BenchRequest) -> None:
        super().__init__(tools.editor, tools.state)
        self.headlines: dict[tuple[str, str], str] = {}  # by kernel and target
        self._show = tools.changed
        self._request = request

    def result(self, result: Result) -> None:
        self.editor.log(f"{result.name}: {headline([result])}\n{result.traceback or ''}".strip())

    def kernel(self, runs: KernelRuns, options: JobOptions) -> None:
        key = runs.runs[0].point.kernel, runs.target
        is_update = key in self.headlines
        entry = ShownRuns(runs.runs, options, self._request, is_running=True, has_palette=self.state.has_palette)
        self.headlines[key] = f"{entry.results[0].name}: {headline(entry.results)}"
        shown = self.state.entries.get(Path(runs.runs[0].point.path), {}).get(key)
        if not is_update or (shown and shown.request is self._request):  # or a later click has replaced it
            self.state.post(entry)
            self._show()
