"""Finds the problem that a KernelBench solution is to be checked against."""

from __future__ import annotations

import asyncio
import contextlib
import difflib
import os
from functools import partial
from pathlib import Path

from rooflens.discovery.outline import outline
from rooflens.discovery.runnable import Runnable
from rooflens.errors import CannotRun
from rooflens.service.bench.freshness import latest_runs
from rooflens.service.requests import CaseRequest
from rooflens.service.scope import Scope
from rooflens.service.source_files import current_text, files_with_kernels
from rooflens.store import problems
from rooflens.store.database import WAIT_SECONDS, Store, StoreUnavailable
from rooflens.worker.protocol import NAME_THE_PROBLEM, PROBLEM_CLASS


class MissingProblem(CannotRun):
    pass


async def problem_for(solution: Path, kernel: Runnable, request: CaseRequest, scope: Scope) -> Path | None:
    """The one that is named, else the file's own (None), else the one that was picked. An editor is asked last."""
    context = scope.context
    problem, picked = request.problem, await asyncio.to_thread(picked_problem, scope.store, solution)
    if problem is None and not request.pick_problem:
        if kernel.own_problem == "yes" or (kernel.own_problem == "maybe" and picked is None):
            return None
        problem = picked if picked and picked.is_file() else None
    if problem is None and context.editor:
        problem = await context.observer.choose_problem(solution, await asyncio.to_thread(_likely, solution, scope))
    if problem is None:
        cause = (
            f"its problem, {picked}, is gone" if picked and not picked.is_file() else "no problem to check it against"
        )
        raise MissingProblem(f"{solution.name} has {kernel.function}, but {cause}. {NAME_THE_PROBLEM}")

    problem = Path(os.path.realpath(context.cwd / os.path.expanduser(problem)))
    if not problem.is_file() and str(problem) not in context.buffers:
        raise CannotRun(f"There is no file {problem}. {NAME_THE_PROBLEM}")
    if "get_inputs" not in (current_text(problem, context.buffers) or "get_inputs"):  # reading it says what is wrong
        raise CannotRun(f"{problem.name} does not define get_inputs. {NAME_THE_PROBLEM}")
    if context.editor and problem != picked:
        with contextlib.suppress(StoreUnavailable):  # the run says that nothing can be kept
            pick = partial(problems.pick, solution=solution, problem=problem)
            await asyncio.to_thread(scope.store.transact, pick, write=True)
    return None if problem == solution else problem


def picked_problem(store: Store, solution: Path, wait: float = WAIT_SECONDS) -> Path | None:
    try:
        return store.transact(partial(problems.picked, solution=solution), wait=wait)
    except StoreUnavailable:
        return None


def _likely(solution: Path, scope: Scope) -> list[Path]:
    """The problem of its last run, and then those in the workspace, the most alike in name first."""
    context, used = scope.context, []
    with contextlib.suppress(StoreUnavailable):
        used = [Path(each.results[0].problem) for each in latest_runs(scope.store, solution) if each.results[0].problem]
    folders = (context.editor and context.editor.folders) or [solution.parent]
    files = {*(path for folder in folders for path in files_with_kernels(folder)), *map(Path, context.buffers)}

    def is_problem(path: Path) -> bool:
        return any(
            each.function == PROBLEM_CLASS for each in outline(current_text(path, context.buffers) or "").kernels
        )

    def distance(path: Path) -> tuple[float, Path]:
        return -difflib.SequenceMatcher(None, solution.stem.lower(), path.stem.lower()).ratio(), path

    return list(dict.fromkeys([*filter(Path.is_file, used), *sorted(filter(is_problem, files), key=distance)]))
