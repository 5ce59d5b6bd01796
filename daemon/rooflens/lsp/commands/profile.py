"""`rooflens.profile` and `rooflens.capture`."""

from __future__ import annotations

import asyncio
import shlex
from pathlib import Path

from rooflens.errors import CannotRun
from rooflens.lsp.commands.arguments import Arguments
from rooflens.lsp.commands.base import CommandTools
from rooflens.lsp.state import ShownProfile
from rooflens.model.profile_responses import BenchmarkResponse, ProfileResponse, RecordingResponse
from rooflens.model.report import PageResponse
from rooflens.model.response import Response, TargetResponse
from rooflens.present.editor import profile_marks
from rooflens.present.page.views import render_profile
from rooflens.present.terminal import profile, profilers
from rooflens.service.profile.extraction import job_for
from rooflens.service.report.contents import ProfileEntry
from rooflens.service.requests import (
    AnalyzeRequest,
    CaptureRequest,
    CountersRequest,
    ExtractRequest,
    ProfilersRequest,
    RecordRequest,
    Request,
    request_for,
)

_ACTIONS: dict[str, type[Request]] = {
    "run": RecordRequest,
    "analyze": AnalyzeRequest,
    "show": AnalyzeRequest,
    "extract": ExtractRequest,
    "check": ProfilersRequest,
    "counters": CountersRequest,
}


async def act(tools: CommandTools, arguments: Arguments) -> Response:
    action = arguments.get("action") or ("analyze" if arguments.get("file") else "run")
    if action == "clear":
        tools.state.profiles.clear()
        tools.state.reports.clear()
        tools.changed()
        return TargetResponse()
    kind = request_for(_ACTIONS, action)
    if own := {"run": _record, "analyze": _analyze, "show": _show, "extract": _extract}.get(action):
        return await own(tools, arguments)
    response = await tools.jobs.run(tools.jobs.request(kind, arguments), arguments)
    return await tools.deliver(
        response, arguments, "profile", profilers.profilers if action == "check" else profilers.counters
    )


async def capture(tools: CommandTools, arguments: Arguments) -> Response:
    subject = arguments.subject().model_copy(update={"name": arguments.get("function")})
    command = arguments.get("command") or tools.state.command or ["python", str(subject.path)]
    request = tools.jobs.request(CaptureRequest, arguments, subject=subject, command=command, save=True)
    return await _open_benchmark(tools, arguments, await tools.jobs.run(request, arguments))


async def _record(tools: CommandTools, arguments: Arguments) -> Response:
    subject = None if arguments.get("command") else arguments.subject()
    kernels = tools.state.kernels_at(subject) if subject else []
    response = await tools.jobs.run(tools.jobs.request(RecordRequest, arguments, subject=subject), arguments)
    origin = (subject.path, kernels[0].id) if subject and kernels else None
    recorded = response.succeeded(RecordingResponse)
    if recorded and not subject:
        tools.state.command = shlex.split(recorded[0].subject or "")
    # The view does not say that the command failed, and the text does.
    response.warnings += [each.message for each in recorded if each.message and not arguments.show]
    shown = [ShownProfile(each, Path(each.report or ""), origin, {**each.sources}) for each in recorded]
    return await tools.deliver(response, arguments, _name(shown), profilers.recording, _post(tools, shown))


async def _analyze(tools: CommandTools, arguments: Arguments) -> Response:
    response, shown = await _read(tools, arguments)
    return await tools.deliver(response, arguments, _name(shown), profile.analysis, _post(tools, shown))


async def _show(tools: CommandTools, arguments: Arguments) -> Response:
    """The view of a report that has been read."""
    shown = await _held(tools, arguments)
    entry = ProfileEntry(shown.report, shown.analysis, tools.state.differs(shown.sources))
    if arguments.show:
        await tools.messages.show(_name([shown]), profile.analysis(shown.analysis))
    return PageResponse(html=await asyncio.to_thread(render_profile, entry))


async def _extract(tools: CommandTools, arguments: Arguments) -> Response:
    """From the analysis that is on screen: reading the report again could rank its ops differently."""
    shown, number = await _held(tools, arguments), arguments.get("extract")
    if type(number) is not int:
        raise CannotRun('Give the op\'s number, as in {"action": "extract", "file": "trace.json", "extract": 1}.')
    folder = tools.editor.context(shown.path, {}).working_folder(shown.path.parent)
    if not any(map(shown.path.is_relative_to, tools.editor.workspace_folders())):
        folder = tools.editor.first_folder()
    job = job_for(shown.analysis, number, shown.report)
    request = tools.jobs.request(ExtractRequest, arguments, job=job, folder=folder, target=shown.analysis.target)
    return await _open_benchmark(tools, arguments, await tools.jobs.run(request, arguments))


async def _open_benchmark(tools: CommandTools, arguments: Arguments, response: Response) -> Response:
    tools.messages.report(response)
    for each in response.succeeded(BenchmarkResponse) if arguments.show else ():
        if each.benchmark and each.benchmark.file:
            await tools.editor.show_file(Path(each.benchmark.file))
    return response


async def _held(tools: CommandTools, arguments: Arguments) -> ShownProfile:
    if shown := tools.state.reports.get(_file(tools, arguments).resolve()):
        return shown
    response, read = await _read(tools, arguments, extract=None)
    if not read:
        raise CannotRun(response.error or "The report could not be read.")
    _post(tools, read)
    return read[0]


async def _read(tools: CommandTools, arguments: Arguments, **fields: object) -> tuple[Response, list[ShownProfile]]:
    file = _file(tools, arguments)
    response = await tools.jobs.run(tools.jobs.request(AnalyzeRequest, arguments, file=file, **fields), arguments)
    return response, [ShownProfile(each, file) for each in response.succeeded(ProfileResponse)[:1]]


def _file(tools: CommandTools, arguments: Arguments) -> Path:
    file = arguments.fields(tools.editor.first_folder()).get("file") or arguments.path
    if not isinstance(file, Path):
        raise CannotRun('Name the report, as in {"action": "analyze", "file": "/path/to/report.nsys-rep"}.')
    return file


def _post(tools: CommandTools, shown: list[ShownProfile]) -> str:
    """The first one goes on the lenses."""
    for each in reversed(shown):
        tools.state.post_profile(each)
    tools.changed()
    return profile_marks.headline(shown[0].analysis) if shown else ""


def _name(shown: list[ShownProfile]) -> str:
    return f"profile-{shown[0].report.partition('.')[0][:60]}" if shown else "profile"
