"""The jobs that run a profiler: around a program, or on a report. Neither imports torch."""

from __future__ import annotations

import contextlib
import glob
import os
import pickle
import subprocess
import sys

from rooflens.worker.common.tools import find_tool
from rooflens.worker.failures import SetupError
from rooflens.worker.lock import DeviceLock
from rooflens.worker.machine import heap
from rooflens.worker.machine.processor import command_output
from rooflens.worker.profiling import commands
from rooflens.worker.profiling.commands import HOME, LONGEST_LOG
from rooflens.worker.protocol import (
    EXPORTED,
    REPORT,
    REPORT_MARK,
    Emit,
    ProfileJob,
    RunToolJob,
    Stage,
    ToolRan,
    ToolStep,
    transfer,
)

REQUEST = "request"

_SUFFIXES = {"nsys": (".nsys-rep", ".qdrep"), "ncu": (".ncu-rep", ".ncu-repz")}


def report_folder(scratch: str) -> str:
    return os.path.join(scratch, transfer.ARTIFACTS, REPORT)


def profile(request: ProfileJob, scratch: str, emit: Emit) -> ToolRan:
    folder, env = report_folder(scratch), commands.environment(request, scratch)
    os.makedirs(folder)
    hook = ["rooflens.worker.profiling.whole_program", folder, request.tree.root] if request.tool == "torch" else []
    command = commands.prepare(request, scratch, env, hook) if request.command else _subject(request, scratch)
    heap_variables = heap.profiling_variables(env) if request.tool == "torch" and request.is_on_cpu else {}
    env.update(heap_variables)
    if request.tool != "torch":
        program = _program(request.tool)
        command = [program, *_arguments(program, request, folder), *command]
    if request.lock:
        DeviceLock(emit).take(request.lock, "the device")
    emit(Stage(f"starting {request.tool}" if not request.command else f"recording under {request.tool}"))
    returncode, log = commands.watch(command, request.tree.cwd, env, scratch, emit)
    reports = [path for path in sorted(glob.glob(f"{glob.escape(folder)}/*")) if _is_binary(request.tool, path)]
    if not reports:
        return ToolRan(returncode, log, None, has_tuned_heap=bool(heap_variables))
    largest = max(reports, key=os.path.getsize)  # the one that the daemon names as the report
    return ToolRan(returncode, log, _export(request.tool, request.steps, largest, scratch, emit))


def run_tool(request: RunToolJob, scratch: str, emit: Emit) -> ToolRan:
    report = os.path.join(scratch, f"report{_SUFFIXES.get(request.tool, ('',))[0]}")
    if request.report:  # the tools take the format from a file's name
        os.symlink(request.report, report)
    return ToolRan(0, "", _export(request.tool, request.steps, report, scratch, emit))


def python_calling(module: str, folder: str) -> list[str]:
    """A command that calls `main(folder)` of one of the worker's modules."""
    path = "import sys; sys.path[:] = [sys.argv[1], *filter(None, sys.path)]"
    return [sys.executable, "-u", "-c", f"{path}; from {module} import main; main(sys.argv[2])", HOME, folder]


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
