"""Tracks which workspace files hold kernels, and notifies the editor when they or their results change."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from pathlib import Path

from pygls.lsp.server import LanguageServer

from rooflens.lsp.client import Editor
from rooflens.lsp.state import SessionState
from rooflens.lsp.stored_results import POLL_SECONDS
from rooflens.service.queries import Queries
from rooflens.service.source_files import files_with_kernels
from rooflens.worker.common.source_text import may_hold_source

CHANGED = "rooflens/changed"
SCAN_LIFETIME_SECONDS = 120.0  # not every editor watches files, and none reports those of a moved folder


class WorkspaceIndex:
    def __init__(
        self, server: LanguageServer, editor: Editor, state: SessionState, queries: Queries, is_busy: Callable[[], bool]
    ) -> None:
        self._server = server
        self._editor = editor
        self._state = state
        self._queries = queries
        self._is_busy = is_busy
        self._scans: dict[Path, tuple[float, set[Path]]] = {}
        self._scanning = asyncio.Lock()
        self._is_followed = False

    async def files(self, rescan: bool = False) -> list[Path]:
        """The files that may hold kernels, including open files outside the workspace folders."""
        found: set[Path] = set()
        async with self._scanning:
            for folder in self._editor.workspace_folders():
                if rescan or folder not in self._scans or time.monotonic() > self._scans[folder][0]:
                    paths = await asyncio.to_thread(files_with_kernels, folder)
                    self._scans[folder] = time.monotonic() + SCAN_LIFETIME_SECONDS, {p.resolve() for p in paths}
                found |= self._scans[folder][1]
        return sorted(found | {path for path in self._state.documents if path.suffix == ".py"})

    def touch(self, paths: set[Path]) -> None:
        for folder, (_, known) in self._scans.items():
            known.update(path for path in paths - known if _is_source_of(folder, path))
        self.announce()

    def follow(self) -> None:
        """Starts change notifications. Called at the editor's first request, so other editors get none."""
        if not self._is_followed:
            self._is_followed = True
            self._editor.in_background(self._follow_store())

    def announce(self) -> None:
        if self._is_followed:
            self._server.protocol.notify(CHANGED, {})

    async def _follow_store(self) -> None:
        """Watches the store for runs made in a terminal or another window."""
        seen = await asyncio.to_thread(self._queries.revision)
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if not self._is_busy() and (now := await asyncio.to_thread(self._queries.revision)) != seen:
                seen = now
                self.announce()


def _is_source_of(folder: Path, path: Path) -> bool:
    between = (parent for parent in path.parents if folder in parent.parents)
    return path.suffix == ".py" and folder in path.parents and all(may_hold_source(str(each)) for each in between)
