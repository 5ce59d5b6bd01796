"""Fills a workspace and its store from the recorded H100 runs, with figures varied to give a page of some shape.

As a program, it writes the kernels of the editor's tests into a folder.
"""

import contextlib
import copy
import itertools
import shutil
import sqlite3
import sys
import tempfile
from dataclasses import replace
from datetime import datetime, timezone
from functools import cache, partial
from pathlib import Path

from rigs.paths import FORMATS
from rooflens.analysis.comparison import setup
from rooflens.model.results import Ranking, Variant
from rooflens.service.baselines import history
from rooflens.service.baselines.shared_files import SharedBaselines
from rooflens.store import runs
from rooflens.store.database import Store
from rooflens.store.runs import Point, Run, RunRecord
from rooflens.store.snapshots import Snapshot
from rooflens.worker.protocol import CompilerFinding, Hazard, Location, Resources

SWEEP = {"rows": (256, 1024, 4096), "columns": (512, 1024, 2048, 4096), "dtype": ("float16", "bfloat16", "float32")}


@cache
def recorded():
    """The results of a baseline, and of the slower run after it."""
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(shutil.copy(FORMATS / "1/rooflens.sqlite", folder)))
        return [store.transact(partial(runs.by_number, number=number)).result for number in (1, 2)]


def result(name, times=1.0, slower=False, **changes):
    """A recorded result, as it would read had it taken `times` as long."""
    old = copy.copy(recorded()[slower])
    longer = {field: getattr(old, field) * times for field in ("median_us", "mean_us", "min_us")}
    lower = {field: getattr(old, field) / times for field in ("tflops", "gbps", "pct_roofline", "speedup_vs_ref")}
    samples, now = [each * times for each in old.samples_us], datetime.now(timezone.utc).isoformat(timespec="seconds")
    old.comparison, old.environment = copy.copy(old.comparison), None  # or an editor would call it stale here
    return replace(old, name=name, function=name, samples_us=samples, measured_at=now, **{**longer, **lower, **changes})


def at_intensity(found, intensity):
    return replace(found, intensity=intensity, tflops=found.tflops * intensity / found.intensity)


def sweep(name, times=1.0):
    points = [dict(zip(SWEEP, values)) for values in itertools.product(*SWEEP.values())]
    widths = {"float16": 1, "bfloat16": 1, "float32": 2}
    return [
        result(name, times * widths[p["dtype"]] * (p["rows"] * p["columns"] / 2**17) ** 0.5, params=p) for p in points
    ]


def source(names):
    functions = (f"@rooflens.benchmark(args=tuple)\ndef {name}():\n    return {name!r}\n" for name in names)
    return "import rooflens\n\n" + "\n".join(functions)


def keep(store, path, kernels):
    """Stores each kernel's results as a run of it, and writes the file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text := source(dict.fromkeys(results[0].function for results in kernels)))
    snapshot = Snapshot(str(path), {str(path): text})

    def record(database):
        for results in kernels:
            own = [replace(each, path=str(path)) for each in results]
            batch = [Run(Point.of(each, each.function, False), RunRecord(each), snapshot) for each in own]
            history.record(database, SharedBaselines(), batch, [run for run in batch if setup(run.result)])

    store.transact(record, write=True)


def grow(store, total, *, is_latest=0, path="path", kernel="kernel"):
    """Copies the stored runs, in turn, until there are `total`. `path` and `kernel` are SQL over a counter, `n`."""
    with contextlib.closing(sqlite3.connect(store.path)) as database, database:
        (held,) = database.execute("SELECT count(*) FROM runs").fetchone()
        columns = f"{path}, {kernel}, point, setup, version, compared_version, {is_latest}, measured_at, median_us"
        copy_one = f"INSERT INTO runs SELECT NULL, {columns}, record, target FROM runs, (SELECT ? AS n) WHERE id = ?"
        database.executemany(copy_one, [(n, 1 + n % held) for n in range(total - held)])


def crowd(path):
    """40 kernels. Most share an intensity, ten share a time too, and the last three have a problem each."""
    kernels = [[result(f"twin_{at}", 1.5)] for at in range(10)]
    kernels += [[result(f"stacked_{at}", 1.2**at)] for at in range(12)]
    kernels += [[at_intensity(result(f"spread_{at}", 1 + at % 4), 0.1 * 1.4**at)] for at in range(15)]
    stray = Hazard("size", "reads out of bounds at n=1001", "The last block loads 23 elements past the end of x.")
    stray.frames = [Location(str(path), 5)]
    wrong = "4,090 of 4,096 elements differ from the reference."
    untimed = dict.fromkeys(("median_us", "tflops", "gbps", "pct_roofline", "speedup_vs_ref", "ref_median_us"))
    return [
        *kernels,
        [result("hazardous", hazards=[stray])],
        [result("regressed", slower=True)],
        [result("mistaken", status="wrong", correct=False, message=wrong, baseline=None, **untimed)],
    ]


def pair(path):
    """Two ranked variants of one intensity, so that the slower one's stem passes through the other's dot."""
    quick, slow = result("quick"), result("slow", slower=True)
    variants = [Variant("quick", 1, quick.median_us, 1, None, None), Variant("slow", 2, slow.median_us, 12.9, 12, 14)]
    ranking = Ranking(variants, "quick", True)
    spill = CompilerFinding("spill", "This line spills 96 bytes a thread to local memory.", str(path), 9)
    compiled = Resources("slow_kernel", "triton", "sm_90", registers=255, spill_bytes=96, shared_bytes=4096)
    compiled = replace(compiled, occupancy=0.125, limited_by="registers", block=128, findings=[spill])
    earlier = [[result("slow", times)] for times in (1.02, 1.0, 0.99, 1.01)]
    ranked = replace(quick, rank=1, ranking=ranking), replace(slow, rank=2, ranking=ranking, resources=[compiled])
    return [*earlier, *([each] for each in ranked)]


if __name__ == "__main__":
    folder, kept = Path(sys.argv[1]), Store(Path(sys.argv[2]) / "rooflens.sqlite")
    keep(kept, folder / "crowd.py", crowd(folder / "crowd.py"))
    keep(kept, folder / "sweep.py", [sweep("swept", 30)])
    keep(kept, folder / "pair.py", pair(folder / "pair.py"))
