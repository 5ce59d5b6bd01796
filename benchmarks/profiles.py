"""The readers of profiler reports against their peers, in one run on a quiet machine. Exits with 1 if a target is missed.

Name sections to run only those: nsys_sqlite, torch_trace, model_trace, csv_growth, recording. A number after them scales every input: 0.1 is a
quick try. At full size it needs 1.2 GB of disk, and json.load needs about 4 GB of memory.
"""

import contextlib
import json
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from run import report

from rigs import nsight
from rooflens.worker.machine import heap

TENFOLD = (0, 13)
NAMES = [
    f"void at::native::vectorized_elementwise_kernel<4, at::native::Functor{n}<float>, std::array<char*, 3ul> >(int, at::native::Functor{n}<float>, std::array<char*, 3ul>)"
    for n in range(200)
]
# In a fresh process, so that neither side inherits the other's heap. VmHWM, unlike ru_maxrss, starts anew at exec.
MEASURED = """
import json, pathlib, re, sys, time
from rooflens.profilers import reading
path, started = pathlib.Path(sys.argv[1]), time.perf_counter()
launches = {}
seconds = time.perf_counter() - started
peak = int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
print(json.dumps([seconds, peak * 1024 / 1e6, launches]), flush=True)
__import__("os")._exit(0)
"""
OURS, JSON_LOAD = "reading.read(path).kernel_launches", "len((kept := json.load(path.open()))['traceEvents'])"
OP = """  {{
    "ph": "X", "cat": "cpu_op", "name": "aten::{name}", "pid": 4242, "tid": 4242,
    "ts": {ts}.125, "dur": {dur}.517,
    "args": {{
      "External id": {id},"Record function id": 0, "Concrete Inputs": ["", "", "1"], "Input type": ["float", "float", "Scalar"], "Input Strides": [[512, 1], [512, 1], []], "Input Dims": [[{rows}, 512], [{rows}, 512], []], "Ev Idx": {id}
    }}
  }},
"""
LAUNCH = """  {{
    "ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": 4242, "tid": 4242,
    "ts": {ts}.250, "dur": 4.031,
    "args": {{
            "External id": {id}, "cbid": 211, "correlation": {correlation}
    }}
  }},
  {{
    "ph": "s", "id": {correlation}, "pid": 4242, "tid": 4242, "ts": {ts}.250,
    "cat": "ac2g", "name": "ac2g"
  }},
  {{
    "ph": "X", "cat": "kernel", "name": "{name}", "pid": 0, "tid": 7,
    "ts": {ts}.875, "dur": {dur:.3f},
    "args": {{
      "External id": {id}, "queued": 0, "device": 0, "context": 1, "stream": 7, "correlation": {correlation}, "registers per thread": 24, "shared memory": 0, "blocks per SM": 1.068182, "warps per SM": 4.272727, "grid": [{rows}, 1, 1], "block": [128, 1, 1], "est. achieved occupancy %": 7
    }}
  }},
  {{
    "ph": "f", "id": {correlation}, "pid": 0, "tid": 7, "ts": {ts}.875,
    "cat": "ac2g", "name": "ac2g", "bp": "e"
  }},
"""
KERNEL_COLUMNS = "start, end, deviceId, contextId, greenContextId, streamId, correlationId, globalPid, demangledName, shortName, mangledName, registersPerThread, gridX, gridY, gridZ, blockX, blockY, blockZ, staticSharedMemory, dynamicSharedMemory, localMemoryPerThread, localMemoryTotal, gridId"


def measured(expression, path):
    """Seconds, peak MB and the expression's value."""
    command = [sys.executable, "-c", MEASURED.format(expression), path]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def whole_command(*command):
    started = time.perf_counter()
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return time.perf_counter() - started, printed


def growth(label, small, large_seconds):
    little = median(measured(OURS, small)[0] for _ in range(3))
    return (
        f"{label}, ten times the input",
        large_seconds / little,
        TENFOLD,
        f"{large_seconds:.2f} against {little:.2f} s",
    )


def write_export(path, launches):
    """The real nsys makes the empty tables, so that `nsys stats` finds all that it expects."""
    record = ["profile", "--trace=nvtx", "--sample=none", "--cpuctxsw=none", "-o", path.with_suffix(""), "/bin/true"]
    subprocess.run([nsight.nsys(), *record], env={}, check=True, capture_output=True)
    report = path.with_suffix(".nsys-rep")
    whole_command(nsight.nsys(), "export", "--type=sqlite", "--lazy=false", "-o", path, report)
    report.unlink()
    chance = random.Random(0)

    def row(n):
        name, start = 10**6 + chance.randrange(len(NAMES)), 10**9 + n * 50_000
        setup = 32, 1 << chance.randrange(4), 1, 1, 128, 1, 1, 0, 0, 0, 0
        return start, start + chance.randrange(1000, 40_000), 0, 1, 0, 7, n, 1 << 24, name, name, name, *setup, n

    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.executemany("INSERT INTO StringIds VALUES (?, ?)", enumerate(NAMES, 10**6))
        marks = ", ".join("?" * len(row(0)))
        insert = f"INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL ({KERNEL_COLUMNS}) VALUES ({marks})"
        database.executemany(insert, map(row, range(launches)))
    return path


def nsys_sqlite(folder, scale):
    """Both as whole commands, from a cold start to their exit."""
    launches = round(1e6 * scale)
    large, pairs = write_export(folder / "large.sqlite", launches), []
    for _ in range(5):
        ours, answer = whole_command(sys.executable, "-m", "rooflens", "profile", "analyze", large, "--json")
        theirs, table = whole_command(nsight.nsys(), "stats", "-q", "-r", "cuda_gpu_kern_sum", "-f", "csv", large)
        total = sum(int(line.split(",")[1]) for line in table.splitlines() if line[:1].isdigit())
        assert [json.loads(answer)[key] for key in ("kernel_launches", "total_kernel_ns")] == [launches, total]
        pairs.append((ours, theirs))
    ours, theirs = map(median, zip(*pairs))
    yield f"{launches:,} launches / nsys stats", ours / theirs, (0, 1), f"{ours:.2f} against {theirs:.2f} s"
    small = write_export(folder / "small.sqlite", launches // 10)
    yield growth("nsys SQLite", small, median(measured(OURS, large)[0] for _ in range(3)))


def write_trace(path, size):
    """Laid out as torch writes it, with shapes, and two ops around each launch. Returns the number of launches."""
    chance, launches, written = random.Random(0), 0, 0
    with path.open("w") as file:
        file.write('{\n  "schemaVersion": 1,\n  "deviceProperties": [{"id": 0, "name": "GPU"}],\n  "traceEvents": [\n')
        while written < size:
            launches += 1
            ts, id, rows = 4_000_000_000_000 + launches * 50, 2 * launches, 1 << chance.randrange(8)
            text = OP.format(name="linear", ts=ts, dur=30, id=id - 1, rows=rows)
            text += OP.format(name="add", ts=ts + 2, dur=20, id=id, rows=rows)
            name, duration = chance.choice(NAMES), chance.uniform(1, 40)
            text += LAUNCH.format(name=name, ts=ts + 5, dur=duration, id=id, rows=rows, correlation=10**7 + launches)
            written += file.write(text)
        file.write('  {"ph": "i", "name": "Record Window End", "s": "g", "pid": "", "tid": "", "ts": 0}\n  ]\n}\n')
    return launches


def torch_trace(folder, scale):
    large, small, name = folder / "large.json", folder / "small.json", f"{scale:g} GB trace"
    launches = write_trace(large, 1e9 * scale)
    runs = [(measured(OURS, large), measured(JSON_LOAD, large)) for _ in range(2)]
    (ours, peak, found), (theirs, their_peak, _) = map(min, zip(*runs))
    assert found == launches
    yield f"{name}, peak MB", peak, (0, 300), f"json.load takes {their_peak:.0f} MB"
    yield f"{name} / json.load", ours / theirs, (0, 2), f"{ours:.1f} against {theirs:.1f} s"
    write_trace(small, 1e8 * scale)
    yield growth("torch.profiler trace", small, ours)


def write_model_trace(path, size):
    """A decoder's layers with Python frames, on a sequence that grows, so that it has thousands of distinct calls."""
    events = written = 0

    def event(category, name, ts, dur, **args):
        fields = {"ph": "X", "cat": category, "name": name, "pid": 1, "tid": 1, "ts": ts + 0.125, "dur": dur + 0.5}
        return json.dumps({**fields, "args": args}) + ",\n"

    def op(name, ts, dur, shapes, scalars):
        strides = [[shape[1], 1] if len(shape) == 2 else [1] for shape in shapes]
        inputs = {
            "Concrete Inputs": [""] * len(shapes) + scalars,
            "Input type": ["c10::BFloat16"] * len(shapes) + ["Scalar"] * len(scalars),
            "Input Strides": strides + [[]] * len(scalars),
            "Input Dims": shapes + [[]] * len(scalars),
        }
        return event("cpu_op", f"aten::{name}", ts, dur, **{"External id": ts, "Sequence number": events}, **inputs)

    card = {"id": 0, "name": "NVIDIA H100 80GB HBM3", "computeMajor": 9, "computeMinor": 0, "numSms": 132}
    with path.open("w") as file:
        file.write(f'{{"schemaVersion": 1, "deviceProperties": [{json.dumps(card)}], "traceEvents": [\n')
        while written < size:
            x = [1 + events // 200 % 1000, 1024]
            calls = [("addmm", [[1024], x, [1024, 1024]], ["1", "1"]), ("silu", [x], []), ("add", [x, x], ["1"])]
            name, shapes, scalars = calls[events % 3]
            events += 1
            ts, link = 10**8 + 50 * events, {"External id": 10**8 + 50 * events + 4, "correlation": events}
            text = event("python_function", f"model.py({events % 3}): forward", ts, 40)
            text += op("t", ts + 1, 1, [x], []) + op(name, ts + 4, 30, shapes, scalars)
            text += event("cuda_runtime", "cudaLaunchKernel", ts + 10, 4, **link)
            text += event("kernel", NAMES[events % 3], ts + 20, 12, device=0, stream=7, grid=[x[0], 1, 1], **link)
            written += file.write(text)
        file.write('{"ph": "i", "name": "Record Window End"}]}')
    return events


def command_with_memory(*command):
    """Seconds, the peak MB of the command and its workers together, and its output. A shared page counts once."""
    with tempfile.TemporaryFile() as printed:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(command, stdout=printed)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_full_info().pss for each in family))
            time.sleep(0.1)
        seconds = time.perf_counter() - started
        printed.seek(0)
        return seconds, peak / 1e6, printed.read()


def model_trace(folder, scale):
    """The whole command, with its worker's torch, against json.load alone."""
    large, name = folder / "large.json", f"{scale:g} GB trace with its ops counted"
    launches = write_model_trace(large, 1e9 * scale)
    ours, peak, printed = command_with_memory(sys.executable, "-m", "rooflens", "profile", "analyze", large, "--json")
    operations, theirs = json.loads(printed)["operations"], measured(JSON_LOAD, large)[0]
    assert sum(each["calls"] for each in operations if each["pct_roofline"]) == launches
    yield f"{name}, peak MB", peak, (0, 500), f"{len(operations):,} rows"
    yield f"{name} / json.load", ours / theirs, (0, 1.5), f"{ours:.1f} against {theirs:.1f} s"


def csv_growth(folder, scale):
    header = "Kernel_Name,Start_Timestamp,End_Timestamp,Workgroup_Size_X,Workgroup_Size_Y,Workgroup_Size_Z,Grid_Size_X,Grid_Size_Y,Grid_Size_Z\n"
    for name, launches in (("small.csv", 5e4 * scale), ("large.csv", 5e5 * scale)):
        with (folder / name).open("w") as file:
            file.write(header)
            for n in range(1, round(launches) + 1):
                file.write(f'"{NAMES[n % len(NAMES)]}",{n * 9000},{n * 9000 + n % 5000},64,1,1,{64 << n % 7},1,1\n')
    yield growth(
        "rocprofv3 CSV", folder / "small.csv", median(measured(OURS, folder / "large.csv")[0] for _ in range(3))
    )


GATED_LAYERS = """
import statistics, time, torch
x, weights, seconds = torch.randn(256, 64), [torch.randn(64, 1536) / 8 for _ in range(2)], []
for step in range(9):
    started = time.perf_counter()
    for layer in range(30):
        (torch.nn.functional.silu(x @ weights[0]) * (x @ weights[1])) @ weights[0].T
    seconds.append(time.perf_counter() - started)
open("step", "w").write(str(statistics.median(seconds)))
"""


def recording(folder, _scale):
    """A program on the CPU times its own steps, while it is profiled and by itself with the same heap settings."""
    (folder / "layers.py").write_text(GATED_LAYERS)

    def step(*prefix):
        env = None if prefix else {**os.environ, **heap.profiling_variables(os.environ)}
        subprocess.run([sys.executable, *prefix, "layers.py"], cwd=folder, env=env, check=True, capture_output=True)
        return float((folder / "step").read_text())

    profiled = "-m", "rooflens", "profile", "run", "--tool", "torch", "--device", "cpu", "--", "python"
    pairs = [(step(*profiled), step()) for _ in range(7)]
    detail = f"{median(alone for _, alone in pairs) * 1e3:.0f} ms alone"
    yield "a profiled step, over the step alone", median(ours / alone for ours, alone in pairs), (0, 1.25), detail


def main():
    sections = {section.__name__: section for section in (nsys_sqlite, torch_trace, model_trace, csv_growth, recording)}
    scale = next((float(word) for word in sys.argv[1:] if word not in sections), 1)
    missed = False
    for name in [word for word in sys.argv[1:] if word in sections] or sections:
        with tempfile.TemporaryDirectory() as folder:
            missed |= report(sections[name](Path(folder), scale))
    sys.exit(missed)


if __name__ == "__main__":
    main()
