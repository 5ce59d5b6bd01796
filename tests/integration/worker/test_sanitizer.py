"""compute-sanitizer needs a GPU, so a stand-in runs the real subject and writes a report in the tool's format."""

import sys

import pytest

from rigs.bare_worker import bench_job
from rigs.kernels import kernel
from rooflens.worker.hazards import sanitizer
from rooflens.worker.protocol import Location, TrialsJob

MEMCHECK = """\
========= COMPUTE-SANITIZER
========= Invalid __global__ read of size 4 bytes
=========     at twice+0xd0 in /my project/k.py:7
=========     by thread (104,0,0) in block (3,0,0)
=========     Access to 0x7f0000000fa0 is out of bounds
=========
========= Invalid __global__ read of size 4 bytes
=========     at twice+0xd0 in /my project/k.py:7
=========     by thread (105,0,0) in block (3,0,0)
=========
========= Invalid __shared__ write of size 2 bytes
=========     at stage(half *, int)+0x70
=========     by thread (0,0,0) in block (0,0,0)
=========
========= ERROR SUMMARY: 3 errors
"""
RACECHECK = """\
========= Warning: Race reported between Read access at sum(int *)+0x20 in /p/a.cu:3
=========     and Write access at sum(int *)+0x30 in /p/a.cu:4 [4 hazards]
=========
========= Error: Race reported between Write access at sum(int *)+0x90 in /p/a.cu:11
=========     and Read access at sum(int *)+0x100 in /p/a.cu:15 [508 hazards]
=========
========= RACECHECK SUMMARY: 2 hazards displayed (1 error, 1 warning)
"""
INITCHECK = """\
========= Uninitialized __global__ memory read of size 16 bytes
=========     at void at::native::vectorized_elementwise_kernel<(int)4>(int)+0x70
=========     by thread (0,0,0) in block (0,0,0)
=========
"""
STAND_IN = """#!{python}
import os, subprocess, sys
assert os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"]
open(sys.argv[sys.argv.index("--log-file") + 1], "w").write({report!r})
sys.exit(subprocess.call(sys.argv[sys.argv.index({python!r}):]) if {runs} else 255)
"""


def test_each_line_gets_one_finding():
    read, write = sanitizer.read_report(MEMCHECK, "memcheck", "/scratch")
    assert (read.kind, read.frames) == ("size", [Location("/my project/k.py", 7)])
    assert "Invalid __global__ read of size 4 bytes at twice+0xd0 in k.py:7." in read.message
    assert write.frames == [] and "-lineinfo" in write.message
    (race,) = sanitizer.read_report(RACECHECK, "racecheck", "/scratch")
    assert (race.kind, race.frames) == ("race", [Location("/p/a.cu", 11)]) and "a.cu:15" in race.message
    assert sanitizer.read_report(INITCHECK, "initcheck", "/scratch") == []


def run(folder, report, runs=True):
    (folder / "k.py").write_text(kernel("randn(4)", f"open({str(folder / 'called')!r}, 'w')"))
    (program := folder / "stand-in").write_text(STAND_IN.format(python=sys.executable, report=report, runs=runs))
    program.chmod(0o755)
    job = bench_job(folder / "k.py")
    return sanitizer.run(str(program), "memcheck", TrialsJob(job.tree, job.selector, "cpu", 60, True), str(folder), 100)


def test_the_kernel_runs_under_the_tool(tmp_path):
    assert run(tmp_path, "========= ERROR SUMMARY: 0 errors\n") == [] and (tmp_path / "called").exists()


def test_a_tool_that_cannot_run_is_no_clean_result(tmp_path):
    with pytest.raises(sanitizer.SanitizerFailed, match="Device not supported"):
        run(tmp_path, "========= Error: Device not supported.\n", runs=False)
