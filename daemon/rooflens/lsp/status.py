"""Starts a worker before the first click, and tells the editor which device it found."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict

from rooflens.errors import CannotRun
from rooflens.lsp.client import Editor
from rooflens.lsp.documents import Document
from rooflens.lsp.state import SessionState
from rooflens.service.jobs.fanout import together
from rooflens.service.options import JobOptions, Place
from rooflens.service.queries import Queries
from rooflens.service.requests import TargetRequest
from rooflens.worker.protocol import DeviceInfo


class Status:
    def __init__(self, editor: Editor, queries: Queries, state: SessionState, changed: Callable[[], None]) -> None:
        self._state = state
        self._changed = changed
        self._editor = editor
        self._queries = queries
        self._found: dict[Place, DeviceInfo | str] = {}  # the device, or what went wrong
        self._starting: set[Place] = set()

    def forget(self) -> None:
        self._found.clear()

    def is_behind(self, document: Document) -> bool:
        """Whether the status is out of date: a click has since started a worker that had failed or was untried."""
        return any(
            self._queries.is_warm(place[0]) and not isinstance(self._found.get(place), DeviceInfo)
            for place in self._state.places.get(document.path, ())
        )

    async def warm(self, document: Document) -> None:
        """Starts the interpreter and imports torch. None of the user's code runs."""
        try:
            chosen = self._queries.options(TargetRequest(), await self._editor.job_context(document.path, {}))
        except CannotRun as error:
            self._editor.status(
                uri=document.uri, state="error", python=None, device=None, message=str(error), targets=[]
            )
            return
        state = self._state
        before = state.places.get(document.path), dict(state.environments)
        state.places[document.path] = [options.place for options in chosen]
        await together([self._warm(document, options, chosen) for options in chosen])
        self._send(document, chosen)
        if state.entries and before != (state.places[document.path], state.environments):
            self._changed()  # results from another environment are stale

    async def _warm(self, document: Document, options: JobOptions, chosen: list[JobOptions]) -> None:
        key, target = options.place, options.target
        known, is_warm = self._found.get(key), self._queries.is_warm(target)
        # After a failure, do not retry on each keystroke. Retry only once a click has started the worker.
        is_due = known is None or (is_warm if isinstance(known, str) else not is_warm)
        # Opening a file must not take an allocation, or start a login that wants a second factor.
        if key in self._starting or not is_due or (target.launcher and not is_warm):
            return
        self._starting.add(key)
        self._send(document, chosen)
        try:
            described = await self._queries.warm(options)
            self._found[key], self._state.environments[key] = described.device, described.environment
        except CannotRun as error:
            self._found[key] = str(error)
        finally:
            self._starting.discard(key)

    def _send(self, document: Document, chosen: list[JobOptions]) -> None:
        places = [options.place for options in chosen]
        if places != self._state.places.get(document.path):  # the choice has changed while a target was starting
            return
        found = [self._found.get(place) for place in places]
        errors = [each for each in found if isinstance(each, str)]
        starting = not self._starting.isdisjoint(places)
        self._editor.status(
            uri=document.uri,
            state="starting" if starting else "error" if errors else "ready" if all(found) else "idle",
            python=chosen[0].target.python,
            device=asdict(found[0]) if isinstance(found[0], DeviceInfo) and not starting else None,
            message=" ".join(errors) if errors and not starting else None,
            targets=[options.target.name for options in chosen],
        )
