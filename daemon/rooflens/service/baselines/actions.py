"""What a user can do to baselines: see, accept, pin, clear, share and diff them."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path

from rooflens.analysis.comparison import setup
from rooflens.errors import CannotRun
from rooflens.model.baselines import BaselineAction, BaselineEntry, BaselineResponse, HistoryEntry
from rooflens.model.results import Baseline
from rooflens.service.baselines import history, shared_files
from rooflens.service.baselines.git import Repository
from rooflens.store import baselines, database, runs
from rooflens.store.database import Connection
from rooflens.store.runs import Run
from rooflens.store.snapshots import Snapshot

Chosen = Sequence[tuple[Path, str | None]]  # files or folders, each with a kernel's name or None

HISTORY_SHOWN = 10

_Kernels = set[tuple[str, str]]  # each with a target


def act(
    action: BaselineAction, chosen: Chosen, number: int | None = None, targets: Collection[str] = ()
) -> BaselineResponse:
    """`number` is a run to pin. With no `targets`, all of them are meant."""
    work = partial(_act, action, chosen, number, targets)
    try:
        outcome = database.transact(work, write=action != "show")
    except (CannotRun, database.StoreUnavailable) as error:
        outcome = BaselineResponse(error=str(error))
    outcome.warnings += database.take_notices()
    return outcome


def differences(path: Path, kernel: str, current_text: Callable[[Path], str | None]) -> list[dict[str, str]]:
    """The baseline's files that differ from today's, each with its old text and a unified diff."""
    try:
        old, new = database.transact(partial(_sources, str(path), kernel))
    except database.StoreUnavailable as error:
        raise CannotRun(str(error)) from error
    found = []
    for name in {**old.texts, **new.texts}:
        then, now = old.texts.get(name, ""), current_text(Path(name)) or ""
        if then != now:
            lines = [[f"{line}\n" for line in text.removesuffix("\n").split("\n")] for text in (then, now)]
            labels = (f"{side}/{old.relative(name)}" for side in ("baseline", "current"))
            diff = "".join(difflib.unified_diff(lines[0], lines[1], next(labels), next(labels)))
            found.append({"uri": Path(name).as_uri(), "baseline": then, "diff": diff})
    return found


def _sources(path: str, kernel: str, db: Connection) -> tuple[Snapshot, Snapshot]:
    latest = _newest([run for run in runs.latest(db, path) if run.point.kernel == kernel])
    for run in sorted(latest, key=lambda run: (not run.result.is_slower, -(run.result.run or 0))):
        if run.result.comparison and run.result.run and (old := runs.compared_source(db, run.result.run)):
            return old, run.snapshot
    for point, _, choice in reversed(baselines.of_file(db, path)):
        if point.kernel == kernel and (own := runs.by_number(db, choice.run)):
            return own.snapshot, latest[-1].snapshot if latest else own.snapshot
    raise CannotRun(f"No baseline's source is kept here for {kernel}. Benchmark it first.")


def _act(
    action: BaselineAction, chosen: Chosen, number: int | None, targets: Collection[str], db: Connection
) -> BaselineResponse:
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
                db, team, action, latest if targets or number else _newest(latest), number, outcome.warnings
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


def _files(db: Connection, given: Path) -> list[Path]:
    if not given.is_dir():
        return [given]
    return sorted({*map(Path, runs.paths_under(db, str(given))), *shared_files.sources_under(given)})


def _is_named(kernel: str, name: str | None, shown_as: str | None = None) -> bool:
    return name in (None, kernel, kernel.rpartition(".")[2], shown_as)


def _newest(latest: list[Run]) -> list[Run]:
    """Without the targets whose last run was of other source than the last run of all."""
    versions = {run.point[:3]: run.snapshot.version for run in latest}
    return [run for run in latest if run.snapshot.version == versions[run.point[:3]]]


def _choose(
    db: Connection,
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


def _restate(db: Connection, run: Run, baseline: Baseline | None) -> None:
    """The lens shows the latest run, whose comparison was with a baseline that no longer stands."""
    run.result.comparison, run.result.baseline = None, baseline
    runs.amend(db, run)


def _share(
    db: Connection, path: Path, kernels: _Kernels, team: shared_files.SharedBaselines, said: list[str]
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
    db: Connection,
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
