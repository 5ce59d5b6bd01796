"""Starts a local worker while the command line is still importing its libraries.

The two take about equally long, and make up most of the time of a cached trace, so they should overlap.
"""

from __future__ import annotations

import contextlib
import importlib.util
import os
import shutil
import subprocess
import sys
from typing import NamedTuple

from rooflens.targets import bootstrap

_PIPE_BYTES = 1 << 20  # holds the worker's source, where the system lets a pipe grow


class EarlyWorker(NamedTuple):
    process: subprocess.Popen[bytes]
    sent: int  # bytes of the worker's source


_started: dict[str, EarlyWorker] = {}


def default_python() -> str:
    """Our own interpreter if it has torch. Otherwise, as under pipx, the active environment's."""
    if importlib.util.find_spec("torch") is not None:
        return sys.executable
    return shutil.which("python3") or shutil.which("python") or sys.executable


def spawn(command: list[str], pipe_bytes: int = -1) -> subprocess.Popen[bytes]:
    """Starts a process in its own session, out of reach of Ctrl-C, so that it exits cleanly at end of input."""
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True, pipesize=pipe_bytes)


def begin(python: str) -> None:
    """Starts a worker early. If it is never used, it exits when this process does and its input closes."""
    with contextlib.suppress(OSError, ValueError):  # the usual start then says what is wrong
        process = spawn(bootstrap.command(python), _PIPE_BYTES)
        assert process.stdin
        os.set_blocking(process.stdin.fileno(), False)
        _started[python] = EarlyWorker(process, os.write(process.stdin.fileno(), bootstrap.payload()))


def take(python: str) -> EarlyWorker | None:
    return _started.pop(python, None)
