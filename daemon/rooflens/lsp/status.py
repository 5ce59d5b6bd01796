"""Starts a worker before the first click, and keeps the editor told of the device, or of what stands in the way."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rooflens.errors import CannotRun
from rooflens.lsp.client import Editor
from rooflens.lsp.documents import Document
from rooflens.lsp.state import SessionState
from rooflens.service.jobs.fanout import together
from rooflens.service.options import JobOptions, Place
from rooflens.service.queries import Queries
from rooflens.service.requests import TargetRequest
from rooflens.targets.startup import CONNECTION, StartFailed
from rooflens.worker.protocol import DeviceInfo

STATUS = "rooflens/status"
POLL_SECONDS = 2.0
FIRST_RETRY_SECONDS = 5.0
LONGEST_RETRY_SECONDS = 300.0


@dataclass
class _Finding:
    """What the last attempt to start a worker in one place found."""

    device: DeviceInfo | None = None
    error: str | None = None
    is_starting: bool = False
    was_warm: bool = False  # when the attempt ended
    may_retry: bool = False
    failures: int = 0  # in a row
    failed_at: float = 0.0

    @property
    def is_retry_due(self) -> bool:
        wait = min(FIRST_RETRY_SECONDS * 2 ** min(self.failures - 1, 10), LONGEST_RETRY_SECONDS)
        return self.may_retry and time.monotonic() >= self.failed_at + wait


def _is_refused_login(error: CannotRun) -> bool:
    """Hosts ban for repeats of those. A host that cannot be reached has seen no attempt."""
    cause = error.__cause__
    while cause and not isinstance(cause, OSError | asyncio.TimeoutError):
        cause = cause.__cause__
    return isinstance(error, StartFailed) and error.step == CONNECTION and cause is None


class Status:
    def __init__(self, editor: Editor, queries: Queries, state: SessionState, changed: Callable[[], None]) -> None:
        self._state = state
        self._changed = changed
        self._editor = editor
        self._queries = queries
        self._found: dict[Place, _Finding] = {}
        self._chosen: dict[Path, list[JobOptions]] = {}
        self._sent: dict[Path, dict[str, object]] = {}
        self._is_due = asyncio.Event()

    def forget(self) -> None:
        self._found = {place: finding for place, finding in self._found.items() if finding.is_starting}
        for closed in self._state.places.keys() - self._state.documents.keys():
            del self._state.places[closed]

    def closed(self, path: Path) -> None:
        self._chosen.pop(path, None)
        self._sent.pop(path, None)

    def check_soon(self) -> None:
        """A command has ended, and may have started a worker or failed to."""
        self._is_due.set()

    async def follow(self, is_busy: Callable[[], bool], reconfigure: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Notices an edit to targets.toml, a link that has dropped, and a fault that has been mended."""
        definitions = self._queries.targets_revision()
        while True:
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._is_due.wait(), POLL_SECONDS)
            self._is_due.clear()
            if (now := self._queries.targets_revision()) != definitions:
                definitions = now
                self._editor.in_background(reconfigure())
            for options in {each.place: each for chosen in self._chosen.values() for each in chosen}.values():
                if not is_busy() and self._needs_another_look(options):
                    self._editor.in_background(self._start(options))
            self._send()

    async def warm(self, document: Document) -> None:
        """Starts the interpreter and imports torch. None of the user's code runs."""
        try:
            chosen = self._queries.options(TargetRequest(), await self._editor.job_context(document.path, {}))
        except CannotRun as error:
            self._chosen.pop(document.path, None)
            self._notify(document.path, "error", message=str(error))
            return
        before = self._state.places.get(document.path)
        self._chosen[document.path], self._state.places[document.path] = chosen, [each.place for each in chosen]
        if before != self._state.places[document.path]:
            self._changed()  # other targets' results are shown
        await together([self._start(options) for options in chosen if self._wants_worker(options)])
        self._send()

    def _wants_worker(self, options: JobOptions) -> bool:
        """A failure is not tried again at each keystroke."""
        finding = self._found.get(options.place)
        return finding is None or (finding.error is None and not self._queries.is_warm(options.target))

    def _needs_another_look(self, options: JobOptions) -> bool:
        finding, is_warm = self._found.get(options.place), self._queries.is_warm(options.target)
        if finding is None:
            return is_warm  # a click has entered a launcher
        if finding.error:
            return is_warm != finding.was_warm or (not is_warm and finding.is_retry_due)
        return self._queries.fault(options.target) is not None

    async def _start(self, options: JobOptions) -> None:
        # Opening a file must not take an allocation, or start a login that wants a second factor.
        if options.target.launcher and not self._queries.is_warm(options.target):
            return
        finding = self._found.setdefault(options.place, _Finding())
        if finding.is_starting:
            return
        finding.is_starting, environments = True, self._state.environments
        self._send()
        try:
            described = await self._queries.warm(options)
        except CannotRun as error:
            finding.device, finding.error, finding.failed_at = None, str(error), time.monotonic()
            finding.may_retry = not _is_refused_login(error)
            finding.failures += 1
        else:
            finding.device, finding.error, finding.failures = described.device, None, 0
            if environments.get(options.place) != described.environment:
                environments[options.place] = described.environment
                if self._state.entries:
                    self._changed()  # results from another environment are stale
        finally:
            finding.is_starting, finding.was_warm = False, self._queries.is_warm(options.target)
        self._send()

    def _send(self) -> None:
        for path, chosen in self._chosen.items():
            found = [self._found.get(options.place, _Finding()) for options in chosen]
            faults = [self._queries.fault(options.target) for options in chosen]
            errors = list(filter(None, (finding.error or fault for finding, fault in zip(found, faults))))
            is_connected = all(self._queries.is_warm(each.target) for each in chosen if each.target.is_remote)
            if any(finding.is_starting and not finding.error for finding in found):
                self._notify(path, "starting", chosen)
            elif errors:
                self._notify(path, "error", chosen, found[0].device, " ".join(errors))
            else:
                is_ready = is_connected and all(finding.device for finding in found)
                self._notify(path, "ready" if is_ready else "idle", chosen, found[0].device)

    def _notify(
        self,
        path: Path,
        state: str,
        chosen: Sequence[JobOptions] = (),
        device: DeviceInfo | None = None,
        message: str | None = None,
    ) -> None:
        status: dict[str, object] = {
            "uri": self._state.uri_of(path),
            "state": state,
            "python": chosen[0].target.python if chosen else None,
            "device": device and asdict(device),
            "message": message and self._editor.reworded(message),
            "targets": [options.target.name for options in chosen],
        }
        if self._sent.get(path) != status:
            self._sent[path] = status
            self._editor.notify(STATUS, status)
