"""`rooflens.profile`."""

from __future__ import annotations

from pathlib import Path

from rooflens.errors import CannotRun
from rooflens.lsp.commands.arguments import Arguments
from rooflens.lsp.commands.base import CommandTools
from rooflens.lsp.state import ShownProfile
from rooflens.model.profile_responses import ProfileResponse, RecordingResponse
from rooflens.model.response import Response, TargetResponse
from rooflens.present.editor import profile_marks
from rooflens.present.terminal import profile, profilers
from rooflens.service.requests import (
    AnalyzeRequest,
    CountersRequest,
    ProfilersRequest,
    RecordRequest,
    Request,
    request_for,
)

_ACTIONS: dict[str, type[Request]] = {
    "run": RecordRequest,
    "analyze": AnalyzeRequest,
    "check": ProfilersRequest,
    "counters": CountersRequest,
}


async def act(tools: CommandTools, arguments: Arguments) -> Response:
    action = arguments.get("action") or ("analyze" if arguments.get("file") else "run")
    if action == "clear":
        tools.state.profiles.clear()
        tools.changed()
        return TargetResponse()
    kind = request_for(_ACTIONS, action)
    if kind is RecordRequest:
        return await _record(tools, arguments)
    if kind is AnalyzeRequest:
        return await _analyze(tools, arguments)
    response = await tools.jobs.run(tools.jobs.request(kind, arguments), arguments)
    return await tools.deliver(
        response, arguments, "profile", profilers.profilers if action == "check" else profilers.counters
    )


async def _record(tools: CommandTools, arguments: Arguments) -> Response:
    subject = None if arguments.get("command") else arguments.subject()
    kernels = tools.state.kernels_at(subject) if subject else []
    response, summary = (
        await tools.jobs.run(tools.jobs.request(RecordRequest, arguments, subject=subject), arguments),
        "",
    )
    for shown in response.succeeded(RecordingResponse)[:1]:
        origin = (subject.path, kernels[0].id) if subject and kernels else None
        summary = _post(tools, ShownProfile(shown, Path(shown.report or "").name, origin, {**shown.sources}))
    return await tools.deliver(response, arguments, "profile", profilers.recording, summary)


async def _analyze(tools: CommandTools, arguments: Arguments) -> Response:
    file = arguments.fields(tools.editor.first_folder()).get("file") or arguments.path
    if file is None:
        raise CannotRun('Name the report, as in {"action": "analyze", "file": "/path/to/report.nsys-rep"}.')
    response, summary = await tools.jobs.run(tools.jobs.request(AnalyzeRequest, arguments, file=file), arguments), ""
    for shown in response.succeeded(ProfileResponse)[:1]:
        summary = _post(tools, ShownProfile(shown, Path(file).name))
    return await tools.deliver(response, arguments, "profile", profile.analysis, summary)


def _post(tools: CommandTools, shown: ShownProfile) -> str:
    tools.state.post_profile(shown)
    tools.changed()
    return profile_marks.headline(shown.analysis)
