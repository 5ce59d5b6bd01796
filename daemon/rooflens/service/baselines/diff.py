"""How a kernel's source differs from its baseline's."""

from __future__ import annotations

import asyncio
import difflib
from functools import partial
from pathlib import Path

from rooflens.analysis.comparison import setup
from rooflens.discovery.input_code import input_code
from rooflens.errors import CannotRun
from rooflens.model.baselines import DiffResponse, FileDiff
from rooflens.service.baselines import history, shared_files
from rooflens.service.requests import DiffRequest
from rooflens.service.scope import Scope
from rooflens.service.selection import open_file
from rooflens.service.source_files import current_text
from rooflens.store import baselines, runs
from rooflens.store.database import Transaction
from rooflens.store.runs import Run
from rooflens.store.snapshots import Snapshot


async def diff(request: DiffRequest, scope: Scope) -> DiffResponse:
    file, response = open_file(request.subject, scope.context), DiffResponse()
    if file.chosen is None:
        raise CannotRun("Say which kernel, with `kernel` or `line`.")
    old, new = await asyncio.to_thread(scope.store.transact, partial(_sources, file.path, file.text, file.chosen.id))
    for name in {**old.texts, **new.texts}:
        then, now = old.texts.get(name, ""), current_text(Path(name), scope.context.buffers) or ""
        if then != now:
            lines = [[f"{line}\n" for line in text.removesuffix("\n").split("\n")] for text in (then, now)]
            labels = (f"{side}/{old.relative(name)}" for side in ("baseline", "current"))
            patch = "".join(difflib.unified_diff(lines[0], lines[1], next(labels), next(labels)))
            response.files.append(FileDiff(Path(name).as_uri(), then, patch))
    return response


def _sources(path: Path, text: str, kernel: str, db: Transaction) -> tuple[Snapshot, Snapshot]:
    """The source of the baseline that a run of `text` would be compared with, and the source of the last run."""
    latest = history.newest(runs.latest(db, str(path), [kernel]))
    latest.sort(key=lambda run: (not run.result.is_slower, -(run.result.run or 0)))
    for run in latest:
        if own := _baseline_of_edited_inputs(run, text, db):
            return own.snapshot, run.snapshot
    for run in latest:
        if run.result.comparison and run.result.run and (old := runs.compared_source(db, run.result.run)):
            return old, run.snapshot
    team = shared_files.read(path)
    for run in latest:
        # A run that failed has no setup, so the next is expected in the last one that was known.
        in_setup = next(filter(None, map(setup, runs.recent(db, run.point, runs.KEPT_RUNS))), None)
        now = history.current_baseline(db, team, run.point, in_setup or "")
        if now.own:
            return now.own.snapshot, run.snapshot
        if now.shared and now.shared.version == run.snapshot.version:
            return run.snapshot, run.snapshot
    raise CannotRun(f"No baseline's source is kept here for {kernel}. Benchmark it first.")


def _baseline_of_edited_inputs(last: Run, text: str, db: Transaction) -> Run | None:
    """Where the inputs have been changed since the last run, back to those of another baseline."""
    inputs = input_code(text, last.point.kernel)

    def has_them(run: Run) -> bool:
        return input_code(run.snapshot.texts[run.point.path], run.point.kernel) == inputs

    if has_them(last):
        return None
    others = (runs.by_number(db, each.run) for each in reversed(baselines.of_point(db, last.point).values()))
    return next((run for run in others if run and has_them(run)), None)
