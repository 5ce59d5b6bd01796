"""`rooflens trace`."""

from __future__ import annotations

import os
import re
from pathlib import Path

from rooflens.cli.paths import kernel_source
from rooflens.cli.run import Flags, answer_with
from rooflens.config.paths import project_root
from rooflens.errors import CannotRun
from rooflens.model.trace import TraceResponse
from rooflens.present.terminal.trace import traces
from rooflens.service.hardware.roofs import Roofs
from rooflens.service.jobs.runner import Runner
from rooflens.service.trace.run import Tracer, TraceRequest


def run(request: TraceRequest, shapes: list[str], dtypes: list[str], flags: Flags) -> int:
    cwd = Path.cwd()
    is_file = bool(re.search(r"\.py(::|$)", request.expression)) and (
        os.path.exists(request.expression.partition("::")[0]) or not shapes
    )

    async def work(answer: TraceResponse, runner: Runner) -> None:
        request.shapes = _by_name("-s", shapes, "A=4096,4096")
        request.dtypes = _by_name("-d", [each for each in dtypes if "=" in each], "idx=int64")
        request.dtype, *others = dict.fromkeys(each for each in dtypes if "=" not in each) or [None]
        if others:
            raise CannotRun("-d is given twice for all tensors. Name the tensor that differs, as in -d idx=int64.")
        tracer = Tracer(answer, request, runner, Roofs())
        await (
            tracer.kernel(kernel_source(request.expression, cwd))
            if is_file
            else tracer.expression(project_root(cwd / "any.py"))
        )

    near = Path(request.expression.partition("::")[0]).absolute() if is_file else None
    return answer_with(TraceResponse, work, traces, flags, near)


def _by_name(flag: str, options: list[str], example: str) -> dict[str, str]:
    values: dict[str, str] = {}
    for option in options:
        name, equals, value = (part.strip() for part in option.partition("="))
        if not (name and equals) or "=" in value:
            raise CannotRun(f"{flag} {option!r} is not one NAME=VALUE. Give {flag} for each, as in {flag} {example}.")
        if values.setdefault(name, value) != value:
            raise CannotRun(f"{flag} gives {name} twice. Keep one.")
    return values
