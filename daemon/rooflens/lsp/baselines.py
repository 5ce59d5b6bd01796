"""`rooflens.baseline` and `rooflens.diffBaseline`."""

from __future__ import annotations

import asyncio
from typing import Any

from lsprotocol import types

from rooflens.analysis.answers import SCHEMA
from rooflens.errors import CannotRun
from rooflens.lsp.arguments import BaselineArguments, document_of, kernel_of, parse, parse_as
from rooflens.lsp.board import Board
from rooflens.lsp.editor import Editor
from rooflens.lsp.restore import Restorer
from rooflens.present.standings import done
from rooflens.service import baselines
from rooflens.service.json_files import write_whole
from rooflens.store.database import database_path


class BaselineCommands:
    def __init__(self, editor: Editor, board: Board, restorer: Restorer) -> None:
        self._editor = editor
        self._board = board
        self._restorer = restorer

    async def act(self, raw: tuple[Any, ...]) -> dict[str, Any]:
        try:
            arguments = parse_as(BaselineArguments, raw)
            document = document_of(self._board, arguments)
            kernel = kernel_of(document, arguments)
            chosen = [(document.path, kernel.id if kernel else None)]
            outcome = await asyncio.to_thread(baselines.act, arguments.action, chosen, None, arguments.target or ())
            await self._restorer.reload(document.path)
            if not outcome.error and arguments.action not in ("show", "accept"):  # the warning's going says enough
                self._editor.tell(done(arguments.action, outcome))
        except CannotRun as error:
            outcome = baselines.Outcome(error=str(error))
        for warning in outcome.warnings:
            self._editor.tell(warning, types.MessageType.Warning)
        if outcome.error:
            self._editor.tell(outcome.error, types.MessageType.Error)
        return outcome.to_json()

    async def diff(self, raw: tuple[Any, ...]) -> dict[str, Any]:
        try:
            arguments = parse(raw)
            document = document_of(self._board, arguments)
            kernel = kernel_of(document, arguments)
            if kernel is None:
                raise CannotRun("Say which kernel, with `kernel` or `line`.")
            files = await asyncio.to_thread(baselines.differences, document.path, kernel.id, self._board.current_text)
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
