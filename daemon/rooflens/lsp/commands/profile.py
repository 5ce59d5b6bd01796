"""`rooflens.profile`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from rooflens.errors import CannotRun
from rooflens.lsp.client import Editor
from rooflens.lsp.commands.arguments import Arguments, document_of, kernel_of, parse_as, source_of
from rooflens.lsp.documents import path_of
from rooflens.lsp.jobs import JobRunner
from rooflens.lsp.state import SessionState, ShownProfile
from rooflens.model.profile_responses import CountersResponse, ProfileResponse, ProfilersResponse, RecordingResponse
from rooflens.model.response import Response
from rooflens.present.editor import profile_marks
from rooflens.present.terminal import profile, profilers
from rooflens.present.terminal.targets import side_by_side
from rooflens.profilers import reading
from rooflens.profilers.commands.options import ProfilerOptions
from rooflens.service.jobs.fanout import combined
from rooflens.service.jobs.runner import Runner
from rooflens.service.profile import analyze, tools
from rooflens.service.profile.recording import ProfileRecorder
from rooflens.targets.target import LOCAL
from rooflens.worker.profiling.tools import find
from rooflens.worker.protocol import BenchJob


class ProfileArguments(Arguments):
    action: Literal["run", "analyze", "check", "counters", "clear"] | None = None
    file: str | None = None  # a path or a URI, as are the next two
    compare: str | None = None
    cwd: str | None = None
    command: list[str] = []  # noqa: RUF012  pydantic copies it
    chip: str | None = None
    match: str | None = None


class ProfileCommands:
    def __init__(self, editor: Editor, state: SessionState, jobs: JobRunner, changed: Callable[[], None]) -> None:
        self._editor = editor
        self._state = state
        self._jobs = jobs
        self._changed = changed

    async def act(self, raw: tuple[Any, ...]) -> dict[str, Any]:
        try:
            arguments, request = parse_as(ProfileArguments, raw), parse_as(ProfilerOptions, raw)
            action = arguments.action or ("analyze" if arguments.file else "run")
            if action == "run":
                return await self._run(arguments, request)
            if action == "analyze":
                return await self._analyze(arguments)
        except CannotRun as error:
            return self._jobs.refuse(ProfileResponse(), error)
        if action == "clear":
            self._state.profiles.clear()
            self._changed()
            return Response().to_json()
        if action == "check":
            found = await self._jobs.run(ProfilersResponse, arguments, tools.check)
            return await self._deliver(combined(found), arguments, profilers.profilers)
        work = partial(tools.list_counters, tool=request.tool, chip=arguments.chip, match=arguments.match)
        listed = await self._jobs.run(CountersResponse, arguments, work)
        return await self._deliver(combined(listed), arguments, profilers.counters)

    async def _run(self, arguments: ProfileArguments, request: ProfilerOptions) -> dict[str, Any]:
        root, folder = self._editor.folders(self._jobs.near(arguments))
        origin = None
        if arguments.command:
            source = BenchJob("", str(root), str(folder), {})
        else:
            document = document_of(self._state, arguments)
            kernel = kernel_of(document, arguments) or document.outline.kernels[0]
            source, origin = source_of(self._state, self._editor, arguments), (document.path, kernel.id)
        source = replace(source, cwd=str(self._path(arguments.cwd))) if arguments.cwd else source

        async def work(answer: RecordingResponse, runner: Runner) -> None:
            await ProfileRecorder(answer, runner, request, source, arguments.command).run(folder)

        answers = await self._jobs.run(RecordingResponse, arguments, work)
        if shown := next((each for each in answers if not each.error), None):
            self._post(ShownProfile(shown, Path(shown.report or "").name, origin, {**shown.sources}))
        return await self._deliver(combined(answers), arguments, profilers.recording, shown)

    async def _analyze(self, arguments: ProfileArguments) -> dict[str, Any]:
        path = self._path(arguments.file or arguments.uri or "")
        older = self._path(arguments.compare) if arguments.compare else None
        tool = reading.tool_for(path)
        if not arguments.target and (tool is None or find(tool)):  # or else the chosen target's tool opens it
            arguments.target = [LOCAL]
        answers = await self._jobs.run(ProfileResponse, arguments, partial(analyze.analyze, path=path, older=older))
        if shown := next((each for each in answers if not each.error), None):
            self._post(ShownProfile(shown, path.name))
        return await self._deliver(combined(answers), arguments, profile.analysis, shown)

    def _post(self, profiled: ShownProfile) -> None:
        self._state.post_profile(profiled)
        self._changed()

    async def _deliver(
        self, answer: Response, arguments: Arguments, show: Callable[[Any], str], found: ProfileResponse | None = None
    ) -> dict[str, Any]:
        if arguments.show:
            summary = profile_marks.headline(found) if found else ""
            await self._jobs.show("profile", side_by_side(answer, show), summary)
        return answer.to_json()

    def _path(self, given: str) -> Path:
        path = path_of(given) if given.startswith("file:") else self._editor.first_folder() / Path(given).expanduser()
        if not given or path is None or "\0" in given:
            raise CannotRun('Name the report, as in {"action": "analyze", "file": "/path/to/report.nsys-rep"}.')
        return path
