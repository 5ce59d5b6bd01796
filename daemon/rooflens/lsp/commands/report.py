"""`rooflens.report` and `rooflens.kernels`. Files and the store are read off the event loop."""

from __future__ import annotations

import asyncio
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer

from rooflens.config.files import write_whole
from rooflens.config.paths import database_path
from rooflens.errors import CannotRun
from rooflens.lsp.client import ANSWER_SECONDS, Editor
from rooflens.lsp.commands.arguments import Arguments, document_of, kernel_of, parse_as
from rooflens.lsp.state import SessionState
from rooflens.lsp.workspace import WorkspaceIndex
from rooflens.model.response import Response
from rooflens.present import text
from rooflens.present.headline import headline
from rooflens.present.page.document import render
from rooflens.present.page.states import state
from rooflens.service.report import traces
from rooflens.service.report.contents import KernelEntry, PageContents, ProfileEntry
from rooflens.service.report.kernels import KernelCollector
from rooflens.store import database
from rooflens.waiting import within


class ReportArguments(Arguments):
    rescan: bool = False


@dataclass
class Page(Response):
    html: str | None = None
    file: str | None = None


@dataclass
class Kernels(Response):
    kernels: list[dict[str, object]] = field(default_factory=list)


class ReportCommands:
    def __init__(
        self,
        server: LanguageServer,
        editor: Editor,
        state: SessionState,
        workspace: WorkspaceIndex,
        running: Callable[[Path], set[str]],
    ) -> None:
        self._server = server
        self._editor = editor
        self._state = state
        self._workspace = workspace
        self._running = running

    async def report(self, raw: tuple[Any, ...]) -> dict[str, Any]:
        answer, show = Page(), True
        try:
            arguments = parse_as(ReportArguments, raw)
            show = arguments.show
            contents = await self._gather(arguments, answer, with_history=True)
            self._add_traces_and_profiles(contents)
            answer.html = await asyncio.to_thread(render, contents)
            if show:
                answer.file = str(await self._open(contents, answer.html))
        except CannotRun as error:
            answer.error = str(error)
            if show:
                self._editor.tell(answer.error, types.MessageType.Error)
        return answer.to_json()

    async def kernels(self, raw: tuple[Any, ...]) -> dict[str, Any]:
        answer = Kernels()
        try:
            contents = await self._gather(parse_as(ReportArguments, raw), answer, with_history=False)
            answer.kernels = [self._entry(contents, listed) for listed in contents.kernels]
        except CannotRun as error:
            answer.error = str(error)
        return answer.to_json()

    async def _gather(self, arguments: ReportArguments, answer: Response, with_history: bool) -> PageContents:
        folders = self._editor.workspace_folders()
        contents = PageContents(", ".join(folder.name for folder in folders), folders, warnings=answer.warnings)
        if not (with_history and arguments.show):
            self._workspace.follow()
        gatherer = KernelCollector(answer.warnings, self._state.buffers(), arguments.target or (), with_history)
        if arguments.uri is None:
            contents.kernels = await asyncio.to_thread(gatherer.of_files, await self._workspace.files(arguments.rescan))
        else:
            document = document_of(self._state, arguments)
            kernel = kernel_of(document, arguments)
            contents.title, contents.is_part = document.path.name + (f"::{kernel.id}" if kernel else ""), True
            contents.kernels = await asyncio.to_thread(gatherer.of_file, document.path, kernel.id if kernel else None)
        for listed in contents.kernels:
            self._add_editors_knowledge(listed)
        answer.warnings += database.take_notices()
        return contents

    def _add_editors_knowledge(self, listed: KernelEntry) -> None:
        """Of an open file, a change of interpreter or device is known too."""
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
        latest_first = reversed(state.profiles.values())
        contents.profiles = [
            ProfileEntry(each.report, each.analysis, state.differs(each.sources)) for each in latest_first
        ]

    def _entry(self, contents: PageContents, listed: KernelEntry) -> dict[str, object]:
        latest = listed.measured[-1] if listed.measured else None
        return {
            "uri": self._state.uri_of(listed.path),
            "file": text.one_line(contents.short_path(listed.path)),
            "kernel": listed.kernel,
            "line": listed.line - 1,
            "state": "running" if listed.kernel in self._running(listed.path) else latest and state(latest),
            "headline": latest and headline(latest.results, stale=bool(latest.stale)),
            "brief": latest and headline(latest.results, stale=bool(latest.stale), brief=True),
        }

    async def _open(self, contents: PageContents, html: str) -> Path:
        """One file for each subject, so that reloading it in the browser shows the next."""
        subject = zlib.crc32(repr((contents.folders, contents.title)).encode(errors="replace"))
        page = database_path().with_name("answers") / f"results-{subject:08x}.html"
        try:
            page.parent.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise CannotRun(f"{page.parent} could not be made: {error.strerror}. Set ROOFLENS_HOME.") from error
        await asyncio.to_thread(write_whole, page, html)
        if not (self._editor.can("window.show_document.support") and await self._show_outside(page)):
            self._editor.tell(f"Open {page} in a browser.")
        return page

    async def _show_outside(self, page: Path) -> bool:
        asked = self._server.window_show_document_async(types.ShowDocumentParams(page.as_uri(), external=True))
        try:
            shown = await within(ANSWER_SECONDS, asyncio.ensure_future(asked))
        except (JsonRpcException, asyncio.TimeoutError):
            return False
        return bool(shown and shown.success)
