"""Starts a worker on a target, and names the step that failed if it does not start."""

from __future__ import annotations

import asyncio
import logging
import os
import platform
import re
from collections.abc import Callable

from rooflens.errors import CannotRun, TargetFault
from rooflens.targets import bootstrap, launch, local
from rooflens.targets.channel import Channel, WorkerLost
from rooflens.targets.link import Consent, Link
from rooflens.targets.target import Target
from rooflens.waiting import within
from rooflens.worker import protocol
from rooflens.worker.protocol import transfer

START_SECONDS = 180.0  # for each step: importing torch from a cold network file system is the slowest
CONNECTION = "connection"
IN_THE_QUEUE = "in the queue"

_IN_A_QUEUE = re.compile(r"(?i)queued|waiting for (resources|dispatch)|pending")

log = logging.getLogger(__name__)


class StartFailed(TargetFault):
    def __init__(self, step: str, message: str) -> None:
        super().__init__(message)
        self.step = step  # connection, setup, launcher, python or torch


class Startup:
    def __init__(self, target: Target, listen: Callable[[protocol.Event], None]) -> None:
        self._target = target
        self._listen = listen
        self._step = CONNECTION if target.host else launch.PYTHON
        self._is_queued = target.is_queued

    async def run(self, consent: Consent | None) -> Channel:
        channel = Channel(await self._connect(consent))
        channel.on_complaint = self._heard
        try:
            await self._handshake(channel)
        except BaseException as error:
            await channel.close(patience=0.2)
            if isinstance(error, (WorkerLost, asyncio.TimeoutError)):
                raise self._failure(str(error) or f"It did not answer within {START_SECONDS:.0f} s.") from error
            raise
        channel.on_complaint = lambda _: None
        channel.complaints.clear()
        if self._target.is_remote:
            channel.keep_alive(transfer.LinkConfig(self._target.heartbeat, self._target.cache))
        return channel

    async def _connect(self, consent: Consent | None) -> Link:
        target = self._target
        try:
            if platform.system() == "Windows":
                raise CannotRun("Rooflens runs on Linux and macOS. On Windows, open the folder in WSL or Remote-SSH.")
            if target.host is None:
                return await local.start(target)
            self._listen(protocol.Stage(f"connecting to {target.host}", waiting=True))
            from rooflens.targets.ssh import transport  # a third of a second, which local jobs do not pay

            return await transport.start(target, consent)
        except CannotRun as error:
            raise StartFailed(self._step, f"{target.label}{error}") from error

    async def _handshake(self, channel: Channel) -> None:
        while (line := (await self._line(channel)).strip()) != protocol.HANDSHAKE:
            text = line.decode(errors="replace")
            if not text.startswith(bootstrap.STEP):
                if text:  # from a login script, or from a launcher that complains on standard output
                    channel.complaints.append(text[:300])
                    log.info("worker: %s", text)
                continue
            self._step = text.removeprefix(bootstrap.STEP)
            if self._step == launch.LAUNCHER:
                self._listen(protocol.Stage(f"waiting for {self._launcher}", waiting=True))
            elif self._step == bootstrap.SOURCE and not channel.link.has_source:
                channel.complaints.clear()
                self._listen(protocol.Stage("starting the worker", waiting=True))
                channel.link.write(bootstrap.payload())

    async def _line(self, channel: Channel) -> bytes:
        reading = asyncio.create_task(channel.line())
        try:
            while True:
                try:
                    return await within(START_SECONDS, reading)
                except asyncio.TimeoutError:
                    if not (self._step == launch.LAUNCHER and self._is_queued):  # time in a queue has no limit
                        raise
        finally:
            reading.cancel()

    def _heard(self, complaint: str) -> None:
        if _IN_A_QUEUE.search(complaint):
            self._is_queued = True
            self._listen(protocol.Stage(f"{IN_THE_QUEUE} ({complaint})", waiting=True))

    @property
    def _launcher(self) -> str:
        return os.path.basename(self._target.launcher[0])

    def _failure(self, said: str) -> StartFailed:
        target, step = self._target, self._step
        if step == CONNECTION:
            message = f"The login shell ran no command. {said} Check that `ssh {target.host} true` works."
        elif step == launch.SETUP:
            message = f"The `setup` line failed. {said} Correct it in targets.toml."
        elif step == launch.LAUNCHER:
            message = f"The launcher {self._launcher} did not start the worker. {said} {self._launcher_advice()}"
        elif step == launch.NO_PYTHON:
            message = f"There is no interpreter {target.python}. Install it, or {target.how_to_choose_python}."
        elif "temporary folder" in said:
            message = f"The worker did not start. {said}"
        else:
            message = f"The worker did not start in {target.python}. {said} Check that it is a Python with torch."
        known = step in (CONNECTION, launch.SETUP, launch.LAUNCHER)
        return StartFailed(step if known else launch.PYTHON, target.label + message)

    def _launcher_advice(self) -> str:
        if self._launcher == "ssh":
            return "It cannot ask you anything here: log in once in a terminal, with ControlMaster set in the config."
        return "Check `launcher` in targets.toml: followed by `cat`, it must echo what you type."
