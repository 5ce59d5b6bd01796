"""What the server asks of the editor, and what it does instead where the editor cannot."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import uuid
from collections.abc import AsyncIterator, Callable, Coroutine
from pathlib import Path
from typing import Any

from lsprotocol import types
from pydantic import Field, ValidationError
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer

from rooflens.config.settings import Settings
from rooflens.errors import CannotRun, explain_invalid
from rooflens.lsp.documents import path_of
from rooflens.lsp.pygls_internals import drop_finished_handlers
from rooflens.present import text
from rooflens.present.editor.remedies import for_editor
from rooflens.service.context import Context, EditorContext
from rooflens.targets.link import UnknownHost
from rooflens.waiting import within

PICK_PROBLEM = "rooflens/pickProblem"
VS_CODE = "rooflens/vscode"  # has the palette's commands, follows command links, and puts diagnostics in its hover
SHOW_VIEW = "rooflens/showView"
OFFERED_PROBLEMS = 6  # as buttons, by an editor that has no list to show
ANSWER_SECONDS = 10.0
UNPROMISED_SECONDS = 2.0
CONSENT_SECONDS = 300.0  # other jobs for that host wait meanwhile
TRUST = "Trust this host"

log = logging.getLogger(__name__)


class EditorSettings(Settings):
    python: str | None = None
    bench_on_save: bool = Field(default=False, alias="benchOnSave")


class Editor:
    def __init__(self, server: LanguageServer) -> None:
        self.name: str | None = None
        self.initial_settings: Any = None
        self.pushed_settings: Any = None
        self.settings_version = 0
        self._server = server
        self._published: dict[str, list[types.Diagnostic]] = {}
        self._background: set[asyncio.Task[None]] = set()

    def can(self, capability: str) -> bool:
        found: object = self._server.client_capabilities
        for name in capability.split("."):
            found = getattr(found, name, None)
        return bool(found)

    def offers(self, extension: str) -> bool:
        """Whether the editor names this extension of ours among its experimental capabilities."""
        experimental = self._server.client_capabilities.experimental
        return isinstance(experimental, dict) and bool(experimental.get(extension))

    @property
    def has_lenses(self) -> bool:
        """Without them a message is the only prompt way to show how a run ended, and each replaces the last."""
        return self.can("text_document.code_lens")

    @property
    def has_views(self) -> bool:
        return self.offers(SHOW_VIEW)

    @property
    def has_markdown(self) -> bool:
        """The first format is the one that the editor prefers."""
        documents = self._server.client_capabilities.text_document
        formats = documents and documents.hover and documents.hover.content_format
        return bool(formats and formats[0] == types.MarkupKind.Markdown)

    def in_background(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    def context(self, file: Path | None, buffers: dict[str, str]) -> Context:
        """Without the settings, which a request that runs no job does not need."""
        return Context(self.first_folder(), editor=EditorContext(self.workspace_folders(), buffers, file=file))

    async def job_context(self, file: Path | None, buffers: dict[str, str]) -> Context:
        context, settings = self.context(file, buffers), await self.settings((file or self.first_folder()).as_uri())
        python = settings.python
        if python and "/" in python:
            folder = context.working_folder(context.folder)
            python = str(folder / Path(python.replace("${workspaceFolder}", str(folder))).expanduser())
        assert context.editor
        context.editor.settings, context.editor.python = settings, python
        return context

    def first_folder(self) -> Path:
        return next(iter(self.workspace_folders()), Path.home())

    def workspace_folders(self) -> list[Path]:
        workspace = self._server.workspace
        uris = [folder.uri for folder in workspace.folders.values()] or [workspace.root_uri or ""]
        return list(dict.fromkeys(filter(None, map(path_of, uris))))

    async def settings(self, uri: str) -> EditorSettings:
        """Asked for at each use, and for the file: two workspace folders may have two interpreters."""
        layers = [self.initial_settings, self.pushed_settings]
        if self.can("workspace.configuration"):
            request = types.ConfigurationParams([types.ConfigurationItem(uri, "rooflens")])
            layers += await self._ask(self._server.workspace_configuration_async(request)) or []
        merged: dict[str, Any] = {}
        for layer in layers:
            if isinstance(layer, dict):
                section = layer["rooflens"] if isinstance(layer.get("rooflens"), dict) else layer
                merged.update({key: value for key, value in section.items() if value not in (None, "")})
        try:
            return EditorSettings.model_validate(merged)
        except ValidationError as error:
            raise CannotRun(f"Correct the setting rooflens.{explain_invalid(error)}.") from error

    def refresh(self) -> None:
        if self.can("workspace.code_lens.refresh_support"):
            self._server.workspace_code_lens_refresh(None)
        if self.can("workspace.inlay_hint.refresh_support"):
            self._server.workspace_inlay_hint_refresh(None)

    async def watch(self, watchers: list[types.FileSystemWatcher]) -> str | None:
        """Asks the editor to report changes to files, if it can. Returns the id to `unwatch`."""
        if not self.can("workspace.did_change_watched_files.dynamic_registration"):
            return None
        options = types.DidChangeWatchedFilesRegistrationOptions(watchers)
        wanted = types.Registration(str(uuid.uuid4()), types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
        await self._ask(self._server.client_register_capability_async(types.RegistrationParams([wanted])))
        return wanted.id

    async def unwatch(self, registration: str) -> None:
        unwanted = types.Unregistration(registration, types.WORKSPACE_DID_CHANGE_WATCHED_FILES)
        await self._ask(self._server.client_unregister_capability_async(types.UnregistrationParams([unwanted])))

    def adapt_edit(self, edit: types.WorkspaceEdit) -> types.WorkspaceEdit:
        """With each document's own line endings, and its version if the editor can refuse an edit of older text."""
        changes = []
        for uri, edits in (edit.changes or {}).items():
            document = self._server.workspace.get_text_document(uri)
            if document.version is not None and "\r\n" in document.source:
                edits = [types.TextEdit(each.range, each.new_text.replace("\n", "\r\n")) for each in edits]
            changes.append((types.OptionalVersionedTextDocumentIdentifier(uri, document.version), edits))
        if self.can("workspace.workspace_edit.document_changes"):
            return types.WorkspaceEdit(document_changes=[types.TextDocumentEdit(*each) for each in changes])
        return types.WorkspaceEdit(changes={identifier.uri: edits for identifier, edits in changes})

    async def apply(self, title: str, edit: types.WorkspaceEdit) -> bool:
        if not self.can("workspace.apply_edit"):
            return False
        params = types.ApplyWorkspaceEditParams(self.adapt_edit(edit), title)
        answer = await self._ask(self._server.workspace_apply_edit_async(params))
        return bool(answer and answer.applied)

    def publish(self, diagnostics: dict[str, list[types.Diagnostic]]) -> None:
        for uri in diagnostics.keys() | self._published.keys():
            if diagnostics.get(uri, []) != self._published.get(uri, []):
                params = types.PublishDiagnosticsParams(uri, diagnostics.get(uri, []))
                self._server.text_document_publish_diagnostics(params)
        self._published = diagnostics
        drop_finished_handlers(self._server)  # here, since this follows every edit and every run

    def tell(self, message: str, kind: types.MessageType = types.MessageType.Info) -> None:
        self._server.window_show_message(types.ShowMessageParams(kind, text.label(self.reworded(message))))

    def reworded(self, message: str) -> str:
        return for_editor(message, self.offers(VS_CODE))

    async def choose(
        self,
        question: str,
        answers: list[str],
        seconds: float | None = None,
        kind: types.MessageType = types.MessageType.Info,
    ) -> str | None:
        if not self.can("window.show_message"):
            return None
        items = list(map(types.MessageActionItem, answers))
        request = types.ShowMessageRequestParams(kind, text.label(question), items)
        chosen = await self._ask(self._server.window_show_message_request_async(request), seconds)
        return chosen.title if chosen else None

    async def pick_problem(self, solution: Path, likely: list[Path]) -> Path | None:
        if self.offers(PICK_PROBLEM):
            params = {"uri": solution.as_uri(), "candidates": [path.as_uri() for path in likely]}
            uri = await self._ask(self._server.protocol.send_request_async(PICK_PROBLEM, params), None)
            return path_of(uri) if isinstance(uri, str) else None
        offered = {text.label(os.path.relpath(path, self.first_folder())): path for path in likely[:OFFERED_PROBLEMS]}
        question = f"Which KernelBench problem does {solution.name} solve? Open it first if it is not listed."
        return offered.get(await self.choose(question, list(offered)) or "") if offered else None

    async def trusts(self, host: UnknownHost) -> bool:
        """As an error, since VS Code hides any other message after a few seconds."""
        return await self.choose(host.question, [TRUST, "Cancel"], CONSENT_SECONDS, types.MessageType.Error) == TRUST

    async def show_file(self, path: Path, summary: str = "") -> None:
        """Helix is asked too: it opens files without saying that it can, and would cut a message's path off."""
        is_promised, shown = self.can("window.show_document.support"), None
        if is_promised or self.name == "helix":
            request = self._server.window_show_document_async(types.ShowDocumentParams(path.as_uri()))
            shown = await self._ask(request, ANSWER_SECONDS if is_promised else UNPROMISED_SECONDS)
        if not is_promised and not (shown and shown.success):
            self.tell(f"{summary}. See {path}" if summary else f"See {path}")

    async def show_in_browser(self, page: Path) -> None:
        shown = None
        if self.can("window.show_document.support"):
            params = types.ShowDocumentParams(page.as_uri(), external=True)
            shown = await self._ask(self._server.window_show_document_async(params))
        if not (shown and shown.success):
            self.tell(f"Open {page} in a browser.")

    def log(self, message: str) -> None:
        self._server.window_log_message(types.LogMessageParams(types.MessageType.Log, message))

    def notify(self, method: str, fields: dict[str, object]) -> None:
        self._server.protocol.notify(method, fields)

    @contextlib.asynccontextmanager
    async def progress(self, title: str, cancel: Callable[[], object]) -> AsyncIterator[Callable[[str, float], None]]:
        bar, token = self._server.work_done_progress, str(uuid.uuid4())
        if self.can("window.work_done_progress"):
            await self._ask(bar.create_async(token))
        if token not in bar.tokens:  # the editor has not accepted it
            yield lambda *_: None
            return
        bar.begin(token, types.WorkDoneProgressBegin(title, cancellable=True, percentage=0))
        bar.tokens[token].add_done_callback(lambda future: cancel() if future.cancelled() else None)
        try:
            yield lambda message, fraction: bar.report(
                token,
                types.WorkDoneProgressReport(
                    cancellable=True, message=text.label(message), percentage=int(100 * fraction)
                ),
            )
        finally:
            bar.end(token, types.WorkDoneProgressEnd())

    @staticmethod
    async def _ask(answer: Any, seconds: float | None = ANSWER_SECONDS) -> Any:
        try:
            return await within(seconds, asyncio.ensure_future(answer))
        except (JsonRpcException, asyncio.TimeoutError) as error:
            log.warning("The editor did not answer a request: %r", error)
            return None
