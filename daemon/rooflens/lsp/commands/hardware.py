"""`rooflens.hardware` and `rooflens.compile`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rooflens.errors import CannotRun
from rooflens.lsp.client import Editor
from rooflens.lsp.commands.arguments import Arguments, document_of, parse, parse_as
from rooflens.lsp.jobs import JobRunner
from rooflens.lsp.state import SessionState
from rooflens.model.compilation import CompileResponse
from rooflens.model.response import Response
from rooflens.present.hardware_actions import Question, action_for
from rooflens.present.resources import headline
from rooflens.present.terminal.targets import side_by_side
from rooflens.service.bench.selection import Selection
from rooflens.service.compiling import compile_file, present_architecture
from rooflens.service.hardware.roofs import Roofs
from rooflens.service.jobs.fanout import combined
from rooflens.service.jobs.runner import Runner

OFFERED_ARCHITECTURES = ["sm_80", "sm_89", "sm_90", "sm_100", "sm_120"]


class HardwareCommands:
    def __init__(
        self, editor: Editor, state: SessionState, jobs: JobRunner, roofs: Roofs, changed: Callable[[], None]
    ) -> None:
        self._editor = editor
        self._state = state
        self._jobs = jobs
        self._roofs = roofs
        self._changed = changed
        self._last_arch: str | None = None

    async def describe(self, raw: tuple[Any, ...]) -> dict[str, Any]:
        try:
            question, arguments = parse_as(Question, raw), parse(raw)
        except CannotRun as error:
            return self._jobs.refuse(Response(), error)
        kind, work, show = action_for(question, self._roofs)
        answer = combined(await self._jobs.run(kind, arguments, work))
        if arguments.show:
            await self._jobs.show("hardware", side_by_side(answer, show))
        return answer.to_json()

    async def compile(self, raw: tuple[Any, ...]) -> dict[str, Any]:
        try:
            arguments = parse(raw)
            document = document_of(self._state, arguments)
        except CannotRun as error:
            return self._jobs.refuse(CompileResponse(), error)
        selection = Selection(document.path, document.text, *self._editor.folders(document.path), self._state.buffers())

        async def work(answer: CompileResponse, runner: Runner) -> None:
            arch = await self._architecture(arguments, runner)
            await compile_file(answer, selection, arch, arguments.block, [], runner)
            self._last_arch = arch

        answers = await self._jobs.run(CompileResponse, arguments, work)
        if shown := next((answer for answer in answers if not answer.error), None):
            self._state.post_compilation(document.path, shown)
            self._changed()
            self._report(shown)
        return combined(answers).to_json()

    async def _architecture(self, arguments: Arguments, runner: Runner) -> str:
        arch = arguments.arch or runner.options.arch or await present_architecture(runner) or self._last_arch
        arch = arch or await self._editor.choose("Compile for which architecture?", OFFERED_ARCHITECTURES)
        if arch is None:
            raise CannotRun(
                "There is no GPU here to take the architecture from. Name one in the rooflens.arch setting."
            )
        return arch

    def _report(self, answer: CompileResponse) -> None:
        for message in [*answer.notes, *(failure.message for failure in answer.failures)][:3]:
            self._editor.tell(message)
        if answer.kernels and not self._editor.can("text_document.code_lens"):
            self._editor.tell("; ".join(f"{each.name}: {headline([each])}" for each in answer.kernels[:3]))
