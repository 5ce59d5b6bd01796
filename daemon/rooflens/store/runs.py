"""The history: every run of every kernel, with the rule that prunes it."""

from __future__ import annotations

import json
import zlib
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime, timedelta
from functools import cache
from typing import NamedTuple

from pydantic import TypeAdapter

from rooflens.analysis.comparison import setup
from rooflens.model.results import Result
from rooflens.store import snapshots
from rooflens.store.database import Transaction
from rooflens.store.snapshots import Snapshot
from rooflens.worker.protocol import Scalar

KEPT_RUNS = 200  # of each point
KEPT_DAYS = 365

_NAME = "(name)"  # cannot clash with a sweep keyword
IS_POINT = "path = ? AND kernel = ? AND point = ? AND target = ?"
_DISPOSABLE = "NOT is_latest AND id NOT IN (SELECT run FROM baselines)"


class Point(NamedTuple):
    path: str
    kernel: str  # the qualified name
    params: str  # as JSON
    target: str = "local"

    @classmethod
    def of(cls, result: Result, kernel: str, needs_name: bool) -> Point:
        """The point of a result. Set `needs_name` if one function defines several benchmarks, as in a loop."""
        values = {**result.params, **({_NAME: result.name} if needs_name else {})}
        return cls(result.path, kernel, json.dumps(values, sort_keys=True), result.target)

    @property
    def kernel_on_target(self) -> tuple[str, str, str]:
        return self.path, self.kernel, self.target

    def values(self) -> dict[str, Scalar]:
        return dict(json.loads(self.params))


@dataclass
class RunRecord:
    result: Result
    effects: str | None = None
    startup_env: dict[str, str] = field(default_factory=dict)
    may_be_baseline: bool = False  # it was timed, and its version was wrong at no point of the sweep
    # What was asked for, which an editor's next click repeats, and what to ask for if it was too large.
    sweep: dict[str, list[Scalar]] = field(default_factory=dict)
    ref: str | None = None
    smaller_sizes: dict[str, int] = field(default_factory=dict)
    data_stamps: dict[str, str] = field(default_factory=dict)  # of files that it read beyond its snapshot, by path


@dataclass
class Run:
    point: Point
    record: RunRecord
    snapshot: Snapshot
    compared: Snapshot | None = None  # the baseline's source; not loaded with a run
    shows_own_baseline: bool = True  # false where another was asked for, or other code ran; not stored

    @property
    def result(self) -> Result:
        return self.record.result


def add(database: Transaction, runs: Sequence[Run]) -> None:
    """Stores one kernel's runs on one target as its latest there, and gives each result its run number."""
    earlier = "is_latest = 1 AND path = ? AND kernel = ? AND target = ?"
    database.execute(f"UPDATE runs SET is_latest = 0 WHERE {earlier}", runs[0].point.kernel_on_target)
    for run in runs:
        result, versions = run.result, (run.snapshot.version, run.compared and run.compared.version)
        for snapshot in filter(None, (run.snapshot, run.compared)):
            snapshots.save(database, snapshot)
        row = (*run.point[:3], setup(result), *versions, result.measured_at, result.median_us, run.point.target)
        result.run = database.execute("INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, 1, ?, ?, '', ?)", row).lastrowid
        amend(database, run)


def amend(database: Transaction, run: Run) -> None:
    record = zlib.compress(json.dumps(asdict(run.record)).encode(), 1)
    database.execute("UPDATE runs SET record = ? WHERE id = ?", (record, run.result.run))


def latest(database: Transaction, path: str, kernels: Collection[str] | None = None) -> list[Run]:
    """Oldest first. Naming the file's `kernels` leaves the runs of deleted and renamed ones unread."""
    if kernels is None:
        return _load(database, "is_latest = 1 AND path = ?", [(path,)])
    return _load(database, "is_latest = 1 AND path = ? AND kernel = ?", [(path, kernel) for kernel in set(kernels)])


def by_number(database: Transaction, number: int) -> Run | None:
    return next(iter(_load(database, "id = ?", [(number,)])), None)


def compared_source(database: Transaction, number: int) -> Snapshot | None:
    row = database.execute("SELECT path, compared_version FROM runs WHERE id = ?", (number,)).fetchone()
    return snapshots.load(database, *row) if row and row[1] else None


def recent(database: Transaction, point: Point, most: int) -> list[Result]:
    query = f"SELECT id, path, record FROM runs WHERE {IS_POINT} ORDER BY id DESC LIMIT ?"
    records = [_read_record(database, *row) for row in database.execute(query, (*point, most)).fetchall()]
    return [record.result for record in records if record]


def of_version(database: Transaction, point: Point, version: str, most: int) -> list[Result]:
    """The latest first."""
    query = f"SELECT id, path, record FROM runs WHERE {IS_POINT} AND version = ? ORDER BY id DESC LIMIT ?"
    records = [_read_record(database, *row) for row in database.execute(query, (*point, version, most)).fetchall()]
    return [record.result for record in records if record]


def medians(database: Transaction, point: Point, in_setup: str, most: int) -> list[float]:
    """The point's most recent medians in this setup, oldest first."""
    query = f"SELECT median_us FROM runs WHERE {IS_POINT} AND setup = ? ORDER BY id DESC LIMIT ?"
    rows = database.execute(query, (*point, in_setup, most))
    return [median for (median,) in rows if isinstance(median, float)][::-1]


def paths_under(database: Transaction, folder: str) -> list[str]:
    query = "SELECT DISTINCT path FROM runs WHERE is_latest = 1 AND path > ? AND path < ? ORDER BY path"
    stem = folder.rstrip("/")
    return [path for (path,) in database.execute(query, (f"{stem}/", f"{stem}0"))]  # "0" follows "/"


def prune(database: Transaction, points: Sequence[Point], now: datetime) -> None:
    """Follows the storing of a run for each of `points`."""
    select = f"SELECT id, version, compared_version FROM runs WHERE {_DISPOSABLE} AND"
    surplus = []
    # Old baselines and latest runs are kept for ever, and looking for expired runs passes over them all.
    if _starts_the_day(database, len(points), now):
        oldest = (now - timedelta(days=KEPT_DAYS)).isoformat(timespec="seconds")
        surplus += database.execute(f"{select} measured_at < ?", (oldest,)).fetchall()
    for point in points:
        last = f"SELECT id FROM runs WHERE {IS_POINT} ORDER BY id DESC LIMIT 1 OFFSET {KEPT_RUNS}"
        surplus += database.execute(f"{select} {IS_POINT} AND id <= ({last})", point * 2).fetchall()
    database.executemany("DELETE FROM runs WHERE id = ?", [row[:1] for row in surplus])
    for version in {version for row in surplus for version in row[1:] if version}:
        snapshots.drop_if_unused(database, version)


def _starts_the_day(database: Transaction, added: int, now: datetime) -> bool:
    before = database.execute("SELECT measured_at FROM runs ORDER BY id DESC LIMIT 1 OFFSET ?", (added,)).fetchone()
    return before is None or not str(before[0]).startswith(now.date().isoformat())


def _load(database: Transaction, where: str, matches: Sequence[Sequence[object]]) -> list[Run]:
    query = f"SELECT id, path, version, record, kernel, point, target FROM runs WHERE {where}"
    rows = sorted(row for values in matches for row in database.execute(query, values))
    sources = {key: snapshots.load(database, *key) for key in {row[1:3] for row in rows}}
    found = []
    for number, path, version, compressed, *rest in rows:
        if (snapshot := sources[path, version]) is None:
            _note_skipped(database, number, path)
        elif record := _read_record(database, number, path, compressed):
            found.append(Run(Point(path, *rest), record, snapshot))
    return found


def _read_record(database: Transaction, number: int, path: str, compressed: bytes) -> RunRecord | None:
    try:
        return _adapter().validate_python(json.loads(zlib.decompress(compressed)))
    except (zlib.error, TypeError, ValueError, RecursionError):
        _note_skipped(database, number, path)
        return None


def _note_skipped(database: Transaction, number: int, path: str) -> None:
    database.notices.append(
        f"Run {number} of {path} cannot be read, and is skipped. The rest of the history is unaffected."
    )


@cache
def _adapter() -> TypeAdapter[RunRecord]:
    return TypeAdapter(RunRecord)
