"""Nothing is lost: writers at once, kills, damage, newer formats and pruning."""

import contextlib
import os
import random
import sqlite3
import subprocess
import sys
import time
import zlib
from functools import partial
from pathlib import Path

import pytest

from rigs.history import made_up_run, store
from rigs.paths import TESTS
from rigs.service import act, transact
from rigs.versions import spinning
from rooflens.config.paths import database_path
from rooflens.store import runs


@pytest.fixture(autouse=True)
def _own_store(tmp_path, monkeypatch):
    monkeypatch.setenv("ROOFLENS_HOME", str(tmp_path / "home"))


def writer(path, count):
    command = [sys.executable, "-m", "rigs.history", path, str(count)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, env={**os.environ, "PYTHONPATH": str(TESTS)})


def one(query):
    with contextlib.closing(sqlite3.connect(database_path())) as database:
        return database.execute(query).fetchone()[0]


def test_three_processes_write_at_once_from_the_first_moment():
    writers = [writer("/project/k.py", 40) for _ in range(3)]
    assert [(each.communicate(), each.returncode)[1] for each in writers] == [0, 0, 0]
    assert one("SELECT count(*) FROM runs") == 3 * 40 * 3
    assert one("SELECT count(*) FROM runs WHERE is_latest") == one("SELECT count(*) FROM baselines") == 3


def test_a_kill_during_a_write_leaves_the_store_whole():
    pauses = random.Random(0)
    for attempt in range(8):
        with writer(path := f"/project/k{attempt}.py", 10_000) as process:
            process.stdout.readline()
            time.sleep(pauses.uniform(0, 0.05))
            process.kill()
            finished = 1 + len(process.stdout.readlines())
        assert len(transact(partial(runs.latest, path=path))) == 3
        assert one(f"SELECT count(*) FROM runs WHERE path = '{path}'") in (3 * finished, 3 * finished + 3)
    assert one("PRAGMA integrity_check") == "ok"


@pytest.mark.parametrize("damage", ["text", "cut short", "pages"])
def test_a_damaged_store_is_set_aside_with_a_message(bench, damage):
    bench(spinning(200))
    path = database_path()
    data = path.read_bytes()
    noise = random.Random(0).randbytes(len(data) - 4096)
    path.write_bytes({"text": b"no database" * 99, "cut short": data[:9000], "pages": data[:4096] + noise}[damage])
    damaged = path.read_bytes()
    report = bench.report(spinning(600))
    (aside,) = path.parent.glob("*.damaged-*")
    assert aside.read_bytes() == damaged and str(aside) in report.warnings[0]
    assert report.exit_status == 0 and report.results[0].baseline.is_current


def change(statement, *values):
    with contextlib.closing(sqlite3.connect(database_path(), isolation_level=None)) as database:
        database.execute(statement, values)


def with_unknown_clock(number):
    record = zlib.decompress(one(f"SELECT record FROM runs WHERE id = {number}"))
    return zlib.compress(record.replace(b'"clock": "host"', b'"clock": "from a later release"'))


DAMAGE = {
    "a record": lambda: change("UPDATE runs SET record = x'00' WHERE id = 2"),
    "a record of another type": lambda: change("UPDATE runs SET record = 7 WHERE id = 2"),
    "an unknown value": lambda: change("UPDATE runs SET record = ? WHERE id = 2", with_unknown_clock(2)),
    "a source text": lambda: change("UPDATE texts SET compressed = x'00' WHERE rowid = 2"),
    "a missing source text": lambda: change("DELETE FROM texts WHERE rowid = 2"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_an_unreadable_run_is_skipped_and_costs_nothing_else(damage):
    good, bad = Path("/project/good.py"), Path("/project/bad.py")
    store(made_up_run(str(good), 0))
    store(made_up_run(str(bad), 1))
    act("pin", [(good, None)])
    DAMAGE[damage]()
    shown = act("show", [(good, None), (bad, None)])
    assert [(each.path, each.baseline.kind) for each in shown.baselines] == [(str(good), "pinned")]
    assert shown.error is None and [warning[:40] for warning in shown.warnings] == [f"Run 2 of {bad} cannot be read,"]
    assert list(database_path().parent.iterdir()) == [database_path()]
    store(made_up_run(str(bad), 1))  # the same source again
    assert [run.result.run for run in transact(partial(runs.latest, path=str(bad)))] == [3]


def test_an_unreadable_pin_is_reported_and_not_replaced(bench, tmp_path):
    bench(spinning(200))
    act("pin", [(tmp_path / "k.py", None)])
    change("UPDATE runs SET record = x'00'")
    report = bench.report(spinning(600))
    assert "Run 1 of" in report.warnings[0] and "Pin another run" in report.results[0].notes[-1]
    assert one("SELECT run FROM baselines WHERE kind = 'pinned'") == 1
    assert act("pin", [(tmp_path / "k.py", None)]).changed == 1


def test_a_newer_store_is_refused_untouched(bench, tmp_path):
    store(made_up_run("/project/k.py", 0))
    with contextlib.closing(sqlite3.connect(database_path())) as database:
        database.execute("PRAGMA user_version = 999")
    before = database_path().read_bytes()
    report = bench.report(spinning(200))
    assert report.results[0].correct and report.results[0].run is None and "newer Rooflens" in report.warnings[0]
    assert "newer Rooflens" in act("clear", [(tmp_path, None)]).error
    assert database_path().read_bytes() == before and len(list(database_path().parent.iterdir())) == 1


def test_pruning_keeps_baselines_latest_runs_and_their_sources(monkeypatch):
    monkeypatch.setattr(runs, "KEPT_RUNS", 5)
    for number in range(3):
        store(made_up_run("/project/old.py", number, f"old {number}", "2001-01-01T00:00:00+00:00"))
    for number in range(12):
        store(made_up_run("/project/k.py", number))
    kept = {
        each.path: [past.median_us - 100 for past in each.history]
        for each in act("show", [(Path("/project/k.py"), None), (Path("/project/old.py"), None)]).baselines
    }
    assert kept == {"/project/k.py": [11, 10, 9, 8, 7, 0], "/project/old.py": [2, 0]}
    assert one("SELECT count(*) FROM texts") == one("SELECT count(*) FROM files") == 8
