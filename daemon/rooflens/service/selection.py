"""Turns what a request names into the kernels that a job is to load."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from rooflens.discovery.outline import outline
from rooflens.discovery.runnable import Runnable
from rooflens.errors import CannotRun
from rooflens.service.context import Context
from rooflens.service.helper_decorators import has_named_decorator, has_unknown_decorator, may_be_decorated
from rooflens.service.problems import problem_for
from rooflens.service.requests import CaseRequest, Subject
from rooflens.service.scope import Scope
from rooflens.service.source_files import text_of
from rooflens.service.tasks import read_task
from rooflens.worker.common.source_text import NATIVE_SUFFIXES
from rooflens.worker.protocol import SUBMISSION_FUNCTION, TASK_FILE, CaseSelector, SourceTree

HOW_TO_MARK = (
    "Put @rooflens.benchmark(args=...) on a function, or give a perf_report or do_bench script, "
    "a KernelBench file or a GPU MODE submission."
)
_NOT_PYTHON = {
    ".ipynb": "is a notebook. Call rooflens.measure in one of its cells, or move the kernel into a .py file.",
    **dict.fromkeys(
        NATIVE_SUFFIXES,
        "is not Python. To time it, load it from a .py file with torch.utils.cpp_extension.load, and decorate a "
        "function that calls it. `rooflens compile` shows a CUDA file's registers and spills.",
    ),
}


@dataclass
class SourceFile:
    path: Path
    text: str
    kernels: list[Runnable]
    chosen: Runnable | None  # the one that the subject means, where the text alone can tell
    has_helper_decorator: bool


@dataclass
class Selection:
    tree: SourceTree
    selector: CaseSelector
    kernels: list[Runnable]  # those in the text that it may load
    left_out: list[Runnable] = field(default_factory=list)  # of another kind, in a run of the whole file

    @property
    def path(self) -> Path:
        return Path(self.selector.path)

    @property
    def text(self) -> str:
        return self.tree.buffers[self.selector.path]


def open_file(subject: Subject, context: Context) -> SourceFile:
    path, text = subject.path, text_of(subject.path, context.buffers)
    if path.suffix in _NOT_PYTHON:
        raise CannotRun(f"{path.name} {_NOT_PYTHON[path.suffix]}")
    kernels = outline(text, path=path).kernels
    # A helper may apply the decorator out of the finder's sight. Any other script, given by mistake, is not run.
    may_hide_more = any(each.kind == "decorator" for each in kernels) or (
        not (subject.line or subject.kernel)
        and may_be_decorated(path, text, context.project(path.parent), context.buffers)
    )
    if not kernels and not may_hide_more:
        raise _no_kernels(path, text)
    chosen = _chosen(subject, text, kernels, may_hide_more)
    return SourceFile(path, text, kernels, chosen, may_hide_more and has_unknown_decorator(text))


async def select(subject: Subject, request: CaseRequest, scope: Scope) -> list[Selection]:
    """There are several only for a whole script, whose sites each load by themselves."""
    file = open_file(subject, scope.context)
    if file.chosen or subject.name or not file.kernels:
        return [await _selection(file, file.chosen, subject.name, request, scope)]
    solutions = [each for each in file.kernels if each.own_problem and request.problem]
    kind = (solutions or file.kernels)[0].kind
    if not solutions and (has_named_decorator(file.text) or (kind == "script" and file.has_helper_decorator)):
        kind = "decorator"
    own = [None] if kind == "decorator" else [each for each in file.kernels if each.kind == kind]
    selections = [await _selection(file, each, None, request, scope) for each in own]
    selections[0].left_out = [each for each in file.kernels if each.kind != kind]
    selections[0].kernels = [each for each in selections[0].kernels if each.kind == kind]
    return selections


async def _selection(
    file: SourceFile, kernel: Runnable | None, name: str | None, request: CaseRequest, scope: Scope
) -> Selection:
    context, path = scope.context, str(file.path)
    tree = context.tree(file.path.parent)
    tree.buffers[path] = file.text
    selector = kernel.selector(path) if kernel else CaseSelector(path, name=name)
    selector.sweep, selector.ref = request.sweep, request.ref
    if kernel and kernel.own_problem and (problem := await problem_for(file.path, kernel, request, scope)):
        selector.problem, tree.buffers[str(problem)] = str(problem), text_of(problem, context.buffers)
    if selector.kind == "gpumode":
        selector.task = read_task(file.path, context.buffers)
    return Selection(tree, selector, [kernel] if kernel else file.kernels)


async def select_one(subject: Subject, request: CaseRequest, scope: Scope) -> Selection:
    """For a request that names one file."""
    selection, *others = await select(subject, request, scope)
    if others:
        names = ", ".join(each.kernels[0].id for each in (selection, *others))
        raise CannotRun(f"{subject.path.name} has several benchmarks. Name one of {names}, as FILE::NAME.")
    require_options_used(request, [selection])
    return selection


def require_options_used(request: CaseRequest, selections: list[Selection]) -> None:
    if request.ref and not any(each.selector.kind == "script" and "perf_report" in each.text for each in selections):
        raise CannotRun("--ref had no effect: it names a provider of a perf_report. A decorator takes ref= itself.")
    if request.problem and not any(kernel.own_problem for each in selections for kernel in each.kernels):
        raise CannotRun("--problem had no effect: it is for a file that defines ModelNew. Give the solution's file.")


def unused_sweep(request: CaseRequest, params: Collection[str]) -> list[str]:
    """Warnings for a run of one case, which took `params`."""
    return [f"--sweep {key} had no effect. Check its spelling." for key in request.sweep if key not in params]


def no_such_kernel(path: Path, name: str | None, known: list[str]) -> CannotRun:
    if not known:
        return CannotRun(f"{path} has no kernels. {HOW_TO_MARK}")
    return CannotRun(f"{path.name} has no kernel {name!r}. It has: {', '.join(known)}.")


def _no_kernels(path: Path, text: str) -> CannotRun:
    if f"def {SUBMISSION_FUNCTION}" in text:
        return CannotRun(
            f"{path.name} has {SUBMISSION_FUNCTION}, but no {TASK_FILE} is near it. Put it in its task's folder."
        )
    if "do_bench(" in text:
        return CannotRun(f"{path} has no kernels: nothing that it runs calls triton.testing's do_bench. {HOW_TO_MARK}")
    return no_such_kernel(path, None, [])


def _chosen(subject: Subject, text: str, kernels: list[Runnable], may_hide_more: bool) -> Runnable | None:
    if subject.kernel is None and subject.line is not None:
        around = [each for each in kernels if each.first_line <= subject.line <= each.last_line]
        if not around and len(kernels) > 1:
            raise CannotRun("The cursor is not in a kernel. Move it into one, or benchmark the whole file.")
        return (around or kernels)[-1]
    # Only loading tells a decorated function's names, so for those a name chooses nothing here.
    by_name = [each for each in kernels if each.kind != "decorator"]
    if any(each.kind == "decorator" and subject.name in (each.id, *_strings(text, each)) for each in kernels):
        by_name = []
    wanted, among = (subject.name, by_name) if subject.kernel is None else (subject.kernel, kernels)
    by_last_part = (each for each in among if subject.kernel is None and each.id.rpartition(".")[2] == wanted)
    found = next((each for each in among if each.id == wanted), None) or next(by_last_part, None)
    if found is None and wanted is not None and (subject.kernel is not None or not may_hide_more):
        raise no_such_kernel(subject.path, wanted, [each.id for each in kernels])
    return found


def _strings(text: str, kernel: Runnable) -> list[str]:
    """Those in its decorators, among which is any name that it is given."""
    return re.findall(r"""["']([^"']*)["']""", "\n".join(text.split("\n")[kernel.first_line - 1 : kernel.line]))
