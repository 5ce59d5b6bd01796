"""Starts a user's command, and relays its output."""

from __future__ import annotations

import importlib.machinery
import os
import pickle
import re
import select
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence

import rooflens
from rooflens.worker.failures import SetupError, printable
from rooflens.worker.machine import showing_only
from rooflens.worker.pipes import LineReader
from rooflens.worker.profiling import startup_hook
from rooflens.worker.protocol import JOB_MARK, CaptureJob, Emit, ProfileJob

EVENTS = "events"
LONGEST_LOG = 4000
POLL_SECONDS = 0.05
HOME = os.path.dirname(os.path.dirname(rooflens.__file__))

# Output to drop: progress bars, and temporary paths that are deleted when the job ends.
_CHATTER = re.compile(
    r"\s*(\[\d+/\d+\] \[|Generat(ing '|ed:)|Capture range (started|ended)|Collecting data|/\S*/artifacts/report/"
    r"|==PROF== (Connected|Disconnected|Profiling|Report)|Press Ctrl-C|USDT:|STAGE:|$)"
    r"|==WARNING== (Note: Running with unmodified GPU clocks|Unable to access the following \d+ metrics: ctc__)"
    r"|.*UserWarning: Warning: Profiler clears events|  _warn_once\($"
)


def environment(job: ProfileJob | CaptureJob, scratch: str) -> dict[str, str]:
    if not os.path.isdir(job.tree.cwd):
        raise SetupError(f"There is no folder {job.tree.cwd} to run in. Check --cwd.")
    return {**os.environ, **job.tree.startup_env, JOB_MARK: scratch}


def prepare(job: ProfileJob | CaptureJob, scratch: str, env: dict[str, str], hook: Sequence[str] = ()) -> list[str]:
    """Returns the command, and completes `env`. `hook` is a module and its arguments, for `startup_hook`."""
    name, *arguments = job.command
    relative = os.path.join(job.tree.cwd, name) if os.sep in name else name
    program = sys.executable if name in ("python", "python3") else shutil.which(relative)
    if program is None:
        raise SetupError(f"There is no program {name} that can be run. Check its name, and that it is executable.")
    env.update(showing_only(job.device))
    path = [*job.tree.search_path, *filter(None, [env.get("PYTHONPATH")])]
    if not importlib.machinery.PathFinder.find_spec("rooflens", [entry for entry in sys.path if entry != HOME]):
        path.append(HOME)  # a script may import the decorator
    if hook:
        path.insert(0, startup_hook.write(scratch, HOME, hook[0], list(hook[1:])))
    env.update({"PYTHONPATH": os.pathsep.join(path)} if path else {})
    return [program, *arguments]


def watch(
    command: list[str], cwd: str, env: dict[str, str], scratch: str, emit: Emit, seconds: float | None = None
) -> tuple[int, str]:
    """Runs the command, forwarding its output and the kernel's events. Returns its exit status and last output.

    It is killed after `seconds`.
    """
    deadline = None if seconds is None else time.monotonic() + seconds
    log, told = "", LineReader(os.open(os.path.join(scratch, EVENTS), os.O_RDONLY | os.O_CREAT, 0o600))
    try:
        process = subprocess.Popen(command, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    except OSError as error:
        raise SetupError(f"{command[0]} cannot be started: {error.strerror}. Build it for this machine.") from error
    assert process.stdout
    output = LineReader(process.stdout.fileno())
    while True:
        if deadline and time.monotonic() > deadline:
            process.kill()
        # A profiler's own daemon may hold the pipe open after it has gone.
        ended = process.poll() is not None
        ready = select.select([] if output.closed else [output], [], [], 0 if ended else POLL_SECONDS)[0]
        lines = output.read() if ready else [output.rest()] if ended else []
        for line in (each.decode(errors="replace").rstrip().rpartition("\r")[2] for each in lines):
            if not _CHATTER.match(line):
                print(line)
                log = f"{log}\n{line}"[-LONGEST_LOG:]
        told.closed = False
        while not told.closed:
            for event in told.read():
                emit(pickle.loads(bytes.fromhex(event.decode())))
        if ended and not ready:
            return process.returncode, printable(log.strip())
