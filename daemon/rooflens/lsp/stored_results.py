"""Puts stored results into the session, and follows what terminals, other windows and teammates store."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

from lsprotocol import types

from rooflens.lsp.client import Editor
from rooflens.lsp.state import SessionState
from rooflens.service.baselines import shared_files
from rooflens.store import database, runs

POLL_SECONDS = 2.0
OPENING_WAIT_SECONDS = 0.1  # past this the poll catches up, and the editor is not held

log = logging.getLogger(__name__)


class StoredResults:
    def __init__(self, editor: Editor, state: SessionState, changed: Callable[[], None]) -> None:
        self._editor = editor
        self._state = state
        self._changed = changed
        self._seen: dict[Path, object] = {}
        self._said: set[str] = set()

    def open(self, path: Path) -> None:
        """At once, so that the first lenses already carry the results."""
        self._seen.pop(path, None)
        if self._may_have_kernels(path):
            self._put(path, _read(path, OPENING_WAIT_SECONDS))

    async def reload(self, path: Path) -> None:
        if self._put(path, await asyncio.to_thread(_read, path, database.WAIT_SECONDS)):
            self._changed()

    async def follow(self, is_busy: Callable[[], bool]) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            for path in [] if is_busy() else list(filter(self._may_have_kernels, self._state.documents)):
                now = await asyncio.to_thread(_revision, path)
                if self._seen.get(path) != now:
                    self._seen[path] = now
                    await self.reload(path)

    def _may_have_kernels(self, path: Path) -> bool:
        return "benchmark" in self._state.documents[path].text

    def _put(self, path: Path, stored: tuple[list[runs.Run], shared_files.SharedBaselines]) -> bool:
        latest, team = stored
        for message in [*database.take_notices(), *(p for p in team.problems if p not in self._said)]:
            self._said.add(message)
            self._editor.tell(message, types.MessageType.Warning)
        return self._state.restore(path, latest, team)


def _revision(path: Path) -> object:
    return database.revision(), shared_files.listing(path)


def _read(path: Path, wait: float) -> tuple[list[runs.Run], shared_files.SharedBaselines]:
    try:
        return database.transact(partial(runs.latest, path=str(path)), wait=wait), shared_files.read(path)
    except database.StoreUnavailable as error:  # the next benchmark says so
        log.warning("%s", error)
        return [], shared_files.read(path)
