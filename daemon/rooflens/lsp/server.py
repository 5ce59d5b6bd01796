"""`rooflens serve`: connects LSP methods to the session, and ends when the editor does."""

import asyncio
import gc
import logging
import os
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer

import rooflens
from rooflens.lsp.commands import targets
from rooflens.lsp.features import kernels, profile_marks, resources
from rooflens.lsp.session import Session

EDITOR_POLL_SECONDS = 2.0


def create_server() -> LanguageServer:
    # Whole texts: pygls splits lines at form feeds too, which corrupts incremental edits.
    server = LanguageServer("rooflens", rooflens.__version__, text_document_sync_kind=types.TextDocumentSyncKind.Full)
    session = Session(server)
    _add_lifecycle(server, session)
    _add_synchronization(server, session)
    _add_views(server, session)
    _add_commands(server, session)

    return server


def _add_commands(server: LanguageServer, session: Session) -> None:
    def add(name: str, act: Callable[[tuple[Any, ...]], Awaitable[dict[str, Any]]], runs_jobs: bool = False) -> None:
        # `ls` comes first because pygls treats a first annotation as a class, which Any is not on Python 3.10.
        @server.command(name)
        async def handle(ls: LanguageServer, *arguments: Any) -> dict[str, Any]:
            if runs_jobs:
                _follow_cancellation(ls)
            return await act(arguments)

    add(kernels.BENCH, session.commands.bench, runs_jobs=True)
    add(kernels.TRACE, session.traces.trace, runs_jobs=True)
    add(kernels.HARDWARE, session.hardware.describe, runs_jobs=True)
    add(resources.COMPILE, session.hardware.compile, runs_jobs=True)
    add(profile_marks.PROFILE, session.profiles.act, runs_jobs=True)
    add(targets.TARGETS, partial(targets.act, session.jobs), runs_jobs=True)
    add(kernels.BASELINE, session.baselines.act)
    add(kernels.DIFF, session.baselines.diff)
    add(kernels.REPORT, session.reports.report)
    add(kernels.KERNELS, session.reports.kernels)

    @server.command(kernels.CANCEL)
    def cancel(ls: LanguageServer, *arguments: Any) -> dict[str, Any]:
        session.on_save.stop()
        return session.commands.cancel(arguments)

    @server.command(kernels.EXPRESSION)
    def expression(ls: LanguageServer, *arguments: Any) -> dict[str, Any]:
        return session.traces.expression(arguments)


def _follow_cancellation(server: LanguageServer) -> None:
    """On $/cancelRequest pygls answers a command's request, but leaves its handler running."""
    task = asyncio.current_task()
    request = server.protocol._request_futures.get(server.protocol.msg_id or 0)
    if task and request:
        request.add_done_callback(lambda done: task.cancel() if done.cancelled() else None)


def _add_lifecycle(server: LanguageServer, session: Session) -> None:
    @server.feature(types.INITIALIZE)
    def initialize(params: types.InitializeParams) -> None:
        session.editor.initial_settings = params.initialization_options
        session.editor.in_background(session.stored.follow(session.commands.is_busy))
        # An editor outside our container has an id that means nothing here.
        if params.process_id and os.name == "posix" and _exists(params.process_id):
            session.editor.in_background(_exit_after(params.process_id))

    @server.feature(types.SHUTDOWN)
    async def shutdown(_: None) -> None:
        session.on_save.stop()
        session.commands.cancel()
        await session.service.pool.close()

    @server.feature(types.WORKSPACE_DID_CHANGE_CONFIGURATION)
    def configure(params: types.DidChangeConfigurationParams) -> None:
        session.editor.pushed_settings = params.settings
        session.editor.in_background(session.reconfigure())


def _add_synchronization(server: LanguageServer, session: Session) -> None:
    @server.feature(types.TEXT_DOCUMENT_DID_OPEN)
    def opened(params: types.DidOpenTextDocumentParams) -> None:
        session.open(params.text_document.uri)

    @server.feature(types.TEXT_DOCUMENT_DID_SAVE)
    def saved(params: types.DidSaveTextDocumentParams) -> None:
        session.save(params.text_document.uri)

    @server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
    def changed(params: types.DidChangeTextDocumentParams) -> None:
        session.update(params.text_document.uri)

    @server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
    def closed(params: types.DidCloseTextDocumentParams) -> None:
        session.close(params.text_document.uri)

    @server.feature(types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS)
    def folders_changed(_: types.DidChangeWorkspaceFoldersParams) -> None:
        session.workspace.announce()

    @server.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)
    def changed_on_disk(params: types.DidChangeWatchedFilesParams) -> None:
        for change in params.changes:
            session.touch(change.uri)


def _add_views(server: LanguageServer, session: Session) -> None:
    state, running = session.state, session.commands.running

    @server.feature(types.TEXT_DOCUMENT_CODE_LENS)
    def lenses(params: types.CodeLensParams) -> list[types.CodeLens]:
        document = session.document(params.text_document.uri)
        return kernels.lenses(state, document, running(document.path)) if document else []

    @server.feature(types.TEXT_DOCUMENT_INLAY_HINT)
    def hints(params: types.InlayHintParams) -> list[types.InlayHint]:
        document = session.document(params.text_document.uri)
        return kernels.hints(state, document, params.range) if document else []

    @server.feature(types.TEXT_DOCUMENT_HOVER)
    async def hover(params: types.HoverParams) -> types.Hover | None:
        document, at = session.document(params.text_document.uri), params.position
        return (kernels.hover(state, document, at) or await session.traces.hover(document, at)) if document else None

    @server.feature(types.TEXT_DOCUMENT_CODE_ACTION)
    def actions(params: types.CodeActionParams) -> list[types.CodeAction]:
        document = session.document(params.text_document.uri)
        found = kernels.actions(state, document, params.range, running(document.path)) if document else []
        return [action for action in found if not params.context.only or action.kind in params.context.only]


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        pass
    return True


async def _exit_after(pid: int) -> None:
    """For when another process has inherited the editor's end of our input, and keeps it open."""
    while _exists(pid):
        await asyncio.sleep(EDITOR_POLL_SECONDS)
    os._exit(1)  # workers end when their input does


def serve() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.WARNING)
    logging.getLogger("rooflens").setLevel(logging.INFO)
    messages = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a stray print goes to the log, not into the protocol
    server = create_server()
    gc.freeze()  # or parsing a large file sets the collector walking all of lsprotocol, again and again
    server.start_io(sys.stdin.buffer, messages)
