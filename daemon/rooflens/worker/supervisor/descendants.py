"""Ends a job's descendants on Linux, including those that left its process group and session.

They are found by a tag: a random soft limit on resident memory, which Linux does not enforce. Unlike a variable or a
descriptor, a limit survives both fork and exec, whatever environment the child is given.

This file is also run as a script, so it imports only the standard library.
"""

from __future__ import annotations

import contextlib
import os
import random
import resource
import signal
import subprocess
import sys
import time

EXIT_SECONDS = 1.0
_NO_LIMIT = 1 << 62
_AT_END_OF_INPUT = 'read -r _; exec "$@"'


class Descendants:
    """Tags a job's process, which must not have started any other yet."""

    def __init__(self, leader: int) -> None:
        self._leader = leader
        self._tag = _set_tag(leader)
        self._watchdog: subprocess.Popen[bytes] | None = None
        if self._tag:
            # Its input closes if the supervisor is killed, and it then does the supervisor's part.
            self._watchdog = subprocess.Popen(
                [
                    "/bin/sh",
                    "-c",
                    _AT_END_OF_INPUT,
                    "rooflens-watchdog",
                    sys.executable,
                    "-IS",
                    __file__,
                    str(self._tag),
                ],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=os.sep,
                start_new_session=True,
            )

    def end(self) -> None:
        """Kills all but the job's own process."""
        if self._tag:
            _kill_tagged(self._tag, spared=self._leader)

    def close(self) -> None:
        if self._watchdog:
            with self._watchdog:
                self._watchdog.kill()


def _set_tag(pid: int) -> int | None:
    """None where a process cannot be tagged, or has already died."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError, ValueError):
            hard = resource.prlimit(pid, resource.RLIMIT_RSS)[1]
            most = _NO_LIMIT if hard == resource.RLIM_INFINITY else hard  # Slurm sets one
            tag = random.SystemRandom().randrange(most - most // 16, most - 1) | 1  # real limits are even
            resource.prlimit(pid, resource.RLIMIT_RSS, (tag, hard))
            return tag
    return None


def _kill_tagged(tag: int, spared: int | None = None) -> None:
    """Looks again until none is left, since one may fork meanwhile."""
    deadline = time.monotonic() + EXIT_SECONDS
    while True:
        pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
        running = [pid for pid in pids if pid != spared and _runs_with_tag(pid, tag)]
        for pid in running:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        if not running or time.monotonic() > deadline:
            return
        time.sleep(0.002)


def _runs_with_tag(pid: int, tag: int) -> bool:
    with contextlib.suppress(OSError):
        if resource.prlimit(pid, resource.RLIMIT_RSS)[0] == tag:
            with open(f"/proc/{pid}/stat", "rb") as file:
                is_zombie = file.read().rpartition(b")")[2].split()[:1] == [b"Z"]
            return not is_zombie or len(os.listdir(f"/proc/{pid}/task")) > 1  # threads may outlive the main one
    return False


if __name__ == "__main__":
    _kill_tagged(int(sys.argv[1]))
