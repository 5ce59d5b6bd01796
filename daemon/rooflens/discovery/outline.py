"""Finds a file's kernels from its text, with one finder for each kind. Nothing is imported or run."""

from __future__ import annotations

import ast
import collections
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rooflens.discovery import gpumode, kernelbench, script
from rooflens.discovery.decorator import finder as decorator
from rooflens.discovery.runnable import Outline, Runnable
from rooflens.discovery.syntax import parse
from rooflens.worker.protocol import SUBMISSION_FUNCTION, CaseKind

MAX_SOURCE_CHARACTERS = 5_000_000


class Finder(NamedTuple):
    words: tuple[str, ...]  # a file that has none of these is not parsed for this kind
    # Takes the text, its tree if it parses, and this kind's kernels before the last edit.
    find: Callable[[str, ast.Module | None, Sequence[Runnable]], Outline]
    fits: Callable[[Path], object] = lambda _: True  # whether a file in this place can be of this kind


# A run of a whole file takes the first kind that the file has.
FINDERS: dict[CaseKind, Finder] = {
    "decorator": Finder(("benchmark",), decorator.find),
    "kernelbench": Finder(("ModelNew", "get_inputs"), kernelbench.find),
    "gpumode": Finder((SUBMISSION_FUNCTION,), gpumode.find, gpumode.task_file),
    "script": Finder(("perf_report", "do_bench"), script.find),
}


def possible_kinds(text: str) -> list[CaseKind]:
    """A quick test, which may name a kind that the file turns out not to have."""
    return [kind for kind, finder in FINDERS.items() if any(word in text for word in finder.words)]


def outline(text: str, previous: Sequence[Runnable] = (), path: Path | None = None) -> Outline:
    """`text` has only newlines for line ends. `previous` are the kernels before the last edit."""
    kinds = possible_kinds(text) if len(text) <= MAX_SOURCE_CHARACTERS else []
    kinds = [kind for kind in kinds if path is None or FINDERS[kind].fits(path)]
    tree = parse(text) if kinds else None
    parts = [FINDERS[kind].find(text, tree, [each for each in previous if each.kind == kind]) for kind in kinds]
    kernels = _numbered([kernel for part in parts for kernel in part.kernels])
    return Outline(kernels, [problem for part in parts for problem in part.problems], tree)


def _numbered(kernels: list[Runnable]) -> list[Runnable]:
    seen: collections.Counter[str] = collections.Counter()
    numbered = []
    for kernel in kernels:
        numbered.append(replace(kernel, ordinal=seen[kernel.function]) if seen[kernel.function] else kernel)
        seen[kernel.function] += 1
    return numbered
