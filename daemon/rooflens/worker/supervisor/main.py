"""The worker's long-lived process. It runs no user code: it starts a process for each job and relays its events."""

from __future__ import annotations

import codecs
import contextlib
import importlib
import os
import platform
import select
import shutil
import signal
import sys
import tempfile
import time
from typing import cast

from rooflens.worker import build_locks, protocol
from rooflens.worker.common import working_folder
from rooflens.worker.common.collector import import_frozen
from rooflens.worker.failures import SetupError, frames_in_dump
from rooflens.worker.file_cache.receiving import JobFiles, TransferCancelled
from rooflens.worker.protocol import transfer
from rooflens.worker.supervisor.job_process import EXITING, WAITING
from rooflens.worker.supervisor.kept import KeptProcesses
from rooflens.worker.supervisor.link import DaemonLink, Readable
from rooflens.worker.supervisor.processes import JobProcess, ProcessFactory

OUTPUT_LIMIT_BYTES = 64 * 1024
EXIT_POLL_SECONDS = 0.25
STACK_DUMP_SECONDS = 0.2


class Supervisor:
    def __init__(self, home: str) -> None:
        self._home = home
        self._link = DaemonLink()
        self._processes = ProcessFactory(home, private=self._link.descriptors)
        self._kept = KeptProcesses()
        self._files = JobFiles(self._link, home)
        self._output_bytes = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def serve(self) -> None:
        link = self._link
        link.write(b"\n" + protocol.HANDSHAKE + b"\n")
        try:
            while not link.closed:
                if not link.requests:
                    link.wait(seconds=EXIT_POLL_SECONDS if self._kept else None)
                    self._kept.expire()
                    continue
                request = link.requests.pop(0)
                working_folder.reenter()
                if isinstance(request, protocol.LoadTorch):
                    self._load_torch()
                elif not isinstance(request, (protocol.Cancel, transfer.FileChunk)):  # those came after their job ended
                    self._send(self._take_on(request))
                    if not self._kept:  # a spare would import torch while the next point is timed
                        self._processes.prepare()
        finally:
            self._kept.close()
            self._processes.close()

    def _load_torch(self) -> None:
        importlib.invalidate_caches()
        try:
            torch = import_frozen("torch")
        except Exception as error:
            self._send(protocol.Failed(_torch_advice(error), setup=True))
            return
        self._processes.preload()
        self._send(protocol.Ready(sys.executable, platform.python_version(), str(torch.__version__)))

    def _take_on(self, request: transfer.Inbound | protocol.Job) -> protocol.Ended:
        self._files = JobFiles(self._link, self._home)
        try:
            if not isinstance(request, transfer.JobManifest):
                return self._run(cast(protocol.Job, request))
            job = self._files.accept(request)
            self._send(protocol.Stage("starting"))  # the time-out runs from here
            return self._run(cast(protocol.Job, job))
        except SetupError as error:
            self._send(protocol.Failed(str(error), setup=True))
        except TransferCancelled:
            pass
        finally:
            self._files.close()
        return protocol.Ended(1, [])

    def _run(self, job: protocol.Job) -> protocol.Ended:
        try:
            scratch = tempfile.mkdtemp(dir=self._home)
        except OSError as error:
            raise SetupError(
                f"The job has no scratch folder in {os.path.dirname(self._home)} ({error.strerror}). "
                "Free some space there, or set TMPDIR to another folder."
            ) from error
        key = protocol.process_key_of(job)
        kept = self._kept.take(key)
        was_shared = bool(kept or self._kept)
        process = kept or self._processes.take(protocol.startup_env_of(job))
        self._output_bytes = 0
        try:
            process.assign(job, scratch, stopped_siblings=len(self._kept))
            self._relay(process)
        finally:
            is_kept = process.last_line == WAITING
            returncode = 0 if is_kept else process.end()
            if is_kept:
                process.end_descendants()
            build_locks.remove_held(scratch)
        while select.select([process.output], [], [], 0)[0] and self._relay_output(process):
            pass
        if key and is_kept:
            self._kept.keep(key, process)
        else:
            process.close()
        frames = frames_in_dump(scratch, tree.root) if (tree := protocol.tree_of(job)) else []
        self._send_artifacts(os.path.join(scratch, transfer.ARTIFACTS))
        shutil.rmtree(scratch, ignore_errors=True)
        killed_by = next((each.name for each in signal.Signals if each.value == -returncode), None)
        return protocol.Ended(returncode, frames, killed_by, process.last_line is not None, was_shared)

    def _relay(self, process: JobProcess) -> None:
        """Forward the job's events and output until it ends or is no longer wanted."""
        sources: list[Readable] = [process.events, process.output]
        while not self._link.closed:
            if cancel := self._link.cancellation():
                if cancel.want_stack:
                    process.signal(signal.SIGUSR1)
                    time.sleep(STACK_DUMP_SECONDS)
                return
            # Check for the exit first, so that no event written before it is missed. The pipes alone cannot show an
            # exit, since the job's own children may hold them open.
            exited = process.exited()
            ready = self._link.wait(sources, 0 if exited else 0.002 if process.events.closed else EXIT_POLL_SECONDS)
            if process.output in ready and not self._relay_output(process):
                sources.remove(process.output)
            if process.events in ready:
                for line in process.events.read():
                    if line in (EXITING, WAITING):
                        process.last_line = line
                        return
                    self._link.write(self._files.outward(line + b"\n"))
                if process.events.closed:
                    sources.remove(process.events)
            elif exited:
                return

    def _relay_output(self, process: JobProcess) -> bool:
        data = os.read(process.output, 1 << 16)
        room = OUTPUT_LIMIT_BYTES - self._output_bytes
        self._output_bytes += len(data)
        if data and room >= 0:
            cut = f"\n[output past {OUTPUT_LIMIT_BYTES >> 10} KiB is dropped]\n" if len(data) > room else ""
            self._send(protocol.Output(self._decoder.decode(data[:room]) + cut))
        return bool(data)

    def _send_artifacts(self, folder: str) -> None:
        paths = [os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in sorted(names)]
        for path in filter(os.path.isfile, paths):
            with open(path, "rb") as file:
                for chunk in transfer.chunks(os.path.relpath(path, folder), file):
                    self._link.wait(seconds=0)
                    if self._link.closed or self._link.cancellation():
                        return
                    self._link.send(chunk)

    def _send(self, event: protocol.Event) -> None:
        self._link.write(self._files.outward(protocol.encode(event)))


def _torch_advice(error: Exception) -> str:
    """Explains why torch failed to import. The daemon adds how to choose another interpreter."""
    if isinstance(error, ModuleNotFoundError) and error.name == "torch":
        return f"{sys.executable} has no torch. Run `{sys.executable} -m pip install torch`"
    return f"{sys.executable} cannot import torch ({type(error).__name__}: {error}). Reinstall it"


def main(home: str) -> None:
    """Runs the supervisor. `home` is the private folder with the worker's source, and is removed on exit."""
    signal.alarm(0)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(1))
    try:
        with contextlib.suppress(BrokenPipeError):
            Supervisor(home).serve()
    finally:
        shutil.rmtree(home, ignore_errors=True)
    os._exit(0)  # torch's own teardown takes a good part of a second
