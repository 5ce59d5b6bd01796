"""A clean process for each job, with torch already imported: forked where that is safe, else a spare."""

from __future__ import annotations

import contextlib
import glob
import os
import signal
import subprocess
import sys
import traceback

from rooflens.worker import protocol
from rooflens.worker.common.collector import import_frozen
from rooflens.worker.environment import torch_files
from rooflens.worker.pipes import LineReader, write_all
from rooflens.worker.supervisor import job_process
from rooflens.worker.supervisor.descendants import Descendants

_SPARE_PROGRAM = (
    "import sys; sys.path[:] = [sys.argv[1], *filter(None, sys.path)]; "
    "from rooflens.worker.common.collector import import_frozen; import_frozen('rooflens.worker.jobs.preload'); "
    "from rooflens.worker.supervisor.job_process import main; main(*map(int, sys.argv[2:]))"
)
_GPU_DEVICE_FILES = ("/dev/nvidia", "/dev/kfd", "/dev/dxg", "/dev/dri", "/dev/nvgpu", "/dev/nvhost")


class JobProcess:
    """The leader of a process group of its own, waiting for a job."""

    def __init__(self, home: str, private: list[int], *, fork: bool, env: dict[str, str]) -> None:
        their_requests, self._requests = os.pipe()
        events, their_events = os.pipe()
        their_lifeline, lifeline = os.pipe()
        self.output, their_output = os.pipe()
        self.events = LineReader(events)
        self._ours = (self._requests, events, lifeline, self.output)
        theirs = (their_requests, their_events, their_lifeline)
        self.last_line: bytes | None = None  # of its latest job, unless that crashed or was stopped
        self._returncode: int | None = None
        self._popen: subprocess.Popen[bytes] | None = None
        self._descendants: Descendants | None = None  # from its first job
        if fork:
            self._pid = os.fork()
            if self._pid == 0:
                _become_job(theirs, their_output, [*private, *self._ours])
        else:
            self._popen = subprocess.Popen(
                [sys.executable, "-c", _SPARE_PROGRAM, home, *map(str, theirs)],
                stdout=their_output,
                stderr=their_output,
                pass_fds=theirs,
                start_new_session=True,
                env={**os.environ, **env},
            )
            self._pid = self._popen.pid
        for descriptor in (*theirs, their_output):
            os.close(descriptor)

    def assign(self, request: protocol.Job, scratch: str, stopped_siblings: int) -> None:
        self.last_line = None
        self._descendants = self._descendants or Descendants(self._pid)
        with contextlib.suppress(BrokenPipeError):  # a process that has died shows as the job's end
            write_all(self._requests, b"%d %b\n%b" % (stopped_siblings, os.fsencode(scratch), protocol.encode(request)))

    def exited(self) -> bool:
        self._reap(os.WNOHANG)
        return self._returncode is not None

    def signal(self, number: int) -> None:
        if not self.exited():
            os.kill(self._pid, number)

    def end(self) -> int:
        """End the whole group and all that detached from it, and return the leader's exit status."""
        self.signal(signal.SIGKILL)  # it may not have made its group yet
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._pid, signal.SIGKILL)
        self._reap(0)
        self.end_descendants()
        assert self._returncode is not None
        return self._returncode

    def end_descendants(self) -> None:
        if self._descendants:
            self._descendants.end()

    def close(self) -> None:
        if self._descendants:
            self._descendants.close()
        for descriptor in self._ours:
            os.close(descriptor)

    def _reap(self, flags: int) -> None:
        if self._returncode is None:
            pid, status = os.waitpid(self._pid, flags)
            if pid:
                self._returncode = os.waitstatus_to_exitcode(status)
                if self._popen:
                    self._popen.returncode = self._returncode


def _become_job(pipes: tuple[int, int, int], output: int, inherited: list[int]) -> None:
    try:
        os.setsid()
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        os.dup2(output, 1)
        os.dup2(output, 2)
        for descriptor in (*inherited, output):
            os.close(descriptor)
        job_process.main(*pipes)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)  # never back into the supervisor's frames


class ProcessFactory:
    def __init__(self, home: str, private: list[int]) -> None:
        self._home = home
        self._private = private
        self._spare: JobProcess | None = None
        self._packages: list[object] | None = None  # as they were when torch was imported
        self._fork = True

    def preload(self) -> None:
        import_frozen("rooflens.worker.jobs.preload")  # once here, not in every fork
        self._packages = _package_stamps()
        self._fork = sys.platform == "linux" and "ROOFLENS_NO_FORK" not in os.environ and not _touched_gpu()
        self.prepare()

    def prepare(self) -> None:
        """Prepares for the next job. Call it only between jobs, so that importing torch disturbs no measurement."""
        if not self._fork and self._spare is None:
            self._spare = JobProcess(self._home, [], fork=False, env={})

    def take(self, env: dict[str, str]) -> JobProcess:
        if self._packages is not None and self._packages != _package_stamps():
            # Something was installed, perhaps another torch: what is imported here is out of date.
            self._packages = _package_stamps()
            self._fork = False
            self.close()
        if env or (self._spare and self._spare.exited()):
            self.close()
        spare, self._spare = self._spare, None
        return spare or JobProcess(self._home, self._private, fork=self._fork and not env, env=env)

    def close(self) -> None:
        if self._spare:
            self._spare.end()
            self._spare.close()
            self._spare = None


def _touched_gpu() -> bool:
    """Whether this process has opened a GPU driver, which would be unusable after a fork."""
    return any(os.path.realpath(link).startswith(_GPU_DEVICE_FILES) for link in glob.glob("/proc/self/fd/*"))


def _package_stamps() -> list[object]:
    folders = [entry for entry in sys.path if entry.endswith("-packages") and os.path.isdir(entry)]
    return [*(os.stat(folder).st_mtime_ns for folder in folders), torch_files()]
