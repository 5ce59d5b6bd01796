"""Starts a local worker while the command line is still importing its libraries.

An answer from the cache takes about as long as each of the two, so they had better overlap.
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
    """Our own interpreter if it has torch. Under pipx it has not, and the active environment is meant."""
    if importlib.util.find_spec("torch") is not None:
        return sys.executable
    return shutil.which("python3") or shutil.which("python") or sys.executable


def spawn(command: list[str], pipe_bytes: int = -1) -> subprocess.Popen[bytes]:
    """In its own session a Ctrl-C does not reach it, so it ends in good order when its input does."""
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True, pipesize=pipe_bytes)


def begin(python: str) -> None:
    """One that nothing takes ends with its input, when this process does."""
    with contextlib.suppress(OSError, ValueError):  # the usual start then says what is wrong
        process = spawn(bootstrap.command(python), _PIPE_BYTES)
        assert process.stdin
        os.set_blocking(process.stdin.fileno(), False)
        _started[python] = EarlyWorker(process, os.write(process.stdin.fileno(), bootstrap.payload()))


def take(python: str) -> EarlyWorker | None:
    return _started.pop(python, None)
