"""The panel with 50,000 stored runs beside the same with 100, in turns. Exits with 1 if a target is missed."""

import contextlib
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median
from unittest import mock

import psutil

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from run import report, seconds

from rigs import stored_kernels
from rigs.lsp import Client
from rigs.stored_kernels import grow, keep, result
from rooflens.store.database import Store

SIZES = 100, 50_000
MOST_RATIO = 1.5
MOST_MB = 150
OTHER_LIMITS = {("250 kernels", "kernels view"): 2.5}  # it lists 250 results against 100


def kernels(count):
    return [[result(f"k{at}", 1 + at)] for at in range(count)]


def long_history(latest, store, path, total):
    """Every run is of the file's own kernels, which is more than pruning would leave."""
    keep(store, path, latest)
    grow(store, total)


def spread(store, path, total):
    """The other runs are of kernels since deleted from the file, of other files, and of other projects."""
    keep(store, path, kernels(10))
    grow(store, SIZES[0])
    elsewhere = "CASE n % 3 WHEN 0 THEN path WHEN 1 THEN path || (n % 500) ELSE '/project' || (n % 70) || path END"
    grow(store, total, is_latest="n % 2", path=elsewhere, kernel="'deleted' || (n / 36)")


def full_workspace(store, path, total):
    """250 kernels in 25 files, with all the runs that pruning leaves. With 100 runs, most have no result yet."""
    for at in range(25):
        file = path.with_stem(f"k{at or ''}")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(stored_kernels.source(each.name for (each,) in kernels(10)))
        if 10 * at < total:
            keep(store, file, kernels(10))
    grow(store, total)


SHAPES = {
    "1 kernel": partial(long_history, kernels(1)),
    "5 kernels": partial(long_history, kernels(5)),
    "100 kernels": partial(long_history, kernels(100)),
    "a sweep of 36": partial(long_history, [stored_kernels.sweep("k0")]),
    "spread out": spread,
    "250 kernels": full_workspace,
}


class Workspace:
    def __init__(self, folder, fill, total):
        self.path, self.store = folder / "project/k.py", Store(folder / "rooflens.sqlite")
        fill(self.store, self.path, total)
        self.environment = {**os.environ, "ROOFLENS_HOME": str(folder)}
        with mock.patch.dict(os.environ, self.environment):
            self.client = Client(self.path.parent, settings=lambda _: {"python": "/no/worker/to/disturb/the/times"})

    def panel(self):
        assert "Of roofline" in self.client.answer("report", show=False)["html"]

    def kernels_view(self):
        assert self.client.answer("kernels")["kernels"][0]["state"] == "correct"

    def opening(self):
        self.client.open(self.path)
        assert "41.1 µs" in self.client.hover(self.path, 3) and self.client.lenses(self.path)
        self.client.notify("textDocument/didClose", {"textDocument": {"uri": self.path.as_uri()}})

    def command_line(self):
        command = [sys.executable, "-m", "rooflens", "report", "-o", "../page.html"]
        subprocess.run(command, cwd=self.path.parent, env=self.environment, check=True, capture_output=True)

    def storing(self):
        keep(self.store, self.path, kernels(1))

    def close(self):
        self.client.close()


ACTIONS = {  # with their rounds
    "panel": (Workspace.panel, 15),
    "kernels view": (Workspace.kernels_view, 15),
    "opening to hover": (Workspace.opening, 15),
    "rooflens report": (Workspace.command_line, 3),
    "storing a run": (Workspace.storing, 15),
}


def figures(shape, few, many):
    for name, (action, rounds) in ACTIONS.items():
        times = [[seconds(partial(action, each)) for each in (few, many)] for _ in range(rounds + 1)]
        short, long = map(median, zip(*times[1:]))
        most = OTHER_LIMITS.get((shape, name), MOST_RATIO)
        yield f"{shape}: {name}", long / short, (0, most), f"{long * 1e3:.1f} against {short * 1e3:.1f} ms"
    yield f"{shape}: the daemon's MB", psutil.Process(many.client.process.pid).memory_info().rss / 1e6, (0, MOST_MB), ""


def main():
    print(f"Times with {SIZES[1]:,} stored runs over those with {SIZES[0]}")
    missed = False
    for shape, fill in SHAPES.items():
        with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
            sides = (Workspace(Path(name).resolve() / str(total), fill, total) for total in SIZES)
            missed |= report(figures(shape, *(stack.enter_context(contextlib.closing(each)) for each in sides)))
    sys.exit(missed)


if __name__ == "__main__":
    main()
