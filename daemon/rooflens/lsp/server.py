"""`rooflens serve`: connects LSP methods to the session, and ends when the editor does."""

import asyncio
import gc
import logging
import os
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, BinaryIO

from lsprotocol import types
from pygls.lsp.server import LanguageServer

import rooflens
from rooflens.errors import CannotRun
from rooflens.lsp import capabilities
from rooflens.lsp.commands import baselines, edits, hardware, profile, targets, trace
from rooflens.lsp.commands.arguments import Arguments
from rooflens.lsp.documents import path_of
from rooflens.lsp.features import capture, hovers, kernels, lenses, profile_marks, resources, traces
from rooflens.lsp.protocol import CheckedProtocol, CheckedServer, hide_parse_tracebacks
from rooflens.lsp.pygls_internals import follow_cancellation
from rooflens.lsp.queue import QUEUE
from rooflens.lsp.session import Session
from rooflens.model.baselines import BaselineResponse, DiffResponse
from rooflens.model.compilation import AssemblyResponse, CompileResponse
from rooflens.model.profile_responses import CaptureResponse, ProfileResponse
from rooflens.model.report import KernelsResponse, PageResponse
from rooflens.model.response import CancelResponse, QueueResponse, Response, TargetResponse
from rooflens.model.results import BenchReport
from rooflens.model.targets import TargetsResponse
from rooflens.model.trace import ExpressionResponse, TraceResponse
from rooflens.service.requests import InvalidRequest

EDITOR_POLL_SECONDS = 2.0
_Handler = Callable[[Arguments], Awaitable[Response]]


def create_server() -> LanguageServer:
    # Whole texts: pygls splits lines at form feeds too, which corrupts incremental edits.
    server = CheckedServer(
        "rooflens", rooflens.__version__, types.TextDocumentSyncKind.Full, protocol_cls=CheckedProtocol
    )
    session = Session(server)
    _add_lifecycle(server, session)
    _add_synchronization(server, session)
    _add_views(server, session)
    _add_commands(server, session)

    return server


def _add_commands(server: LanguageServer, session: Session) -> None:
    tools = session.tools

    def add(name: str, act: _Handler, refusal: type[Response], runs_jobs: bool = False, quiet: bool = False) -> None:
        """`refusal` is the response to arguments that make no request. A `quiet` command's caller shows that."""

        # `ls` comes first because pygls treats a first annotation as a class, which Any is not on Python 3.10.
        @server.command(name)
        async def handle(ls: LanguageServer, *raw: Any) -> dict[str, Any]:
            if runs_jobs:
                follow_cancellation(ls)
            try:
                return (await act(Arguments.parse(raw))).to_json()
            except CannotRun as error:
                if not quiet:
                    tools.messages.complain(str(error))
                return (error.response if isinstance(error, InvalidRequest) else refusal(error=str(error))).to_json()

    add(kernels.BENCH, session.bench.bench, BenchReport, runs_jobs=True)
    add(kernels.TRACE, partial(trace.trace, tools), TraceResponse, runs_jobs=True)
    add(kernels.HARDWARE, partial(hardware.describe, tools), TargetResponse, runs_jobs=True)
    add(resources.COMPILE, session.compiling.compile, CompileResponse, runs_jobs=True)
    add(resources.ASSEMBLY, session.compiling.assembly, AssemblyResponse, runs_jobs=True)
    add(profile_marks.PROFILE, partial(profile.act, tools), ProfileResponse, runs_jobs=True)
    add(capture.CAPTURE, partial(profile.capture, tools), CaptureResponse, runs_jobs=True)
    add(targets.TARGETS, partial(targets.act, tools), TargetsResponse, runs_jobs=True)
    add(kernels.BASELINE, partial(baselines.act, tools, session.stored), BaselineResponse)
    add(kernels.DIFF, partial(baselines.diff, tools), DiffResponse)
    add(kernels.REPORT, session.reports.report, PageResponse)
    add(kernels.KERNELS, session.reports.kernels, KernelsResponse, quiet=True)
    add(kernels.EXPRESSION, partial(trace.expression, tools), ExpressionResponse, quiet=True)
    add(QUEUE, session.queue.add_all, QueueResponse)
    add(kernels.CANCEL, session.queue.cancel, CancelResponse, quiet=True)
    add(capabilities.APPLY_ACTION, partial(edits.apply_action, tools), Response)


def _add_lifecycle(server: LanguageServer, session: Session) -> None:
    @server.feature(types.INITIALIZE)
    def initialize(params: types.InitializeParams) -> None:
        session.editor.name = params.client_info.name if params.client_info else None
        session.editor.initial_settings = params.initialization_options
        session.start()
        # An editor outside our container has an id that means nothing here.
        if params.process_id and os.name == "posix" and _exists(params.process_id):
            session.editor.in_background(_exit_after(params.process_id))

    @server.feature(types.INITIALIZED)
    def initialized(_: types.InitializedParams) -> None:
        session.watcher.start()

    @server.feature(types.SHUTDOWN)
    async def shutdown(_: None) -> None:
        await session.queue.cancel(Arguments())
        await session.service.close()

    @server.feature(types.EXIT)
    def exit_(_: None) -> None:
        # Cancelled commands still write as they end. pygls would report each failed write by writing again, for ever.
        vars(server)["report_server_error"] = lambda *_: None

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
        for path in filter(None, (path_of(change.uri) for change in params.changes)):
            session.touch(path)


def _add_views(server: LanguageServer, session: Session) -> None:
    state, running = session.state, session.job_list.states

    @server.feature(types.TEXT_DOCUMENT_CODE_LENS)
    def code_lenses(params: types.CodeLensParams) -> list[types.CodeLens]:
        document = session.document(params.text_document.uri)
        return lenses.lenses(state, document, running(document.path)) if document else []

    @server.feature(types.TEXT_DOCUMENT_INLAY_HINT)
    def hints(params: types.InlayHintParams) -> list[types.InlayHint]:
        document = session.document(params.text_document.uri)
        return lenses.hints(state, document, params.range, session.editor.has_lenses) if document else []

    @server.feature(types.TEXT_DOCUMENT_HOVER)
    async def hover(params: types.HoverParams) -> types.Hover | None:
        document, at = session.document(params.text_document.uri), params.position
        if document is None:
            return None
        context = session.editor.context(document.path, {})
        found = hovers.hover(state, document, at) or await traces.hover(session.queries, context, document, at)
        return capabilities.adapt_hover(session.editor, found)

    @server.feature(types.TEXT_DOCUMENT_CODE_ACTION)
    def actions(params: types.CodeActionParams) -> list[types.CodeAction] | list[types.Command]:
        document = session.document(params.text_document.uri)
        found = kernels.actions(state, document, params.range, running(document.path)) if document else []
        wanted = [action for action in found if not params.context.only or action.kind in params.context.only]
        return capabilities.adapt_actions(session.editor, wanted, params.text_document.uri, params.range)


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


def serve(messages: BinaryIO) -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.WARNING)
    logging.getLogger("rooflens").setLevel(logging.INFO)
    hide_parse_tracebacks()
    server = create_server()
    gc.freeze()  # or parsing a large file sets the collector walking all of lsprotocol, again and again
    server.start_io(sys.stdin.buffer, messages)
