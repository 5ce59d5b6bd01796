"""Notices changes on disk to the files that results depend on."""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from lsprotocol import types

from rooflens.lsp.client import Editor
from rooflens.lsp.state import SessionState
from rooflens.lsp.stored_results import POLL_SECONDS
from rooflens.service.baselines import shared_files
from rooflens.worker.common.source_text import NATIVE_SUFFIXES, file_state, is_code

PROJECT_FILE = "pyproject.toml"
SHARED_BASELINES = shared_files.FOLDER
MOST_REGISTERED = 200  # data files; the rest are only polled

_SOURCES = "**/*.{py," + ",".join(suffix[1:] for suffix in NATIVE_SUFFIXES) + "}"
_PATTERNS = (_SOURCES, f"**/{PROJECT_FILE}", f"**/{SHARED_BASELINES}/**")


class FileWatcher:
    """Asks the editor to watch them, and polls them too: many editors cannot watch, or skip some folders."""

    def __init__(self, editor: Editor, state: SessionState, changed: Callable[[Path], None]) -> None:
        self._editor = editor
        self._state = state
        self._changed = changed
        self._seen: dict[Path, object] = {}
        self._registered: list[Path] = []
        self._registration: str | None = None
        self._is_started = False
        self._is_due = asyncio.Event()

    def start(self) -> None:
        if not self._is_started:
            self._is_started = True
            self._editor.in_background(self._follow())

    def update(self) -> None:
        """The results have changed, and so may the files that they used."""
        self._is_due.set()

    async def _follow(self) -> None:
        await self._editor.watch([types.FileSystemWatcher(pattern) for pattern in _PATTERNS])
        while True:
            self._is_due.clear()
            used = self._used_files()
            await self._poll(used)
            await self._register(sorted(path for path in used if not is_code(path.name))[:MOST_REGISTERED])
            timer = asyncio.get_running_loop().call_later(POLL_SECONDS, self._is_due.set)
            await self._is_due.wait()
            timer.cancel()

    def _used_files(self) -> set[Path]:
        entries = (entry for entries in self._state.entries.values() for entry in entries.values())
        return {path for entry in entries for path in entry.used_files} - self._state.documents.keys()

    async def _poll(self, paths: set[Path]) -> None:
        before, self._seen = self._seen, await asyncio.to_thread(_states, paths)
        for path, now in self._seen.items():
            # A file that is new here may have changed since its result was last shown.
            if path not in before or before[path] != now:
                self._changed(path)

    async def _register(self, paths: list[Path]) -> None:
        if paths != self._registered:
            previous, self._registered = self._registration, paths
            self._registration = await self._editor.watch(list(map(self._watcher, paths))) if paths else None
            if previous:
                await self._editor.unwatch(previous)

    def _watcher(self, path: Path) -> types.FileSystemWatcher:
        if self._editor.can("workspace.did_change_watched_files.relative_pattern_support"):
            return types.FileSystemWatcher(types.RelativePattern(path.parent.as_uri(), _as_glob(path.name)))
        return types.FileSystemWatcher(f"**/{_as_glob(path.name)}")


def _states(paths: Iterable[Path]) -> dict[Path, object]:
    return {path: file_state(os.fspath(path)) for path in paths}


def _as_glob(name: str) -> str:
    """LSP's patterns have no escapes, so a special character stands as any one character."""
    return re.sub(r"[*\[\]{}!,\\]", "?", name)
