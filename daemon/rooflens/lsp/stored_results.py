"""Puts stored results into the session, and follows what terminals, other windows and teammates store."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from pathlib import Path

from lsprotocol import types

from rooflens.discovery.outline import possible_kinds
from rooflens.lsp.client import Editor
from rooflens.lsp.state import SessionState
from rooflens.service.queries import Queries, StoredFile

POLL_SECONDS = 2.0
OPENING_WAIT_SECONDS = 0.1  # past this the poll catches up, and the editor is not held


class StoredResults:
    def __init__(self, editor: Editor, state: SessionState, queries: Queries, changed: Callable[[], None]) -> None:
        self._editor = editor
        self._state = state
        self._queries = queries
        self._changed = changed
        self._seen: dict[Path, object] = {}
        self._said: set[str] = set()

    def open(self, path: Path) -> None:
        """At once, so that the first lenses already carry the results."""
        self._seen.pop(path, None)
        if self._may_have_kernels(path):
            self._put(path, self._queries.stored(path, self._kernels(path), OPENING_WAIT_SECONDS))

    async def reload(self, path: Path) -> None:
        if self._put(path, await asyncio.to_thread(self._queries.stored, path, self._kernels(path))):
            self._changed()

    async def follow(self, is_busy: Callable[[], bool]) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if not is_busy():
                await self.catch_up()

    async def catch_up(self) -> None:
        for path in list(filter(self._may_have_kernels, self._state.documents)):
            now = await asyncio.to_thread(self._queries.revision, path), self._kernels(path)
            if self._seen.get(path) != now:
                self._seen[path] = now
                await self.reload(path)

    def _kernels(self, path: Path) -> set[str] | None:
        """Only these kernels' runs are loaded, so one that an edit brings back gets its results at the next poll."""
        document = self._state.documents.get(path)
        return {kernel.id for kernel in document.outline.kernels} if document else None

    def _may_have_kernels(self, path: Path) -> bool:
        return bool(possible_kinds(self._state.documents[path].text))

    def _put(self, path: Path, stored: StoredFile) -> bool:
        for message in [*stored.notices, *(each for each in stored.team.problems if each not in self._said)]:
            self._said.add(message)
            self._editor.tell(message, types.MessageType.Warning)
        return self._state.restore(path, stored)
