"""Writes a store, a shared baseline, a shared trace, saved results and targets into the folder given, for `tests/formats`.

Run it once for each new format version, with a `python3` on PATH that has torch. With a GPU it uses a Triton kernel.
"""

import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import torch

from rigs.gpu_kernels import ROW_SUM
from rigs.versions import commit, spinning
from rooflens.store import problems
from rooflens.store.database import Store

PROJECT = Path("/tmp/project")  # it is written into the files


def main():
    out = Path(sys.argv[1]).resolve()
    on_gpu = torch.cuda.is_available()
    fast, slow = (ROW_SUM, ROW_SUM.replace("(256, 2048)", "(32, 64)")) if on_gpu else (spinning(200), spinning(400))

    def rooflens(*arguments):
        command, env = [sys.executable, "-m", "rooflens", *arguments], {**os.environ, "ROOFLENS_HOME": str(out)}
        return subprocess.run(command, cwd=PROJECT, env=env).returncode

    PROJECT.mkdir()
    try:
        commit(PROJECT, {"k.py": fast})
        assert rooflens("bench", "k.py") == rooflens("baseline", "pin", "k.py") == rooflens("baseline", "share") == 0
        (PROJECT / "k.py").write_text(slow)
        assert rooflens("bench", "k.py", "--save", out / "saved.json") == 1
        (shared,) = (PROJECT / ".rooflens").rglob("*.json")
        shutil.copy(shared, out / "shared.json")
        assert rooflens("trace", "A @ A + 1", "-s", "A=256,256", "--share") == 0
        shutil.copy(*(PROJECT / ".rooflens/traces").iterdir(), out / "trace.json")
        (PROJECT / "far.py").write_text(fast)
        assert rooflens("targets", "add", "far", "--launcher", "env", "--setup", "export A=1") == 0
        assert rooflens("bench", "far.py", "--target", "far") == 0
        shutil.rmtree(out / "target")
        pick = partial(problems.pick, solution=PROJECT / "solution.py", problem=PROJECT / "problem.py")
        Store(out / "rooflens.sqlite").transact(pick, write=True)
    finally:
        shutil.rmtree(PROJECT)


if __name__ == "__main__":
    main()
