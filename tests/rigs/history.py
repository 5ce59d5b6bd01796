"""Fills a store without running kernels. As a program, writes runs for as long as it is told."""

import sys
from datetime import datetime, timezone
from functools import partial

from rigs.service import transact
from rooflens.model.results import Conditions, Result
from rooflens.service.baselines import history
from rooflens.service.baselines.shared_files import SharedBaselines
from rooflens.store.runs import Point, Run, RunRecord
from rooflens.store.snapshots import Snapshot
from rooflens.worker.protocol import DeviceInfo


def made_up_run(path, number, text=None, measured_at=None, params=None):
    result = Result(
        "k", "k", path, 1, params or {}, "ok", True, median_us=100.0 + number, samples_us=[100.0 + number] * 50
    )
    result.device = DeviceInfo("cpu", "cpu", "A processor", "host/2 cores", 2, None, "2.13.0", None)
    result.conditions = Conditions("warm", "host", 1, 1, "tight", True, False, False)
    result.measured_at = measured_at or datetime.now(timezone.utc).isoformat(timespec="seconds")
    return Run(Point.of(result, "k", False), RunRecord(result), Snapshot(path, {path: text or f"# version {number}\n"}))


def store(*runs):
    transact(partial(history.record, team=SharedBaselines(), batch=runs, comparable=runs), write=True)


if __name__ == "__main__":
    for number in range(int(sys.argv[2])):
        store(*(made_up_run(sys.argv[1], number, params={"n": n}) for n in range(3)))
        print(number, flush=True)
