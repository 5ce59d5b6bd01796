"""Lines to and from a worker, over a link that may break or go silent."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import logging
from collections.abc import Callable

from rooflens.targets.link import Link
from rooflens.worker import protocol
from rooflens.worker.protocol import transfer

LONGEST_MESSAGE_BYTES = 256 << 20
UNREAD_LINES = 64

_BEAT = protocol.encode(transfer.Heartbeat()).rstrip()

log = logging.getLogger(__name__)


class WorkerLost(Exception):
    pass


class Channel:
    def __init__(self, link: Link) -> None:
        self.link = link
        self.lost: str | None = None
        self.complaints: collections.deque[str] = collections.deque(maxlen=5)
        self.on_complaint: Callable[[str], None] = lambda _: None
        self.may_be_silent = False
        self._silent_beats = 0
        self._lines: asyncio.Queue[bytes | None] = asyncio.Queue(UNREAD_LINES)
        self._stderr_reader = asyncio.create_task(self._read_stderr())
        self._tasks = [self._stderr_reader, asyncio.create_task(self._read_stdout())]

    def send(self, message: protocol.Command | transfer.Inbound) -> None:
        self.link.write(protocol.encode(message))

    async def line(self) -> bytes:
        line = None if self.lost and self._lines.empty() else await self._lines.get()
        if line is None:
            raise WorkerLost(self.lost)
        return line

    def keep_alive(self, terms: transfer.LinkConfig) -> None:
        self.send(terms)
        self._tasks.append(asyncio.create_task(self._beat(terms.heartbeat)))

    async def close(self, patience: float) -> None:
        self._lose("It was closed.")
        for task in self._tasks:
            task.cancel()
        await self.link.close(patience)

    def _lose(self, cause: str) -> None:
        if self.lost is None:
            self.lost = cause
            with contextlib.suppress(asyncio.QueueFull):
                self._lines.put_nowait(None)

    async def _beat(self, seconds: float) -> None:
        """Sends heartbeats. Silence is counted in beats, not seconds, so a stall here is not blamed on the worker."""
        while not self.lost:
            await asyncio.sleep(seconds)
            self.send(transfer.Heartbeat())
            self._silent_beats = 0 if self.may_be_silent else self._silent_beats + 1
            if self._silent_beats > 2 * transfer.MISSED_HEARTBEATS:  # freeing a large GPU's memory stalls a worker
                self._lose(f"Nothing came back for {2 * transfer.MISSED_HEARTBEATS * seconds:g} s.")

    async def _read_stdout(self) -> None:
        partial = bytearray()
        try:
            while data := await self.link.stdout.read(1 << 18):
                self._silent_beats = 0
                *ends, rest = data.split(b"\n")
                for end in ends:
                    line = bytes(partial + end)
                    partial.clear()
                    if line.rstrip() != _BEAT:
                        await self._lines.put(line)
                partial += rest
                if len(partial) > LONGEST_MESSAGE_BYTES:
                    return self._lose("It sent a message of more than 256 MiB.")
        except Exception as error:  # each transport has errors of its own
            return self._lose(f"The connection broke: {str(error).rstrip('.') or type(error).__name__}.")
        await asyncio.wait([self._stderr_reader], timeout=0.5)
        return self._lose(" ".join(self.complaints) or "It ended without a word.")

    async def _read_stderr(self) -> None:
        with contextlib.suppress(Exception):  # the other stream reports a broken link
            while data := await self.link.stderr.read(1 << 16):
                for line in filter(str.strip, data.decode(errors="replace").splitlines()):
                    self.complaints.append(line.strip()[:300])
                    log.info("worker: %s", line)
                    self.on_complaint(self.complaints[-1])
