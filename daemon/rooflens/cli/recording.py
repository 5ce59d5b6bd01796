"""`rooflens profile run`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rooflens.cli.paths import kernel_source
from rooflens.cli.run import Flags, answer_with
from rooflens.config.paths import project_root
from rooflens.errors import CannotRun, explain_invalid
from rooflens.model.profile_responses import RecordingResponse
from rooflens.present.terminal.profilers import recording
from rooflens.profilers.commands.options import ProfilerOptions
from rooflens.service.jobs.runner import Runner
from rooflens.service.profile.recording import ProfileRecorder
from rooflens.service.sweeps import parse_sweeps
from rooflens.worker.protocol import BenchJob


def record(given: dict[str, Any], is_command: bool, flags: Flags) -> int:
    """`given` holds the flags by the names of a `Request`."""
    words: list[str] = given["subject"]
    here = Path.cwd()
    cwd = (given["cwd"] or here).resolve()

    async def work(answer: RecordingResponse, runner: Runner) -> None:
        try:
            request = ProfilerOptions.model_validate({key: value for key, value in given.items() if value is not None})
        except ValidationError as error:
            raise CannotRun(f"Correct --{explain_invalid(error)}.") from error
        if is_command:
            source = BenchJob("", str(project_root(cwd / "any.py", here)), str(cwd), {})
        elif len(words) > 1 or ".py" not in words[0]:
            raise CannotRun("Name one kernel, as FILE.py::NAME, or put -- before a command.")
        else:
            source = replace(kernel_source(words[0], here), cwd=str(cwd), sweep=parse_sweeps(given["sweep"] or []))
        await ProfileRecorder(answer, runner, request, source, words * is_command).run(here)

    near = cwd / "any.py" if is_command else Path(words[0].partition("::")[0]).absolute()
    return answer_with(RecordingResponse, work, recording, flags, near)
