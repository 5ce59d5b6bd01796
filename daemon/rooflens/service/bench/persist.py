"""Turns one file's results into runs, has each compared, and stores a kernel's runs together."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterator
from datetime import datetime, timezone
from functools import partial
from pathlib import Path

from rooflens.analysis.comparison import setup
from rooflens.model.results import BenchReport, Result
from rooflens.service.baselines import history
from rooflens.service.baselines.git import Repository
from rooflens.service.baselines.shared_files import SharedBaselines
from rooflens.service.bench.compare import Candidate, Comparer
from rooflens.store import database
from rooflens.store.runs import Point, Run, RunRecord
from rooflens.store.snapshots import Snapshot
from rooflens.targets.transcript import Transcript
from rooflens.worker.protocol import BenchJob, Case, Measured


def as_run(point: Point, result: Result, job: BenchJob, transcript: Transcript) -> Run:
    measured = transcript.last(Measured)
    result.measured_at = datetime.now(timezone.utc).isoformat(timespec="seconds")
    snapshot = Snapshot(job.path, {job.path: job.buffers[job.path], **transcript.sources()}, transcript.stamps())
    return Run(point, RunRecord(result, measured.effects if measured else None, job.startup_env), snapshot)


class RunRecorder:
    def __init__(self, path: Path, team: SharedBaselines, comparer: Comparer, report: BenchReport) -> None:
        self._repository = Repository.holding(path)
        self._team = team
        self._comparer = comparer
        self._report = report
        self._batches: dict[str, list[Run]] = {}
        self._comparable: dict[str, list[Run]] = {}
        self._origins: dict[str, tuple[str | None, bool | None]] = {}

    async def add(self, result: Result, kernel: str, cases: list[Case], job: BenchJob, transcript: Transcript) -> None:
        """`cases` are all of the kernel's."""
        rivals = [case for case in cases if (case.name, case.params) == (result.name, result.params)]
        needs_name = any(case.is_one_of_many for case in rivals)
        run = as_run(Point.of(result, kernel, needs_name), result, job, transcript)
        result.commit, result.modified = await self._origin(run.snapshot)
        self._batches.setdefault(kernel, []).append(run)
        if setup(result) and len(rivals) > 1:
            result.notes.append("Not compared: another point has the same name and values. Give each its own.")
        elif setup(result):
            self._comparable.setdefault(kernel, []).append(run)
            with self._warning_of_store():
                await self._comparer.compare(Candidate(run, len(cases), needs_name))

    async def store(self, kernel: str) -> list[Run]:
        batch, comparable = self._batches.pop(kernel), self._comparable.pop(kernel, [])
        record = partial(history.record, team=self._team, batch=batch, comparable=comparable)
        with self._warning_of_store():
            try:
                await asyncio.to_thread(database.transact, record, write=True)
            except database.StoreUnavailable:
                for run in batch:
                    run.result.run = None
                raise
        return batch

    async def _origin(self, snapshot: Snapshot) -> tuple[str | None, bool | None]:
        if self._repository and snapshot.version not in self._origins:
            self._origins[snapshot.version] = await asyncio.to_thread(self._repository.provenance, snapshot)
        return self._origins.get(snapshot.version, (None, None))

    @contextlib.contextmanager
    def _warning_of_store(self) -> Iterator[None]:
        try:
            yield
        except database.StoreUnavailable as error:
            self._report.warnings.append(f"Results are neither kept nor compared with their history: {error}")
