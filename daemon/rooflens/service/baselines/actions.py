"""What a user can do to baselines: see, accept, pin, clear and share them."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from rooflens.analysis.comparison import setup
from rooflens.errors import CannotRun
from rooflens.model.baselines import BaselineAction, BaselineEntry, BaselineResponse, HistoryEntry
from rooflens.model.results import Baseline
from rooflens.service.baselines import history, shared_files
from rooflens.service.baselines.git import Repository
from rooflens.service.context import Context
from rooflens.service.requests import BaselineRequest, Subject
from rooflens.service.scope import Scope
from rooflens.service.selection import open_file
from rooflens.store import baselines, runs
from rooflens.store.database import Transaction
from rooflens.store.runs import Run

Chosen = Sequence[tuple[Path, str | None]]  # files or folders, each with a kernel's name or None

HISTORY_SHOWN = 10

_Kernels = set[tuple[str, str]]  # each with a target


async def act(request: BaselineRequest, scope: Scope) -> BaselineResponse:
    action = request.action
    if not request.paths and action in ("accept", "pin", "clear"):
        raise CannotRun(f"Say what to {action}: FILE::NAME, a file, or . for every kernel under this folder.")
    if request.run is not None and action not in ("accept", "pin"):
        raise CannotRun("--run goes with `baseline pin` or `baseline accept`.")
    chosen = [(each.path, _name(each, scope.context)) for each in request.paths] or [(scope.context.cwd, None)]
    work = partial(_act, action, chosen, request.run, request.target or ())
    return await asyncio.to_thread(scope.store.transact, work, write=action != "show")


def _name(subject: Subject, context: Context) -> str | None:
    """The name of the selected kernel. On the command line the file need not exist: a history outlives it."""
    if context.editor is None:
        return subject.name
    kernel = open_file(subject, context).chosen
    return kernel.id if kernel else None


def _act(
    action: BaselineAction, chosen: Chosen, number: int | None, targets: Collection[str], db: Transaction
) -> BaselineResponse:
    """Applies a baseline action. `number` is the run to pin. Empty `targets` means all targets."""
    outcome = BaselineResponse()
    for path, name in dict.fromkeys((file, name) for given, name in chosen for file in _files(db, given)):
        every = [run for run in runs.latest(db, str(path)) if not targets or run.point.target in targets]
        latest = [run for run in every if run.point.kernel == name]
        latest = latest or [run for run in every if _is_named(run.point.kernel, name, run.result.name)]
        kernels = {(run.point.kernel, run.point.target) for run in latest}
        team = shared_files.read(path)
        outcome.warnings += team.problems
        if action in ("accept", "pin"):
            outcome.changed += _choose(
                db, team, action, latest if targets or number else history.newest(latest), number, outcome.warnings
            )
        elif action == "clear":
            outcome.changed += sum(baselines.clear(db, str(path), *each) for each in kernels)
            for run in latest:
                _restate(db, run, None)
        elif action == "share":
            outcome.files += _share(db, path, kernels, team, outcome.warnings)
            team = shared_files.read(path)
        theirs = [each for each in team.baselines if _is_named(each.kernel, name) or each.kernel in dict(kernels)]
        outcome.baselines += _standings(db, path, kernels, team, theirs)
    outcome.changed += len(outcome.files)
    if action in ("accept", "pin", "share") and not outcome.changed:
        missing = f"run {number} of" if number is not None else "good run of"
        raise CannotRun(
            " ".join(outcome.warnings) or f"There is no {missing} that kernel to {action}. Benchmark it first."
        )
    return outcome


def _files(db: Transaction, given: Path) -> list[Path]:
    if not given.is_dir():
        return [given]
    return sorted({*map(Path, runs.paths_under(db, str(given))), *shared_files.sources_under(given)})


def _is_named(kernel: str, name: str | None, shown_as: str | None = None) -> bool:
    return name in (None, kernel, kernel.rpartition(".")[2], shown_as)


def _choose(
    db: Transaction,
    team: shared_files.SharedBaselines,
    action: BaselineAction,
    latest: list[Run],
    number: int | None,
    said: list[str],
) -> int:
    candidates = latest
    if number is not None:
        run = runs.by_number(db, number) if 0 < number < 1 << 63 else None
        candidates = (
            [run] if run and run.point.kernel_on_target in {each.point.kernel_on_target for each in latest} else []
        )
    count = 0
    for run in candidates:
        in_setup = setup(run.result)
        if in_setup is None or not run.record.may_be_baseline:
            said.append(f"{run.result.name} cannot be a baseline: that run was wrong, failed or was not timed.")
            continue
        before = baselines.of_point(db, run.point).get(in_setup)
        kind: baselines.Kind = "pinned" if action == "pin" or (before and before.kind == "pinned") else "accepted"
        history.adopt(db, team, run, kind)
        count += 1
        for shown in latest:
            if shown.point == run.point and setup(shown.result) == in_setup:
                is_current = shown.snapshot.version == run.snapshot.version
                _restate(db, shown, run.result.as_baseline(kind, is_current=is_current))
    said[:] = dict.fromkeys(said)
    return count


def _restate(db: Transaction, run: Run, baseline: Baseline | None) -> None:
    """Gives a run the new baseline and drops its outdated comparison, since the lens shows the latest run."""
    run.result.comparison, run.result.baseline = None, baseline
    runs.amend(db, run)


def _share(
    db: Transaction, path: Path, kernels: _Kernels, team: shared_files.SharedBaselines, said: list[str]
) -> list[str]:
    written, repository = [], Repository.holding(path)
    for point, in_setup, choice in baselines.of_file(db, str(path)):
        run = (
            history.current_baseline(db, team, point, in_setup).own if (point.kernel, point.target) in kernels else None
        )
        if run:
            written.append(str(shared_files.write(run)))
            baselines.choose(db, point, in_setup, choice._replace(shared_version=run.snapshot.version))
            digests = ((file, run.snapshot.digests[run.snapshot.relative(file)]) for file in run.snapshot.texts)
            if not (repository and all(repository.find_text(*each) is not None for each in digests)):
                said.append(
                    f"The source of {point.kernel}'s baseline is in no commit of this branch. "
                    "Until it is, teammates can compare only stored times with it."
                )
    said[:] = dict.fromkeys(said)
    return written


def _standings(
    db: Transaction,
    path: Path,
    kernels: _Kernels,
    team: shared_files.SharedBaselines,
    theirs: list[shared_files.SharedBaseline],
) -> list[BaselineEntry]:
    places = [row[:2] for row in baselines.of_file(db, str(path)) if (row[0].kernel, row[0].target) in kernels]
    own = {(point[:3], in_setup) for point, in_setup in places}
    places += [(point, each.setup) for each in theirs if ((point := each.point(str(path)))[:3], each.setup) not in own]
    found = []
    for point, in_setup in dict.fromkeys(places):
        now = history.current_baseline(db, team, point, in_setup)
        baseline = now.own.result.as_baseline(now.choice.kind) if now.own and now.choice else None
        if baseline := baseline or (now.shared.baseline() if now.shared else None):
            past = [
                HistoryEntry(each.run, each.measured_at, each.commit, each.modified, each.status, each.median_us)
                for each in runs.recent(db, point, HISTORY_SHOWN)
            ]
            found.append(
                BaselineEntry(point.path, point.kernel, point.values(), in_setup, baseline, past, point.target)
            )
    return found
