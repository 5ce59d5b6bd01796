"""One editor's state, and what each change to it sets in motion."""

from __future__ import annotations

import asyncio
import time
from pathlib import Path

from pygls.lsp.server import LanguageServer

from rooflens.lsp.client import VS_CODE, Editor
from rooflens.lsp.commands.base import CommandTools
from rooflens.lsp.commands.bench import BenchCommands
from rooflens.lsp.commands.compiling import CompileCommands
from rooflens.lsp.commands.report import ReportCommands
from rooflens.lsp.documents import Document, path_of
from rooflens.lsp.features import diagnostics
from rooflens.lsp.job_list import JobList
from rooflens.lsp.jobs import JobRunner
from rooflens.lsp.messages import Messages
from rooflens.lsp.on_save import OnSave
from rooflens.lsp.queue import BenchQueue
from rooflens.lsp.state import SessionState
from rooflens.lsp.status import Status
from rooflens.lsp.stored_compilations import StoredCompilations
from rooflens.lsp.stored_results import StoredResults
from rooflens.lsp.watching import PROJECT_FILE, SHARED_BASELINES, FileWatcher
from rooflens.lsp.workspace import WorkspaceIndex
from rooflens.service.facade import Service
from rooflens.service.jobs.fanout import together
from rooflens.service.queries import Queries

TYPING_PAUSE_SECONDS = 0.1
REWARM_SECONDS = 60.0


class Session:
    def __init__(self, server: LanguageServer) -> None:
        self.editor = Editor(server)
        self.state = SessionState()
        self.service = Service(self.editor.trusts)
        self.queries = Queries(self.service)
        self.job_list = JobList(self.editor, self.state)
        self.status = Status(self.editor, self.queries, self.state, self.show)
        self.jobs = JobRunner(self.editor, self.state, self.service, self.job_list, self.status.check_soon)
        self.tools = CommandTools(self.editor, self.state, self.jobs, self.queries, Messages(self.editor), self.show)
        self.workspace = WorkspaceIndex(server, self.editor, self.state, self.queries, self.jobs.is_busy)
        self.stored = StoredResults(self.editor, self.state, self.queries, self.show)
        self.compilations = StoredCompilations(self.editor, self.state, self.queries, self.show)
        self.compiling = CompileCommands(self.tools, self.compilations)
        self.bench = BenchCommands(self.tools, self._after_run)
        self.reports = ReportCommands(self.tools, self.workspace, self.job_list)
        self.queue = BenchQueue(self.tools, self.job_list, self.bench, self.workspace, self.stored)
        self.on_save = OnSave(self.editor, self.state, self.queue)
        self.watcher = FileWatcher(self.editor, self.state, self.touch)
        self._server = server
        self._pause: asyncio.TimerHandle | None = None
        self._touched: set[Path] = set()
        self._next_warming: dict[Path, float] = {}

    def start(self) -> None:
        self.state.has_palette = self.editor.offers(VS_CODE)
        self.editor.in_background(self.stored.follow(self.jobs.is_busy))
        self.editor.in_background(self.status.follow(self.jobs.is_busy, self.reconfigure))

    def document(self, uri: str) -> Document | None:
        path = path_of(uri)
        return self.state.documents.get(path) if path else None

    def open(self, uri: str) -> None:
        self.update(uri)
        if document := self.document(uri):
            self.stored.open(document.path)
            self.compilations.open(document)
            self.on_save.remember(document)
            self.watcher.update()

    def save(self, uri: str) -> None:
        if path := path_of(uri):
            self.on_save.saved(path)

    def update(self, uri: str) -> None:
        """After an open or an edit."""
        if path := path_of(uri):
            text = self._server.workspace.get_text_document(uri).source
            known = self.state.documents.get(path)
            encoding = self._server.workspace.position_encoding or "utf-16"
            self.state.documents[path] = known.edited(text) if known else Document(uri, path, text, encoding)
            self.touch(path)

    def close(self, uri: str) -> None:
        if path := path_of(uri):
            self.state.documents.pop(path, None)
            self._next_warming.pop(path, None)
            self.on_save.closed(path)
            self.status.closed(path)
            self.touch(path)

    def touch(self, path: Path) -> None:
        """A file has changed. What follows from that waits for a pause in the typing."""
        self._touched.add(path)
        if self._pause:
            self._pause.cancel()
        self._pause = asyncio.get_running_loop().call_later(TYPING_PAUSE_SECONDS, self._settle)

    def show(self) -> None:
        self.editor.publish(diagnostics.collect(self.state))
        self.editor.refresh()
        self.workspace.announce()
        self.watcher.update()

    async def reconfigure(self) -> None:
        self.status.forget()
        self.editor.settings_version += 1
        await self.compilations.follow_settings()
        for path in list(self.state.entries):
            await self.bench.check_options(path)
        if self.state.entries:
            self.show()
        await together([self.status.warm(each) for each in self.state.documents.values() if each.outline.kernels])

    async def _after_run(self, path: Path) -> None:
        document = self.state.documents.get(path)
        if document and any(kernel.own_problem for kernel in document.outline.kernels):
            await self.stored.reload(path)  # a problem may have been picked
        self.show()

    def _settle(self) -> None:
        touched, self._touched = self._touched, set()
        self.editor.publish(diagnostics.collect(self.state))
        if any(map(self.state.concerns, touched)):
            self.editor.refresh()
        self.workspace.touch(touched)
        if any(path.name == PROJECT_FILE for path in touched):
            self.editor.in_background(self.reconfigure())
        if any(f"/{SHARED_BASELINES}/" in str(path) for path in touched) and not self.jobs.is_busy():
            self.editor.in_background(self.stored.catch_up())
        for path in touched & self.state.documents.keys():
            document = self.state.documents[path]
            if document.outline.kernels and time.monotonic() >= self._next_warming.get(path, 0.0):
                self._next_warming[path] = time.monotonic() + REWARM_SECONDS
                self.editor.in_background(self.status.warm(document))
