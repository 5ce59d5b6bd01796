"""Targets, their checks, and several targets' answers as plain text."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from typing import Any

from rooflens.model.compilation import CompileResponse
from rooflens.model.response import MultiTargetResponse, Response
from rooflens.model.targets import CheckResponse, TargetsResponse
from rooflens.present import text

_MARKS = {True: "ok", False: "FAILED", None: "not tried"}


def listing(answer: TargetsResponse) -> str:
    if name := answer.added or answer.edited:
        done = f"Added {name} to" if answer.added else f"Changed {name} in"
        return text.paragraphs(
            [text.one_line(f"{done} {answer.file}. Try it: rooflens targets check {shlex.quote(name)}")]
        )
    if answer.removed:
        return text.paragraphs([text.one_line(f"Removed {answer.removed} from {answer.file}. Its results are kept.")])
    rows = [["name", "host", "launcher", "python", "setup"]]
    for each in answer.targets:
        host = (each.host or "this machine") + (f":{each.port}" if each.port else "")
        cells = [host, shlex.join(each.launcher), each.python or "", each.setup or ""]
        rows.append([each.name, *(["(see below)", "", "", ""] if each.error else cells)])
    remarks = [each.error for each in answer.targets if each.error]
    remarks.append(f"Targets are defined in {answer.file}.")
    if answer.ssh_hosts:
        remarks.append(f"Your ssh config also has {', '.join(answer.ssh_hosts[:12])}: rooflens targets add NAME")
    return text.paragraphs([text.columns(rows, left=5), text.lines(remarks)])


def check(answer: CheckResponse) -> str:
    # What failed is said once, as the error.
    rows = [[step.name, _MARKS[step.ok], (step.ok and step.detail) or ""] for step in answer.steps]
    return text.paragraphs([text.columns([["step", "result", "found"], *rows], left=3)])


def side_by_side(answer: Response, show: Callable[[Any], str]) -> str:
    """Each target's response under a heading. Failures are left out, but a check or a compile shows how far it got."""
    if isinstance(answer, MultiTargetResponse):
        pages = [(each.target, side_by_side(each, show)) for each in answer.targets]
        return "\n".join(f"== {text.one_line(name or '')} ==\n\n{page}" for name, page in pages if page)
    has_part = (isinstance(answer, CheckResponse) and answer.steps) or (
        isinstance(answer, CompileResponse) and answer.kernels
    )
    return show(answer) if not answer.error or has_part else ""
