"""Runs one call of a kernel under NVIDIA's compute-sanitizer, and reads what it found."""

from __future__ import annotations

import os
import pickle
import re
import subprocess
import tempfile

from rooflens.worker.common.paths import editor_path
from rooflens.worker.common.tools import find_tool
from rooflens.worker.devices import choose, open_device
from rooflens.worker.loading.cases import load, offer_device
from rooflens.worker.loading.workspace import Workspace
from rooflens.worker.profiling.running import python_calling
from rooflens.worker.protocol import Hazard, HazardKind, Location, TrialsJob

KINDS: dict[str, HazardKind] = {"memcheck": "size", "racecheck": "race", "initcheck": "undefined"}
NOT_INSTALLED = (
    "compute-sanitizer is not installed. It comes with the CUDA toolkit, or pip's nvidia-cuda-sanitizer-api."
)
MOST_FINDINGS = 3

_SUMMARIES = {"memcheck": "accesses out of bounds", "racecheck": "threads race", "initcheck": "reads unwritten memory"}
_PREFIX = "========="
_FINDING = re.compile(r"Invalid __\w+__ .*|Uninitialized __\w+__ .*|Error: Race reported between \w+ access")
_PLACE = re.compile(r" in ([^\n]+?\.\w+):(\d+)")
_JOB, _LOG, _DONE = "job", "log", "done"


class SanitizerFailed(Exception):
    """The message says why."""


def find() -> str | None:
    return find_tool("compute-sanitizer")


def run(program: str, tool: str, job: TrialsJob, scratch: str, seconds: float) -> list[Hazard]:
    folder = tempfile.mkdtemp(dir=scratch)
    with open(os.path.join(folder, _JOB), "wb") as file:
        pickle.dump(job, file)
    log = os.path.join(folder, _LOG)
    options = ["--tool", tool, "--log-file", log, "--strip-paths", "no", "--show-backtrace", "no"]
    # torch's allocator would hide a stray access inside one of its own large blocks.
    options += ["--padding", "256", "--report-api-errors", "no"] if tool == "memcheck" else []
    env = {**os.environ, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    command = [program, *options, *python_calling(__name__, folder)]
    try:
        done = subprocess.run(
            command, env=env, capture_output=True, text=True, errors="replace", timeout=max(seconds, 1)
        )
    except subprocess.TimeoutExpired:
        raise SanitizerFailed(f"compute-sanitizer's {tool} did not end in time. Use a smaller size.") from None
    with open(log, "a+", errors="replace") as report:
        report.seek(0)
        text = report.read()
    hazards = read_report(text, tool, folder)
    if not hazards and (not os.path.exists(os.path.join(folder, _DONE)) or f"{_PREFIX} Error: " in text):
        errors = re.findall(rf"{_PREFIX} Error: (.*)", text) or done.stderr.strip().splitlines()[-1:] or ["no output"]
        raise SanitizerFailed(f"compute-sanitizer's {tool} could not run the kernel: {errors[0]:.300}")
    return hazards


def read_report(text: str, tool: str, scratch: str) -> list[Hazard]:
    """One hazard for each line of source. What torch's own kernels read is left out, as they often copy padding."""
    hazards: dict[str, Hazard] = {}
    for record in re.split(rf"(?m)^{_PREFIX}\s*$|^(?={_PREFIX} \S)", text):
        lines = [line.removeprefix(_PREFIX).strip() for line in record.strip().splitlines()]
        finding = _FINDING.match(lines[0]) if lines else None
        where = " ".join(lines[:3]).partition(" by thread")[0]
        if finding and not (tool != "memcheck" and "at::" in where):
            place = _PLACE.search(where)
            frames = [Location(editor_path(place[1], scratch), int(place[2]))] if place else []
            advice = "" if place else " For its line, compile with -lineinfo."
            message = f"compute-sanitizer's {tool} reports: {_PLACE.sub(_short, where):.400}.{advice}"
            hazards.setdefault(ascii(frames), Hazard(KINDS[tool], _SUMMARIES[tool], message, frames))
    return list(hazards.values())[:MOST_FINDINGS]


def main(folder: str) -> None:
    """The program that the sanitizer runs. Its parent holds the device's lock."""
    with open(os.path.join(folder, _JOB), "rb") as file:
        job: TrialsJob = pickle.load(file)
    device = open_device(choose(job.device))
    device.activate()
    offer_device(device, job.selector)
    build = load(job.selector, Workspace(job.tree, job.selector.path, folder, lambda _: None))[job.selector.index].build
    assert build
    benchmark = build(device)
    benchmark.make_inputs(0, save=False).bind(benchmark.function)()
    device.synchronize()
    os.mkdir(os.path.join(folder, _DONE))


def _short(place: re.Match[str]) -> str:
    return f" in {os.path.basename(place[1])}:{place[2]}"
