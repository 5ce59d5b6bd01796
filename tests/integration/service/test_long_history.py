"""What the editor and the page ask of the store costs the same however much else it holds."""

import sqlite3
from pathlib import Path

import pytest

from rigs.stored_kernels import grow, keep, result
from rooflens.service import blocking
from rooflens.service.context import Context
from rooflens.service.facade import Service
from rooflens.service.queries import Queries
from rooflens.service.report.kernels import PAGE_HISTORY_RUNS
from rooflens.service.requests import ReportRequest
from rooflens.store import runs
from rooflens.store.database import Store

NAMES = [f"k{at}" for at in range(8)]


@pytest.fixture
def work_of(monkeypatch):
    """The steps of SQLite's virtual machine that an action takes, and the records that it decodes."""
    counts, connect, read = [0, 0], sqlite3.connect, runs._read_record

    def count(which):
        counts[which] += 1

    def counting(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_progress_handler(lambda: count(0), 1)
        return connection

    def work_of(action):
        counts[:] = 0, 0
        with monkeypatch.context() as patch:
            patch.setattr(sqlite3, "connect", counting)
            patch.setattr(runs, "_read_record", lambda *row: count(1) or read(*row))
            action()
        return tuple(counts)

    return work_of


def test_no_request_does_more_work_as_the_store_grows(home, tmp_path, work_of):
    store, path, latest = Store(), tmp_path / "project/k.py", [[result(name)] for name in NAMES]
    keep(store, path, latest)
    grow(store, len(NAMES) * (runs.KEPT_RUNS + 1))

    def page(history):
        contents = blocking.handle(ReportRequest, {"history": history}, Context(path.parent)).contents
        assert [each.kernel for each in contents.kernels if each.measured] == NAMES

    actions = {
        "storing": lambda: keep(store, path, latest),
        "page": lambda: page(True),
        "kernels": lambda: page(False),
        "opening": lambda: Queries(Service()).stored(Path(path), NAMES),
    }
    actions["storing"]()
    before = {name: work_of(action) for name, action in actions.items()}
    assert before["page"][1] == len(NAMES) + PAGE_HISTORY_RUNS and before["opening"][1] == len(NAMES)

    elsewhere = "CASE n % 2 WHEN 0 THEN path ELSE '/project' || (n % 70) || path END"
    grow(store, 6000, is_latest=1, path=elsewhere, kernel="'deleted' || (n / 36)")
    aged = "UPDATE runs SET measured_at = '2001' WHERE kernel LIKE 'deleted%'"
    store.transact(lambda database: database.execute(aged), write=True)
    actions["storing"]()  # the day's first run looks for expired ones
    for name, action in actions.items():
        steps, records = work_of(action)
        assert (name, records) == (name, before[name][1]) and steps <= 1.1 * before[name][0], name
