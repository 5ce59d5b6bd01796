"""How a kernel's source differs from its baseline's."""

from __future__ import annotations

import asyncio
import difflib
from functools import partial
from pathlib import Path

from rooflens.errors import CannotRun
from rooflens.model.baselines import DiffResponse, FileDiff
from rooflens.service.baselines.history import newest
from rooflens.service.requests import DiffRequest
from rooflens.service.scope import Scope
from rooflens.service.selection import open_file
from rooflens.service.source_files import current_text
from rooflens.store import baselines, runs
from rooflens.store.database import Transaction
from rooflens.store.snapshots import Snapshot


async def diff(request: DiffRequest, scope: Scope) -> DiffResponse:
    file, response = open_file(request.subject, scope.context), DiffResponse()
    if file.chosen is None:
        raise CannotRun("Say which kernel, with `kernel` or `line`.")
    old, new = await asyncio.to_thread(scope.store.transact, partial(_sources, str(file.path), file.chosen.id))
    for name in {**old.texts, **new.texts}:
        then, now = old.texts.get(name, ""), current_text(Path(name), scope.context.buffers) or ""
        if then != now:
            lines = [[f"{line}\n" for line in text.removesuffix("\n").split("\n")] for text in (then, now)]
            labels = (f"{side}/{old.relative(name)}" for side in ("baseline", "current"))
            patch = "".join(difflib.unified_diff(lines[0], lines[1], next(labels), next(labels)))
            response.files.append(FileDiff(Path(name).as_uri(), then, patch))
    return response


def _sources(path: str, kernel: str, db: Transaction) -> tuple[Snapshot, Snapshot]:
    latest = newest([run for run in runs.latest(db, path) if run.point.kernel == kernel])
    for run in sorted(latest, key=lambda run: (not run.result.is_slower, -(run.result.run or 0))):
        if run.result.comparison and run.result.run and (old := runs.compared_source(db, run.result.run)):
            return old, run.snapshot
    for point, _, choice in reversed(baselines.of_file(db, path)):
        if point.kernel == kernel and (own := runs.by_number(db, choice.run)):
            return own.snapshot, latest[-1].snapshot if latest else own.snapshot
    raise CannotRun(f"No baseline's source is kept here for {kernel}. Benchmark it first.")
