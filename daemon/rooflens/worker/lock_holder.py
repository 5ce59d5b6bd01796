"""Says who holds a device's lock.

Linux reports the process. A job's command line says nothing of its work, so the holder also leaves a note beside the
lock file. Each user has a note of their own, since they cannot write another's.
"""

from __future__ import annotations

import contextlib
import glob
import os
import pwd
import re
import sys

from rooflens.worker import protocol

LONGEST_WORK = 100
_NO_WAITING = os.O_NOFOLLOW | os.O_NONBLOCK  # anyone may have put a link or a pipe at the note's path

_work: str | None = None  # of this process's job


def describe_job(job: protocol.Command) -> None:
    """Sets what the note says, as in "rooflens bench softmax.py"."""
    global _work
    kind = type(job).__name__.removesuffix("Job").lower()
    if isinstance(job, (protocol.PairJob, protocol.RankJob)):
        kind, job = "bench", job.new if isinstance(job, protocol.PairJob) else job.variants[0]
    selector = getattr(job, "selector", None)
    paths = [selector.path] if selector else getattr(job, "command", [])[:2]
    _work = " ".join(["rooflens", kind, *map(os.path.basename, paths)])


def leave_note(lock: str) -> None:
    work = _work or " ".join(["python", *map(os.path.basename, sys.argv[:1])])
    remove_note(lock)
    with contextlib.suppress(OSError):
        descriptor = os.open(_own_note(lock), os.O_WRONLY | os.O_CREAT | os.O_EXCL)
        with open(descriptor, "w", encoding="utf-8", errors="replace") as file:
            os.fchmod(descriptor, 0o644)
            file.write(f"{os.getpid()} {work[:LONGEST_WORK]}")


def remove_note(lock: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(_own_note(lock))


def describe(lock: str) -> str:
    """As in "pid 4242 of ada, rooflens bench softmax.py"."""
    notes = _notes(lock)
    for pid in _lockers(lock) if sys.platform == "linux" else filter(_exists, notes):
        with contextlib.suppress(OSError):
            user, runs = notes.get(pid) or (os.stat(f"/proc/{pid}").st_uid, _command_line(pid))
            return f"pid {pid} of {_user_name(user)}, {''.join(filter(str.isprintable, runs))}"
    return f"a process that cannot be seen from here holds {lock}"


def _own_note(lock: str) -> str:
    return f"{lock}.{os.getuid()}"


def _notes(lock: str) -> dict[int, tuple[int, str]]:
    """The user and the work, by process. A process that was killed has left its note behind."""
    found = {}
    for path in glob.glob(f"{glob.escape(lock)}.[0-9]*"):
        with contextlib.suppress(OSError, ValueError), open(os.open(path, os.O_RDONLY | _NO_WAITING), "rb", 0) as file:
            pid, _, runs = os.read(file.fileno(), 4 * LONGEST_WORK).decode(errors="replace").partition(" ")
            found[int(pid)] = os.fstat(file.fileno()).st_uid, runs
    return found


def _lockers(lock: str) -> list[int]:
    """The process that took the lock or, if that has ended, those that inherited it."""
    try:
        held = re.compile(rf"\d: FLOCK +\w+ +\w+ +(\d+) \w+:\w+:{os.stat(lock).st_ino} ")
    except OSError:
        return []
    takers = [int(pid) for pid in held.findall(_read("/proc/locks")) if _exists(int(pid))]
    return takers or [
        int(path.split("/")[2]) for path in glob.glob("/proc/[0-9]*/fdinfo/*") if held.search(_read(path))
    ]


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (OSError, OverflowError) as error:
        return isinstance(error, PermissionError)
    return pid > 0


def _command_line(pid: int) -> str:
    program, *arguments = _read(f"/proc/{pid}/cmdline").split("\0")
    return " ".join(" ".join([os.path.basename(program), *arguments]).split())[:LONGEST_WORK] or "exiting"


def _user_name(user: int) -> str:
    try:
        return pwd.getpwuid(user).pw_name
    except KeyError:
        return f"user {user}"


def _read(path: str) -> str:
    with contextlib.suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
        return file.read()
    return ""
