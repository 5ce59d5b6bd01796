"""`rooflens capture`: records how a command calls one function, and writes a benchmark of those calls."""

from __future__ import annotations

import difflib
import os
from pathlib import Path

from rooflens.discovery.functions import PlainFunction, plain_functions
from rooflens.discovery.syntax import parse
from rooflens.errors import CannotRun
from rooflens.model.profile_responses import BenchmarkFile, CaptureResponse
from rooflens.model.response import Response
from rooflens.service.benchmark_files import save
from rooflens.service.hardware.devices import pick
from rooflens.service.jobs.failures import missing_module
from rooflens.service.jobs.runner import OWN_JOB_SECONDS, Runner, answer_of
from rooflens.service.requests import CaptureRequest
from rooflens.service.scope import Scope
from rooflens.service.source_files import read_source
from rooflens.worker import protocol

_USAGE = "as in `rooflens capture model.py::attention -- python train.py`"


async def capture(request: CaptureRequest, scope: Scope) -> Response:
    context, path = scope.context, request.subject.path
    function = _find(path, request.subject.name)
    if not request.command:
        raise CannotRun(f"Give the command that calls it after --, {_USAGE}.")
    near = (request.cwd and request.cwd.resolve()) or context.command_folder
    if len(scope.options(request, near)) > 1:
        raise CannotRun("A capture writes one benchmark. Name one target with --target.")
    tree = context.command_tree(near)
    folder = context.command_folder if context.editor else context.cwd
    tree.cwd = str(request.cwd.resolve()) if request.cwd else tree.cwd

    async def on_target(runner: Runner) -> CaptureResponse:
        options = runner.options
        job = protocol.CaptureJob(
            tree=tree,
            path=str(path),
            function=function.name,
            line=function.first_line,
            takes_class=function.takes_class,
            command=request.command,
            folder=os.path.relpath(folder, tree.root),
            seconds=options.timeout,
            device=options.device,
        )
        answer = await _run(job, runner)
        if answer.benchmark and request.save:
            save(answer.benchmark, folder)
        return answer

    return await scope.on_each_target(request, on_target, near)


async def _run(job: protocol.CaptureJob, runner: Runner) -> CaptureResponse:
    device = pick((await runner.survey()).devices, job.device)[0]
    job.lock, timeout = protocol.lock_name(device.kind, device.uuid), job.seconds + OWN_JOB_SECONDS
    transcript = await runner.run(job, timeout)
    written = transcript.last(protocol.BenchmarkWritten)
    if failed := transcript.last(protocol.Failed):
        raise CannotRun(failed.message)
    ran = answer_of(transcript, protocol.ToolRan, timeout)
    answer = CaptureResponse(calls=0, returncode=ran.returncode, warnings=list(transcript.notes))
    failure = f"The command exited with status {ran.returncode}" if ran.returncode else None
    if written:
        answer.benchmark = BenchmarkFile(written.name, written.source, notes=written.notes)
        answer.calls, answer.points = written.calls, written.points
        answer.warnings += written.notes + ([f"{failure}. These are its calls until then."] if failure else [])
    elif failure:
        cause = missing_module(job.command, ran.log, runner.options.target) or "".join(ran.log.splitlines()[-1:])
        answer.error = f"{failure} before it called {job.function}. {cause}".strip()
    else:
        answer.error = (
            f"The command never called {job.function}. Check that it gets that far within --timeout, "
            f"and imports this {os.path.basename(job.path)} and not an installed copy."
        )
    return answer


def _find(path: Path, name: str | None) -> PlainFunction:
    if not name:
        raise CannotRun(f"Name the function after its file, {_USAGE}.")
    tree = parse(read_source(path))
    if tree is None:
        raise CannotRun(f"{path} is not valid Python. Correct it, and capture again.")
    functions = {each.name: each for each in plain_functions(tree)}
    meant = [name] if name in functions else [each for each in functions if each.endswith(f".{name}")]
    if len(meant) != 1:
        close = meant or difflib.get_close_matches(name, functions, 3, cutoff=0.5) or list(functions)[:6]
        choices = f"Name one of {', '.join(close)}." if close else "It defines none at its top level or in a class."
        raise CannotRun(f"{path.name} has {'several functions' if meant else 'no function'} named {name}. {choices}")
    if obstacle := functions[meant[0]].obstacle:
        raise CannotRun(f"{meant[0]} {obstacle}.")
    return functions[meant[0]]
