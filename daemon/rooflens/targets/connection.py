"""The daemon's end of one worker."""

from __future__ import annotations

import asyncio
import contextlib
import json
import time
import typing
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter

from rooflens.errors import CannotRun
from rooflens.targets.artifacts import Artifacts
from rooflens.targets.channel import Channel, WorkerLost
from rooflens.targets.startup import START_SECONDS, StartFailed
from rooflens.targets.target import Sending, Target
from rooflens.targets.transcript import Transcript
from rooflens.waiting import within
from rooflens.worker import carriage, protocol

if typing.TYPE_CHECKING:
    from rooflens.targets.sync.cargo import Cargo

STOP_SECONDS = 3.0

_Message = protocol.Event | carriage.Outbound


@dataclass
class Order:
    job: protocol.Job
    timeout: float
    listen: Callable[[protocol.Event], None]
    sending: Sending = field(default_factory=Sending)
    into: Path | None = None  # for the files that the job sends back


@dataclass
class _Flight:
    order: Order
    cargo: Cargo | None
    artifacts: Artifacts
    transcript: Transcript = field(default_factory=Transcript)
    upload: asyncio.Task[None] | None = None


class Connection:
    def __init__(self, channel: Channel, target: Target) -> None:
        self.ready: protocol.Ready | None = None  # once it holds torch
        self._channel = channel
        self._target = target
        self._reading: asyncio.Task[_Message] | None = None  # outlives a wait, so no event is lost

    @property
    def alive(self) -> bool:
        return self._channel.lost is None

    async def load_torch(self) -> protocol.Ready:
        target = self._target
        self._channel.send(protocol.LoadTorch())
        self._channel.may_be_silent = True
        try:
            answer = await self._next(START_SECONDS)
        except BaseException as error:
            await self.close(patience=0.2)
            if not isinstance(error, (WorkerLost, asyncio.TimeoutError)):
                raise
            cause = str(error) or f"It did not answer within {START_SECONDS:.0f} s."
            answer = protocol.Failed(f"{target.python} did not finish importing torch. {cause} Try that by hand")
        self._channel.may_be_silent = False
        if not isinstance(answer, protocol.Ready):
            await self.close()  # a failed import leaves half of torch behind
            said = answer.message if isinstance(answer, protocol.Failed) else "Start it again"
            raise StartFailed("torch", f"{target.label}{said}, or {target.how_to_choose_python}.")
        self.ready = answer
        return answer

    async def run(self, order: Order, cargo: Cargo | None) -> Transcript:
        flight = _Flight(order, cargo, Artifacts(order.into))
        transcript = flight.transcript
        self._channel.send(cargo.shipment if cargo else order.job)
        try:
            await self._follow(flight, order.timeout)
        except WorkerLost as error:
            transcript.lost = str(error)
            await self.close(patience=0.2 if self._target.is_remote else STOP_SECONDS)
        except asyncio.TimeoutError:
            transcript.timed_out = True
            await self._stop_job(flight, want_stack=True)
        except BaseException:
            await self._stop_job(flight, want_stack=False)
            raise
        finally:
            flight.artifacts.close()
            if flight.upload:
                flight.upload.cancel()
        return transcript

    async def close(self, patience: float = STOP_SECONDS) -> None:
        """End of input asks the worker to go. Signals follow if it does not."""
        if self._reading:
            self._reading.cancel()
        await self._channel.close(patience)

    async def _follow(self, flight: _Flight, timeout: float, quietly: bool = False) -> None:
        """Time in a queue, or spent carrying files, does not count."""
        remaining, waiting = timeout, flight.cargo is not None and not quietly
        while True:
            began = time.monotonic()
            message = await self._next(None if waiting else max(remaining, 0))
            remaining -= 0 if waiting else time.monotonic() - began
            if event := self._event_of(message, flight, quietly):
                waiting = event.waiting and not quietly if isinstance(event, protocol.Stage) else waiting
                flight.transcript.events.append(event)
                if isinstance(event, protocol.Ended):
                    return
                if not quietly:
                    flight.order.listen(event)

    def _event_of(self, message: _Message, flight: _Flight, stopping: bool) -> protocol.Event | None:
        cargo = flight.cargo
        if not isinstance(message, carriage.Beat | carriage.Missing | carriage.Piece | carriage.Unchanged):
            return cargo.advised(message) if cargo else message
        if isinstance(message, carriage.Unchanged) and cargo and (text := cargo.text(message.digest)) is not None:
            return protocol.Source(message.path, text)
        if isinstance(message, carriage.Missing) and cargo and not stopping:
            flight.upload = asyncio.create_task(self._upload(cargo, message.digests))
            count = len(message.digests)
            return protocol.Stage(f"sending {count} file{'s' * (count != 1)}", waiting=True)
        if isinstance(message, carriage.Piece) and not stopping and flight.artifacts.add(message):
            return protocol.Stage(f"fetching {message.name}", waiting=True)
        return None

    async def _upload(self, cargo: Cargo, digests: list[str]) -> None:
        for piece in cargo.pieces(digests):
            self._channel.send(piece)
            try:
                await self._channel.link.drain()
            except Exception:  # the reader tells of a broken link
                return
            await asyncio.sleep(0)

    async def _stop_job(self, flight: _Flight, want_stack: bool) -> None:
        if flight.upload:
            flight.upload.cancel()
        self._channel.send(protocol.Cancel(want_stack))
        stopped = False
        try:
            with contextlib.suppress(WorkerLost, asyncio.TimeoutError, CannotRun):
                await self._follow(flight, STOP_SECONDS, quietly=True)
                stopped = True
        finally:
            if not stopped:  # its next message could be taken for part of the next job
                await self.close(patience=0.2)

    async def _next(self, seconds: float | None) -> _Message:
        self._reading = self._reading or asyncio.create_task(self._read())
        message = await within(seconds, self._reading)
        self._reading = None
        return message

    async def _read(self) -> _Message:
        line = await self._channel.line()
        try:
            fields = json.loads(line)
            return _adapter(fields.pop("type")).validate_python(fields)
        except (ValueError, KeyError, AttributeError, TypeError) as error:
            raise WorkerLost(f"It sent a message that makes no sense: {line[:200]!r}.") from error


@cache
def _adapter(name: str) -> TypeAdapter[_Message]:
    return TypeAdapter({kind.__name__: kind for kind in typing.get_args(_Message)}[name])
