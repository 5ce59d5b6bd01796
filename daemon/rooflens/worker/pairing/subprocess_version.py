"""A version in a process of its own, for code that changes its whole process."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
from multiprocessing.connection import Connection
from typing import Any

import rooflens
from rooflens.worker import lock_holder
from rooflens.worker.failures import UsageError, describe_failure
from rooflens.worker.lock import DeviceLock
from rooflens.worker.pairing.version import Traits, Version, open_device
from rooflens.worker.protocol import Activity, BenchJob, Emit, Failed, Stage

_PROGRAM = (
    "import sys; sys.path[:] = [sys.argv[1], *filter(None, sys.path)]; "
    "from rooflens.worker.common.collector import import_frozen; "
    "import_frozen('rooflens.worker.pairing.subprocess_version').serve(int(sys.argv[2]))"
)
_EXCLUSIVE_MODE = (
    "Each version needs a process of its own, and the GPU is in exclusive-process compute mode, which admits only one. "
    "Set the default mode with `nvidia-smi -c DEFAULT` as root, or ask your scheduler for a shared GPU."
)


class SubprocessVersion:
    """A proxy for a `Version` in another process. That process is in the job's group, and ends with the job."""

    traits: Traits

    def __init__(self, request: BenchJob, emit: Emit) -> None:
        self._request = request
        self._emit = emit
        ours, theirs = socket.socketpair()
        home = os.path.dirname(os.path.dirname(rooflens.__file__))
        env = {**os.environ, **request.tree.startup_env}
        with theirs:
            command = [sys.executable, "-u", "-c", _PROGRAM, home, str(theirs.fileno())]
            self._process = subprocess.Popen(command, pass_fds=[theirs.fileno()], env=env)
        self._link = Connection(ours.detach())

    def open(self, measured_on: str, lock: bool) -> None:
        self._ask("open", self._request, measured_on, lock)

    def load(self, scratch: str) -> None:
        self.traits = self._ask("load", scratch)

    def prepare(self, restore: bool) -> tuple[str, bool]:
        clock, can_batch = self._ask("prepare", restore)
        return clock, can_batch

    def use_host_clock(self) -> None:
        self._ask("use_host_clock")

    def turn(self, calls: int) -> float:
        return float(self._ask("turn", calls))

    def activity(self) -> Activity | None:
        found: Activity | None = self._ask("activity")
        return found

    def _ask(self, *question: object) -> Any:
        self._process.send_signal(signal.SIGCONT)
        try:
            self._link.send(question)
            while isinstance(answer := self._link.recv(), Stage):
                self._emit(answer)
        except (EOFError, OSError):
            raise UsageError("Its process crashed or exited.") from None
        if isinstance(answer, Failed):
            raise UsageError(answer.message)
        # An idle thread pool spins for a while, which would take cores from the other version's turn.
        self._process.send_signal(signal.SIGSTOP)
        return answer


def serve(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    link = Connection(descriptor)
    _, request, measured_on, lock = link.recv()
    scratch, device = "", None
    try:
        device = open_device(request, measured_on)
        if lock:
            lock_holder.describe_job(request)
            DeviceLock(link.send).move_to(device)
        device.activate()
        link.send(None)
        _, scratch = link.recv()
        version = Version(request, scratch, device)
        link.send(version.traits)
        while True:
            method, *arguments = link.recv()
            link.send(getattr(version, method)(*arguments))
    except BaseException as error:
        failure = describe_failure(error, scratch, request.tree.root)
        if device and device.is_kept_by_another_process(failure.message):
            failure = Failed(_EXCLUSIVE_MODE)
        with contextlib.suppress(OSError):
            link.send(failure)
    os._exit(0)
