"""Keeps one warm worker for each target, and runs one thing at a time on each machine."""

from __future__ import annotations

import asyncio
import collections
import logging

from rooflens.errors import TargetFault
from rooflens.targets.connection import Connection, JobRequest
from rooflens.targets.link import Consent
from rooflens.targets.startup import StartFailed, Startup
from rooflens.targets.target import Target
from rooflens.targets.transcript import Transcript
from rooflens.worker import protocol

log = logging.getLogger(__name__)


class Pool:
    def __init__(self, consent: Consent | None = None) -> None:
        self._consent = consent
        self._connections: dict[Target, Connection] = {}
        self._faults: dict[Target, str] = {}
        self._expiries: dict[Target, asyncio.Task[None]] = {}
        # Starting a worker also takes the lock: importing torch would disturb another job's timing.
        self._turns: dict[str, asyncio.Lock] = collections.defaultdict(asyncio.Lock)

    def is_warm(self, target: Target) -> bool:
        connection = self._connections.get(target)
        return connection is not None and connection.alive and connection.ready is not None

    def fault(self, target: Target) -> str | None:
        """Why the last attempt to reach a target failed, or why the link to a host has since dropped."""
        connection = self._connections.get(target)
        if connection and connection.lost and target.host and not target.launcher and target not in self._faults:
            return f"{target.label}The link was lost. {connection.lost}"
        return self._faults.get(target)

    async def run(self, target: Target, request: JobRequest, may_ask: bool = True) -> Transcript:
        """Runs a request on a target. Without `may_ask`, an unknown host is refused, since nobody can be prompted."""
        turn = self._turns[target.machine]
        if turn.locked():
            request.listen(protocol.Stage("waiting for its turn", waiting=True))
        async with turn:
            if target in self._expiries:
                self._expiries.pop(target).cancel()
            try:
                was_open = target in self._connections
                transcript = await self._attempt(target, request, may_ask)
                if transcript.lost and was_open and not transcript.events:  # the link dropped while idle
                    transcript = await self._attempt(target, request, may_ask)
                self._faults.pop(target, None)
            except StartFailed as error:
                self._faults[target] = str(error)
                raise
            finally:
                self._expiries[target] = asyncio.create_task(self._expire(target))
        if transcript.lost and target.is_remote and not target.worker:
            stage = transcript.last(protocol.Stage)
            raise TargetFault(
                f"{target.label}The link was lost{f' ({stage.name})' if stage else ''}. {transcript.lost} "
                "The job ends there by itself, and nothing of it is kept. Run it again to reconnect."
            )
        return transcript

    async def release(self, target: Target) -> None:
        """Ends its worker now, and with it any allocation."""
        if expiry := self._expiries.pop(target, None):
            expiry.cancel()
        if connection := self._connections.pop(target, None):
            await connection.close()

    async def release_named(self, name: str) -> None:
        """Ends that target's idle workers. One that is running a job finishes it."""
        for target in [each for each in self._expiries if each.name == name]:
            await self.release(target)

    async def close(self) -> None:
        for expiry in self._expiries.values():
            expiry.cancel()
        connections, self._connections = self._connections, {}
        await asyncio.gather(*(connection.close() for connection in connections.values()))

    async def _attempt(self, target: Target, request: JobRequest, may_ask: bool) -> Transcript:
        if target.worker and target in self._connections and not self._connections[target].alive:
            return Transcript(lost=self._connections[target].lost)  # the others can do its work, with no queue
        bundle = None
        if target.needs_files:
            from rooflens.targets.sync.bundle import pack

            bundle = await asyncio.to_thread(pack, request.job, request.sync, target.name)
        for other, connection in list(self._connections.items()):
            # A worker started under the target's previous definition may hold the only available allocation.
            is_outdated = other.name == target.name and other != target and other.launcher
            if other.machine == target.machine and (is_outdated or not connection.alive):
                await self._connections.pop(other).close(patience=0.2)
        if target not in self._connections:
            channel = await Startup(target, request.listen).run(self._consent if may_ask else None)
            self._connections[target] = Connection(channel, target)
        connection = self._connections[target]
        if protocol.needs_torch(request.job) and not connection.ready:
            request.listen(protocol.Stage("starting Python and torch", waiting=True))
            ready = await connection.load_torch()
            log.info(
                "Worker ready on %s: %s %s, torch %s", target.name, ready.python, ready.python_version, ready.torch
            )
        transcript = await connection.run(request, bundle)
        transcript.notes = bundle.notes if bundle else []
        return transcript

    async def _expire(self, target: Target) -> None:
        await asyncio.sleep(target.idle_seconds)
        if target in self._connections:
            await asyncio.shield(self._connections.pop(target).close())
