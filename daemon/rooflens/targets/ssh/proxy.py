"""Runs a ProxyCommand as ssh does: in the user's shell, with its standard error kept out of the connection."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import tempfile

COMPLAINT_BYTES = 500
POLL_SECONDS = 0.01


class ProxyCommand:
    def __init__(self, command: str, passes_descriptor: bool) -> None:
        """With `passes_descriptor`, as for ProxyUseFdpass, the command hands over a connected socket and exits."""
        self.command = command
        self._passes_descriptor = passes_descriptor
        with contextlib.ExitStack() as stack:
            self._errors = stack.enter_context(tempfile.TemporaryFile())
            self._socket, theirs = socket.socketpair()
            stack.enter_context(self._socket)
            with theirs:
                self._process = subprocess.Popen(
                    [os.environ.get("SHELL") or "/bin/sh", "-c", f"exec {command}"],
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=self._errors,
                    start_new_session=True,
                )
            self._open = stack.pop_all()

    async def connect(self) -> socket.socket:
        """A socket that leads to the host, which the caller has to close."""
        if not self._passes_descriptor:
            return self._socket.dup()
        self._socket.setblocking(False)
        while True:
            try:
                _, descriptors, _, _ = socket.recv_fds(self._socket, 1, 1)
            except BlockingIOError:
                await asyncio.sleep(POLL_SECONDS)
                continue
            if not descriptors:
                raise OSError("the command passed no connection")
            return socket.socket(fileno=descriptors[0])

    def complaints(self) -> str:
        """The end of its standard error, as one line."""
        start = max(os.fstat(self._errors.fileno()).st_size - COMPLAINT_BYTES, 0)
        return " ".join(os.pread(self._errors.fileno(), COMPLAINT_BYTES, start).decode(errors="replace").split())

    def close(self) -> None:
        self._open.close()
        if self._process.returncode is None:
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
                self._process.wait()
