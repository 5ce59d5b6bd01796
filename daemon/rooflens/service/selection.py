"""Turns what a request names into the kernels that a job is to load."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from rooflens.discovery.outline import outline, possible_kinds
from rooflens.discovery.runnable import Runnable
from rooflens.errors import CannotRun
from rooflens.service.context import Context
from rooflens.service.problems import problem_for
from rooflens.service.requests import CaseRequest, Subject
from rooflens.service.scope import Scope
from rooflens.service.source_files import text_of
from rooflens.worker.protocol import CaseSelector, SourceTree

_HELPERS_DECORATOR = re.compile(r"^[ \t]*@[\w.]*benchmark", re.MULTILINE)
HOW_TO_MARK = "Put @rooflens.benchmark(args=...) on a function, or give a KernelBench file."


@dataclass
class SourceFile:
    path: Path
    text: str
    kernels: list[Runnable]
    chosen: Runnable | None  # the one that the subject means, where the text alone can tell


@dataclass
class Selection:
    tree: SourceTree
    selector: CaseSelector
    kernels: list[Runnable]  # those in the text that it may load
    left_out: list[Runnable] = field(default_factory=list)  # of another kind, in a run of the whole file

    @property
    def path(self) -> Path:
        return Path(self.selector.path)


def open_file(subject: Subject, context: Context) -> SourceFile:
    path, text = subject.path, text_of(subject.path, context.buffers)
    kernels = outline(text).kernels
    # A helper may apply the decorator out of the finder's sight. Any other script, given by mistake, is not run.
    may_hide_more = "decorator" in possible_kinds(text)
    if not kernels and (subject.line or subject.kernel or not may_hide_more):
        raise no_such_kernel(path, None, [])
    return SourceFile(path, text, kernels, _chosen(subject, kernels, may_hide_more))


async def select(subject: Subject, request: CaseRequest, scope: Scope) -> Selection:
    file = open_file(subject, scope.context)
    tree, path = scope.context.tree(file.path.parent), str(file.path)
    tree.buffers[path] = file.text
    kernel, left_out = file.chosen, []
    if kernel is None and subject.name is None and file.kernels:
        solutions = [each for each in file.kernels if each.own_problem and request.problem]
        first = (solutions or file.kernels)[0]
        kind = "decorator" if not solutions and _HELPERS_DECORATOR.search(file.text) else first.kind
        kernel = None if kind == "decorator" else first
        left_out = [each for each in file.kernels if each.kind != kind]
    selector = kernel.selector(path) if kernel else CaseSelector(path, name=subject.name)
    problem = await problem_for(file.path, kernel, request, scope) if kernel and kernel.own_problem else None
    if problem:
        tree.buffers[str(problem)] = text_of(problem, scope.context.buffers)
    meant = [kernel] if kernel else [each for each in file.kernels if each not in left_out]
    selector = replace(selector, sweep=request.sweep, problem=str(problem) if problem else None)
    return Selection(tree, selector, meant, left_out)


async def select_one(subject: Subject, request: CaseRequest, scope: Scope) -> Selection:
    """For a request that names one file."""
    selection = await select(subject, request, scope)
    require_problem_used(request, [selection])
    return selection


def require_problem_used(request: CaseRequest, selections: list[Selection]) -> None:
    if request.problem and not any(kernel.own_problem for each in selections for kernel in each.kernels):
        raise CannotRun("--problem had no effect: it is for a file that defines ModelNew. Give the solution's file.")


def unused_sweep(request: CaseRequest, params: Collection[str]) -> list[str]:
    """Warnings for a run of one case, which took `params`."""
    return [f"--sweep {key} had no effect. Check its spelling." for key in request.sweep if key not in params]


def no_such_kernel(path: Path, name: str | None, known: list[str]) -> CannotRun:
    if not known:
        return CannotRun(f"{path} has no kernels. {HOW_TO_MARK}")
    return CannotRun(f"{path.name} has no kernel {name!r}. It has: {', '.join(known)}.")


def _chosen(subject: Subject, kernels: list[Runnable], may_hide_more: bool) -> Runnable | None:
    if subject.kernel is None and subject.line is not None:
        around = [each for each in kernels if each.first_line <= subject.line <= each.last_line]
        if not around and len(kernels) > 1:
            raise CannotRun("The cursor is not in a kernel. Move it into one, or benchmark the whole file.")
        return (around or kernels)[-1]
    # Only loading tells a decorated function's names, so for those a name chooses nothing here.
    by_name = [each for each in kernels if each.kind != "decorator"]
    wanted, among = (subject.name, by_name) if subject.kernel is None else (subject.kernel, kernels)
    found = next((each for each in among if each.id == wanted), None)
    if found is None and wanted is not None and (subject.kernel is not None or not may_hide_more):
        raise no_such_kernel(subject.path, wanted, [each.id for each in kernels])
    return found
