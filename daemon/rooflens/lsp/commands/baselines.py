"""`rooflens.baseline` and `rooflens.diffBaseline`."""

from __future__ import annotations

import asyncio
from typing import Any

from lsprotocol import types

from rooflens.config.files import write_whole
from rooflens.config.paths import database_path
from rooflens.errors import CannotRun
from rooflens.lsp.client import Editor
from rooflens.lsp.commands.arguments import BaselineArguments, document_of, kernel_of, parse, parse_as
from rooflens.lsp.state import SessionState
from rooflens.lsp.stored_results import StoredResults
from rooflens.model.baselines import BaselineResponse
from rooflens.model.response import SCHEMA
from rooflens.present.terminal.baselines import done
from rooflens.service.baselines import actions


class BaselineCommands:
    def __init__(self, editor: Editor, state: SessionState, stored: StoredResults) -> None:
        self._editor = editor
        self._state = state
        self._stored = stored

    async def act(self, raw: tuple[Any, ...]) -> dict[str, Any]:
        try:
            arguments = parse_as(BaselineArguments, raw)
            document = document_of(self._state, arguments)
            kernel = kernel_of(document, arguments)
            chosen = [(document.path, kernel.id if kernel else None)]
            outcome = await asyncio.to_thread(actions.act, arguments.action, chosen, None, arguments.target or ())
            await self._stored.reload(document.path)
            if not outcome.error and arguments.action not in ("show", "accept"):  # the warning's going says enough
                self._editor.tell(done(arguments.action, outcome))
        except CannotRun as error:
            outcome = BaselineResponse(error=str(error))
        for warning in outcome.warnings:
            self._editor.tell(warning, types.MessageType.Warning)
        if outcome.error:
            self._editor.tell(outcome.error, types.MessageType.Error)
        return outcome.to_json()

    async def diff(self, raw: tuple[Any, ...]) -> dict[str, Any]:
        try:
            arguments = parse(raw)
            document = document_of(self._state, arguments)
            kernel = kernel_of(document, arguments)
            if kernel is None:
                raise CannotRun("Say which kernel, with `kernel` or `line`.")
            files = await asyncio.to_thread(actions.differences, document.path, kernel.id, self._state.current_text)
            if not files:
                self._editor.tell(f"The source of {kernel.function} is the same as its baseline's.")
            elif arguments.show:
                patch = database_path().with_name("baseline.diff")
                write_whole(patch, "".join(file["diff"] for file in files))
                await self._editor.show_file(patch)
        except CannotRun as error:
            self._editor.tell(str(error), types.MessageType.Error)
            return {"schema": SCHEMA, "files": [], "error": str(error)}
        return {"schema": SCHEMA, "files": files, "error": None}
