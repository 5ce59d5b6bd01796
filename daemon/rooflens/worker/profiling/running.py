"""The jobs that run a profiler: around a program, or on a report. Neither imports torch."""

from __future__ import annotations

import contextlib
import glob
import importlib.machinery
import os
import pickle
import re
import select
import shutil
import subprocess
import sys

import rooflens
from rooflens.worker.common.tools import find_tool
from rooflens.worker.failures import SetupError, printable
from rooflens.worker.lock import DeviceLock
from rooflens.worker.machine import showing_only
from rooflens.worker.machine.processor import command_output
from rooflens.worker.pipes import LineReader
from rooflens.worker.profiling import whole_program
from rooflens.worker.protocol import (
    EXPORTED,
    REPORT,
    REPORT_MARK,
    STRAY_MARK,
    Emit,
    ProfileJob,
    RunToolJob,
    Stage,
    ToolRan,
    ToolStep,
    transfer,
)

REQUEST, EVENTS = "request", "events"
LONGEST_LOG = 4000
POLL_SECONDS = 0.05

_HOME = os.path.dirname(os.path.dirname(rooflens.__file__))
_SUFFIXES = {"nsys": (".nsys-rep", ".qdrep"), "ncu": (".ncu-rep", ".ncu-repz")}
# Output to drop: progress bars, and temporary paths that are deleted when the job ends.
_CHATTER = re.compile(
    r"\s*(\[\d+/\d+\] \[|Generat(ing '|ed:)|Capture range (started|ended)|Collecting data|/\S*/artifacts/report/"
    r"|==PROF== (Connected|Disconnected|Profiling|Report)|Press Ctrl-C|USDT:|STAGE:|$)"
    r"|==WARNING== (Note: Running with unmodified GPU clocks|Unable to access the following \d+ metrics: ctc__)"
    r"|.*UserWarning: Warning: Profiler clears events|  _warn_once\($"
)


def report_folder(scratch: str) -> str:
    return os.path.join(scratch, transfer.ARTIFACTS, REPORT)


def profile(request: ProfileJob, scratch: str, emit: Emit) -> ToolRan:
    folder, env = report_folder(scratch), {**os.environ, **request.tree.startup_env, STRAY_MARK: scratch}
    os.makedirs(folder)
    if not os.path.isdir(request.tree.cwd):
        raise SetupError(f"There is no folder {request.tree.cwd} to run in. Check --cwd.")
    command = _command(request, scratch, env) if request.command else _subject(request, scratch)
    if request.tool != "torch":
        program = _program(request.tool)
        command = [program, *_arguments(program, request, folder), *command]
    if request.lock:
        DeviceLock(emit).take(request.lock, "the device")
    emit(Stage(f"starting {request.tool}" if not request.command else f"recording under {request.tool}"))
    returncode, log = _watch(command, request.tree.cwd, env, os.path.join(scratch, EVENTS), emit)
    reports = [path for path in sorted(glob.glob(f"{glob.escape(folder)}/*")) if _is_binary(request.tool, path)]
    return ToolRan(
        returncode, log, _export(request.tool, request.steps, reports[0], scratch, emit) if reports else None
    )


def run_tool(request: RunToolJob, scratch: str, emit: Emit) -> ToolRan:
    report = os.path.join(scratch, f"report{_SUFFIXES.get(request.tool, ('',))[0]}")
    if request.report:  # the tools take the format from a file's name
        os.symlink(request.report, report)
    return ToolRan(0, "", _export(request.tool, request.steps, report, scratch, emit))


def python_calling(module: str, folder: str) -> list[str]:
    """A command that calls `main(folder)` of one of the worker's modules."""
    path = "import sys; sys.path[:] = [sys.argv[1], *filter(None, sys.path)]"
    return [sys.executable, "-u", "-c", f"{path}; from {module} import main; main(sys.argv[2])", _HOME, folder]


def _program(tool: str) -> str:
    path = find_tool(tool)
    if path is None:
        raise SetupError(f"{tool} is not installed. `rooflens profile check` says how to get it.")
    return path


def _is_binary(tool: str, path: str) -> bool:
    return path.endswith(_SUFFIXES.get(tool, ()))


def _arguments(program: str, request: ProfileJob, folder: str) -> list[str]:
    arguments = [word.replace(REPORT_MARK, folder) for word in request.arguments]
    offered = command_output(program, *arguments[:1], "--help") if request.if_offered else ""
    return [*arguments[:1], *(flag for flag in request.if_offered if flag.partition("=")[0] in offered), *arguments[1:]]


def _subject(request: ProfileJob, scratch: str) -> list[str]:
    with open(os.path.join(scratch, REQUEST), "wb") as file:
        pickle.dump(request, file)
    return python_calling("rooflens.worker.profiling.subject", scratch)


def _command(request: ProfileJob, scratch: str, env: dict[str, str]) -> list[str]:
    name, *arguments = request.command
    relative = os.path.join(request.tree.cwd, name) if os.sep in name else name
    program = sys.executable if name in ("python", "python3") else shutil.which(relative)
    if program is None:
        raise SetupError(f"There is no program {name} that can be run. Check its name, and that it is executable.")
    env.update(showing_only(request.device))
    path = [*request.tree.search_path, *filter(None, [env.get("PYTHONPATH")])]
    if not importlib.machinery.PathFinder.find_spec("rooflens", [entry for entry in sys.path if entry != _HOME]):
        path.append(_HOME)  # a script may import the decorator
    if request.tool == "torch":
        os.mkdir(hooks := os.path.join(scratch, "hooks"))
        with open(os.path.join(hooks, "sitecustomize.py"), "w", encoding="utf-8") as file:
            file.write(whole_program.SITE_CUSTOMIZE.format(home=_HOME))
        path.insert(0, hooks)
        env[whole_program.FOLDER_VARIABLE] = report_folder(scratch)
    env.update({"PYTHONPATH": os.pathsep.join(path)} if path else {})
    return [program, *arguments]


def _watch(command: list[str], cwd: str, env: dict[str, str], events: str, emit: Emit) -> tuple[int, str]:
    """Runs the command, forwarding its output and the kernel's events. Returns its exit status and last output."""
    log, told = "", LineReader(os.open(events, os.O_RDONLY | os.O_CREAT, 0o600))
    try:
        process = subprocess.Popen(command, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    except OSError as error:
        raise SetupError(f"{command[0]} cannot be started: {error.strerror}. Build it for this machine.") from error
    assert process.stdout
    output = LineReader(process.stdout.fileno())
    while True:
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


def _export(tool: str, steps: list[ToolStep], report: str, scratch: str, emit: Emit) -> str | None:
    """Runs the export steps. Returns the tool's output if a required step failed, and otherwise None."""
    program, folder = _program(tool), os.path.join(scratch, transfer.ARTIFACTS, EXPORTED)
    os.makedirs(folder)
    emit(Stage(f"reading with {tool}"))
    for step in steps:
        command = [program, *(word.replace(REPORT_MARK, report) for word in step.arguments)]
        path = os.path.join(folder, step.stdout or "said")
        with open(path, "w+b") as output:
            done = subprocess.run(command, cwd=folder, stdout=output, stderr=subprocess.PIPE)
            output.seek(max(output.tell() - LONGEST_LOG, 0))
            said = (output.read() + done.stderr)[-LONGEST_LOG:].decode(errors="replace").strip()
        if done.returncode or not step.stdout:
            with contextlib.suppress(OSError):
                os.unlink(path)
        if done.returncode and not step.optional:
            return said.replace(report, "the report") or f"It exited with status {done.returncode}."
    return None
