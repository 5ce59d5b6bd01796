"""The transport for this machine."""

from __future__ import annotations

import asyncio
import contextlib
import subprocess
from functools import partial
from typing import IO

from rooflens.errors import CannotRun
from rooflens.targets import bootstrap, early_start, launch
from rooflens.targets.link import Link
from rooflens.targets.target import Target

EXIT_POLL_SECONDS = 0.002
TERMINATE_SECONDS = 3.0


async def start(target: Target) -> Link:
    command = launch.command(target)
    is_direct = command == bootstrap.command(target.python)
    early = early_start.take(target.python) if is_direct else None
    try:
        process = early.process if early else early_start.spawn(command)
    except (OSError, ValueError) as error:
        raise CannotRun(
            f"The interpreter {target.python} cannot be started: {getattr(error, 'strerror', error)}. "
            f"Install it, or {target.how_to_choose_python}."
        ) from error
    loop = asyncio.get_running_loop()
    transport, flow = await loop.connect_write_pipe(asyncio.streams.FlowControlMixin, process.stdin)
    stdin, transports = asyncio.StreamWriter(transport, flow, None, loop), []
    if is_direct:
        stdin.write(bootstrap.payload()[early.sent if early else 0 :])

    async def reader(pipe: IO[bytes] | None) -> asyncio.StreamReader:
        stream = asyncio.StreamReader(1 << 20)
        transports.append((await loop.connect_read_pipe(partial(asyncio.StreamReaderProtocol, stream), pipe))[0])
        return stream

    def write(data: bytes) -> None:
        if not stdin.is_closing():
            stdin.write(data)

    async def close(patience: float) -> None:
        if not transport.is_closing():
            transport.abort()
        await _end(process, patience)
        for each in transports:
            each.close()

    return Link(await reader(process.stdout), await reader(process.stderr), write, stdin.drain, close, is_direct)


async def _end(process: subprocess.Popen[bytes], patience: float) -> None:
    for insist, seconds in ((process.terminate, patience), (process.kill, TERMINATE_SECONDS), (None, 1.0)):
        deadline = asyncio.get_running_loop().time() + seconds
        while process.poll() is None and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(EXIT_POLL_SECONDS)
        if insist:
            with contextlib.suppress(OSError):
                insist()
