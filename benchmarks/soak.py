"""Seeded edits, runs, cancels and killed workers against the real daemon, here and over SSH on loopback. Linux only.

    soak.py [STEPS [SEED]]

The runs cover every case source, hazards, and kernels whose children detach. Exits with 1 if a result is lost or
not the expected one, a process is left over, or the daemon's memory moves by more than a fifth from where it was
after a tenth of the steps.
"""

import argparse
import collections
import contextlib
import ctypes
import os
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from soaking.checks import Fault, descendants, kill, require
from soaking.steps import Soak

from rigs.targets import Sshd, write_targets

REPORT_EVERY = 100
IDLE_CHECK_EVERY = 1000
MEMORY_DRIFT = 0.2
PR_SET_CHILD_SUBREAPER = 36


def endure(soak, steps):
    counts, seconds, settled = collections.Counter(), collections.Counter(), None
    for step in range(1, steps + 1):
        name, take = soak.choose()
        began = time.monotonic()
        try:
            take()
            if step % IDLE_CHECK_EVERY == 0 or step == steps:
                soak.require_idle()
        except Fault as fault:
            raise Fault(f"step {step}, {name}: {fault}") from None
        counts[name] += 1
        seconds[name] += time.monotonic() - began
        if step % REPORT_EVERY == 0 or step == steps:
            soak.tidy()
            megabytes = soak.daemon.memory_info().rss / 1e6
            settled = settled or (megabytes if step >= steps / 10 else None)
            print(
                f"step {step:>6,} of {steps:,}: {seconds.total():>5.0f} s, {soak.editor.counts['runs']:>5,} runs, "
                f"daemon {megabytes:.1f} MB, {soak.daemon.num_fds()} descriptors",
                flush=True,
            )
    for name, count in counts.most_common():
        print(f"{name:<28}{count:>6,}{seconds[name]:>8.1f} s")
    print(", ".join(f"{count:,} {name}" for name, count in soak.editor.counts.items()))
    soak.close()
    require(abs(megabytes / settled - 1) <= MEMORY_DRIFT, f"memory went from {settled:.1f} to {megabytes:.1f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("steps", type=int, nargs="?", default=10_000)
    parser.add_argument("seed", type=int, nargs="?", default=0)
    arguments = parser.parse_args()
    if arguments.steps <= REPORT_EVERY:
        parser.error(f"memory is compared with where it was after {REPORT_EVERY} steps or more, so ask for more")
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # orphans come to this process, which then sees them
    with tempfile.TemporaryDirectory() as name, contextlib.closing(Sshd(Path(name, "sshd"))) as sshd:
        folder = Path(name).resolve()
        for each in ("project", "scratch"):
            (folder / each).mkdir()
        # A killed worker cannot remove its scratch folder.
        os.environ.update(ROOFLENS_HOME=str(folder / "home"), TMPDIR=str(folder / "scratch"))
        os.environ.update(OMP_NUM_THREADS="1")  # on a busy machine, threads that wait for each other make runs slow
        box = sshd.target(sys.executable, setup=f"export OMP_NUM_THREADS=1 TMPDIR={folder / 'scratch'}")
        write_targets(folder / "home", box)
        try:
            endure(Soak(folder / "project", sshd, arguments.seed), arguments.steps)
        except Fault as fault:
            sys.exit(f"FAILED: {fault}")
        finally:
            for process in descendants(os.getpid()):
                kill(process)
    print("No result was lost, no process was left over, and memory held.")


if __name__ == "__main__":
    main()
