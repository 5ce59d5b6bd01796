"""The supervisor's end of its link. It never waits on a daemon that has gone silent."""

from __future__ import annotations

import contextlib
import os
import select
import time
from collections.abc import Sequence
from typing import Union

from rooflens.worker import protocol
from rooflens.worker.pipes import LineReader
from rooflens.worker.protocol import transfer

Readable = Union[LineReader, int]


class DaemonLink:
    def __init__(self) -> None:
        # From here on, nothing that reads stdin or prints can touch the messages.
        self._input = LineReader(os.dup(0))
        self._output = os.dup(1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        os.set_blocking(self._output, False)
        self.descriptors = [self._input.descriptor, self._output]
        self.requests: list[transfer.Inbound | protocol.Command] = []
        self.config: transfer.LinkConfig | None = None
        self._heard = self._spoke = time.monotonic()

    @property
    def closed(self) -> bool:
        return self._input.closed

    def cancellation(self) -> protocol.Cancel | None:
        first = self.requests[0] if self.requests else None
        return first if isinstance(first, protocol.Cancel) else None

    def wait(self, others: Sequence[Readable] = (), seconds: float | None = None) -> list[Readable]:
        """Reads any pending requests, and returns the members of `others` that are readable."""
        if self.config and time.monotonic() - self._spoke >= self.config.heartbeat:
            self.send(transfer.Heartbeat())
        return self._select(others, [], seconds)

    def send(self, message: protocol.Event | transfer.Outbound) -> None:
        self.write(protocol.encode(message))

    def write(self, data: bytes) -> None:
        remaining = memoryview(data)
        while remaining:
            try:
                remaining = remaining[os.write(self._output, remaining) :]
            except BlockingIOError:
                if self.closed:
                    raise BrokenPipeError from None
                self._select([], [self._output], None)
        self._spoke = time.monotonic()

    def _select(self, readable: Sequence[Readable], writable: list[int], seconds: float | None) -> list[Readable]:
        if self.config:
            seconds = self.config.heartbeat / 2 if seconds is None else min(seconds, self.config.heartbeat / 2)
        ready = select.select([self._input, *readable], writable, [], seconds)[0]
        if self._input in ready:
            ready.remove(self._input)
            self._heard = time.monotonic()
            with contextlib.suppress(BlockingIOError):  # input and output may be one socket
                self._take(self._input.read())
        elif self.config and time.monotonic() - self._heard > transfer.MISSED_HEARTBEATS * self.config.heartbeat:
            self._input.closed = True
        return ready

    def _take(self, lines: list[bytes]) -> None:
        for request in map(transfer.decode, lines):
            if isinstance(request, transfer.LinkConfig):
                self.config = request
            elif not isinstance(request, transfer.Heartbeat):
                self.requests.append(request)
