"""Benchmarks the kernels that a save has changed, if `benchOnSave` is set."""

from __future__ import annotations

import asyncio
import contextlib
from pathlib import Path

from rooflens.discovery.runnable import Runnable
from rooflens.discovery.syntax import parse
from rooflens.errors import CannotRun
from rooflens.lsp.client import Editor
from rooflens.lsp.documents import Document
from rooflens.lsp.features import choices
from rooflens.lsp.queue import BenchQueue
from rooflens.lsp.state import SessionState


class OnSave:
    def __init__(self, editor: Editor, state: SessionState, queue: BenchQueue) -> None:
        self._editor = editor
        self._state = state
        self._queue = queue
        self._last_saved: dict[Path, Document] = {}
        self._in_order = asyncio.Lock()

    def remember(self, document: Document) -> None:
        self._last_saved[document.path] = document.edited(document.text)  # unparsed: a syntax tree is large

    def closed(self, path: Path) -> None:
        self._last_saved.pop(path, None)

    def saved(self, path: Path) -> None:
        documents = dict(self._state.documents)
        if path in documents:
            self._editor.in_background(self._consider(documents[path], documents, self._state.buffers()))

    async def _consider(self, saved: Document, documents: dict[Path, Document], buffers: dict[str, str]) -> None:
        async with self._in_order:
            if saved.path.suffix == ".py" and not (saved.outline.tree or parse(saved.text)):  # saved mid-edit
                return
            before = self._last_saved.get(saved.path, saved)
            self.remember(saved)
            changed = []
            for document in documents.values():
                if (document is saved or self._uses(document, saved.path)) and await self._is_on(document):
                    for kernel in document.outline.kernels:
                        can_run = not choices.needs_problem(self._state, document, kernel)  # a save never prompts
                        if can_run and self._is_changed(document, kernel, before, saved):
                            changed.append((document, kernel))
            await self._queue.add(changed, buffers)  # as they were saved, and not half-way through the next edit

    def _uses(self, document: Document, path: Path) -> bool:
        return any(path in entry.sources for entry in self._state.entries.get(document.path, {}).values())

    async def _is_on(self, document: Document) -> bool:
        with contextlib.suppress(CannotRun):  # the status says what is wrong with the settings
            return (await self._editor.settings(document.uri)).bench_on_save
        return False

    def _is_changed(self, document: Document, kernel: Runnable, before: Document, saved: Document) -> bool:
        entry = self._state.entry(document, kernel)
        if document is saved:
            then = before.outline.kernel(kernel.id)
            edited = then is None or before.fingerprints.of(then) != saved.fingerprints.of(kernel)
        else:
            edited = before.text != saved.text and entry is not None and saved.path in entry.sources
        # With a run under way, even going back to the code last measured is a change.
        if self._queue.holds(document.path, kernel.id) or entry is None:
            return edited
        return (document is saved or edited) and self._state.edit_since(document, kernel, entry) is not None
