"""Finds a script's `perf_report` functions and bare `do_bench` calls."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from dataclasses import replace

from rooflens.discovery.runnable import Outline, Runnable
from rooflens.discovery.syntax import without_strings_and_comments
from rooflens.worker.common.script_sites import REPORT, TIMERS, Script

_USE = re.compile(rf"\b({REPORT}|{'|'.join(TIMERS)})[ \t]*\(")
_DEFINITION = re.compile(r"[ \t]*def[ \t]+(\w+)")


def find(text: str, tree: ast.Module | None, previous: Sequence[Runnable]) -> Outline:
    if tree is None:
        return Outline(_recover(text, previous))
    sites = Script(text, tree).runnable_sites()
    return Outline([Runnable(site.name, *site.lines, kind="script", is_for_gpu=True) for site in sites])


def _recover(text: str, previous: Sequence[Runnable]) -> list[Runnable]:
    """For text that does not parse. Each lens moves to the nearest use of its form; running it reports the error."""
    lines = without_strings_and_comments(text).split("\n")
    uses = {number: found[1] == REPORT for number, line in enumerate(lines, 1) if (found := _USE.search(line))}
    definitions = {number: found[1] for number, line in enumerate(lines, 1) if (found := _DEFINITION.match(line))}

    def at(number: int) -> Runnable:
        is_decorator = lines[number - 1].lstrip().startswith("@")
        line = next((each for each in definitions if each > number), number) if is_decorator else number
        return Runnable(definitions.get(line, TIMERS[0]), number, line, line, kind="script", is_for_gpu=True)

    if not previous:
        return list(map(at, [number for number, is_report in uses.items() if is_report] or list(uses)[:1]))
    kernels = []
    for kernel in previous:
        is_decorated = kernel.line > kernel.first_line
        alike = [number for number, is_report in uses.items() if is_report or not is_decorated]
        if (nearest := min(alike, key=lambda number: abs(number - kernel.first_line), default=None)) is not None:
            del uses[nearest]
            kernels.append(replace(at(nearest), function=kernel.function))
    return kernels
