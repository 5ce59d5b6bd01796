"""`rooflens.report` and `rooflens.kernels`."""

from __future__ import annotations

import asyncio
import zlib

from rooflens.lsp.commands.arguments import Arguments
from rooflens.lsp.commands.base import CommandTools
from rooflens.lsp.job_list import JobList
from rooflens.lsp.messages import write_page
from rooflens.lsp.workspace import WorkspaceIndex
from rooflens.model.report import KernelsResponse, PageResponse
from rooflens.model.response import Response
from rooflens.present import hazards, text
from rooflens.present.editor.remedies import reworded
from rooflens.present.headline import gravity, headline
from rooflens.present.page.document import render
from rooflens.present.page.states import state
from rooflens.service.partial_responses import keeping_errors
from rooflens.service.report import traces
from rooflens.service.report.contents import ContentsResponse, KernelEntry, PageContents, ProfileEntry
from rooflens.service.requests import ReportRequest
from rooflens.targets.target import LOCAL


class ReportCommands:
    def __init__(self, tools: CommandTools, workspace: WorkspaceIndex, job_list: JobList) -> None:
        self._job_list = job_list
        self._tools = tools
        self._state = tools.state
        self._workspace = workspace

    async def report(self, arguments: Arguments) -> Response:
        answer = PageResponse()
        with keeping_errors(answer):
            if contents := await self._gather(arguments, answer, history=True):
                self._add_traces_and_profiles(contents)
                answer.html = await asyncio.to_thread(render, contents)
                answer.file = await self._open(contents, answer.html) if arguments.show else None
        if arguments.show:
            self._tools.messages.report(answer, with_warnings=False)  # those are on the page
        return answer

    async def kernels(self, arguments: Arguments) -> Response:
        answer = KernelsResponse()
        with keeping_errors(answer):
            if contents := await self._gather(arguments, answer, history=False):
                answer.kernels = [self._entry(contents, listed) for listed in contents.kernels]
        return answer

    async def _gather(self, arguments: Arguments, answer: Response, history: bool) -> PageContents | None:
        if not (history and arguments.show):
            self._workspace.follow()
        files = await self._workspace.files(arguments.rescan) if arguments.uri is None else None
        paths = [arguments.subject()] if files is None else []
        request = self._tools.jobs.request(ReportRequest, arguments, paths=paths, files=files, history=history)
        gathered = await self._tools.jobs.ask(request, arguments)
        answer.warnings, answer.error = list(map(self._tools.editor.reworded, gathered.warnings)), gathered.error
        contents = gathered.contents if isinstance(gathered, ContentsResponse) else None
        for listed in contents.kernels if contents else ():
            self._add_editors_knowledge(listed)
        return contents

    def _add_editors_knowledge(self, listed: KernelEntry) -> None:
        """Of an open file, a change of interpreter or device is known too."""
        for measured in listed.measured:
            measured.results = [reworded(result, self._state.has_palette) for result in measured.results]
        document = self._state.documents.get(listed.path)
        if document and (kernel := document.outline.kernel(listed.kernel)):
            entries = {entry.target: entry for entry in self._state.on_all_targets(document, kernel)}
            for measured in listed.measured:
                entry = entries.get(measured.target)
                if not measured.stale and entry and entry.results[0].run == measured.results[0].run:
                    measured.stale = self._state.staleness(document, kernel, entry)

    def _add_traces_and_profiles(self, contents: PageContents) -> None:
        state = self._state
        if traced := state.traced:
            stale = state.differs(traced.sources)
            contents.traces = [traces.of_answer(a, f"{a.op}{text.on(a.target or '')}", stale) for a in traced.answers]
        # With views each report is a link, so that one whose view was closed can be opened again.
        has_views = self._tools.editor.has_views
        contents.profiles = [
            ProfileEntry(each.report, each.analysis, state.differs(each.sources), each.path if has_views else None)
            for each in reversed((state.reports if has_views else state.profiles).values())
        ]

    def _entry(self, contents: PageContents, listed: KernelEntry) -> dict[str, object]:
        chosen = self._state.targets_for(listed.path)
        latest = max(
            reversed(listed.measured),
            key=lambda each: (
                each.target in chosen,
                gravity(each.results) * (each.target in chosen and not each.stale),
            ),
            default=None,
        )
        on = f"{text.label(latest.target)}: " if latest and [latest.target, *chosen] != [LOCAL, LOCAL] else ""
        return {
            "uri": self._state.uri_of(listed.path),
            "file": text.one_line(contents.short_path(listed.path)),
            "kernel": listed.kernel,
            "line": listed.line - 1,
            "state": self._job_list.state_of(listed.path, listed.kernel) or (latest and state(latest)),
            "target": latest and latest.target,
            "has_hazard": latest is not None and bool(hazards.brief(latest.results)),
            "headline": latest and headline(latest.results, stale=bool(latest.stale)),
            "brief": latest and on + headline(latest.results, stale=bool(latest.stale), brief=True),
        }

    async def _open(self, contents: PageContents, html: str) -> str:
        """One file for each subject, so that reloading it in the browser shows the next."""
        subject = zlib.crc32(repr((contents.folders, contents.title)).encode(errors="replace"))
        page = await asyncio.to_thread(write_page, f"results-{subject:08x}.html", html)
        await self._tools.editor.show_in_browser(page)
        return str(page)
