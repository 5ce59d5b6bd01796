"""Which profilers a target has, and the counters that they offer."""

from __future__ import annotations

import asyncio
import contextlib
import tempfile
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path

from rooflens.analysis.answers import Answer
from rooflens.errors import CannotRun
from rooflens.profilers.commands import counters, remedies
from rooflens.profilers.commands.counters import Counter
from rooflens.profilers.commands.request import Tool
from rooflens.service.hardware import pick
from rooflens.service.runner import Runner, answer_of
from rooflens.worker import protocol
from rooflens.worker.protocol import Attached, DeviceKind, Toolbox

VENDORS: tuple[Tool, ...] = ("nsys", "ncu", "rocprofv3")

_FOR_DEVICE: dict[DeviceKind, tuple[Tool, ...]] = {"cuda": ("ncu", "nsys"), "rocm": ("rocprofv3",)}
_LISTING = "listing.txt"


@dataclass
class Profiler:
    name: str
    found: bool
    path: str | None = None
    version: str | None = None
    remedy: str | None = None


@dataclass
class Profilers(Answer):
    profilers: list[Profiler] = field(default_factory=list)
    device: str | None = None
    preferred: str | None = None  # for a decorated kernel


@dataclass
class Counters(Answer):
    tool: str | None = None
    counters: list[Counter] = field(default_factory=list)


@dataclass
class Machine:
    toolbox: Toolbox
    device: Attached

    def has(self, tool: str) -> bool:
        return tool == "torch" or any(each.name == tool for each in self.toolbox.profilers)

    def suited(self, of_kernel: bool) -> list[Tool]:
        """Best first. A whole program has too many launches for ncu to be its first choice."""
        vendors = _FOR_DEVICE.get(self.device.kind, ())
        return [*(vendors if of_kernel else reversed(vendors)), "torch"]

    def require(self, tool: str) -> None:
        if not self.has(tool):
            remedy = remedies.how_to_install(tool, self.toolbox.platform)
            raise CannotRun(f"{tool} is not on {self.toolbox.node}. {remedy}")


async def look_at(runner: Runner) -> Machine:
    device = pick((await runner.survey()).devices, runner.options.device)[0]
    return Machine(await runner.ask(protocol.FindTools(), Toolbox), device)


async def check(answer: Profilers, runner: Runner) -> None:
    machine = await look_at(runner)
    found = {each.name: each for each in machine.toolbox.profilers}
    for tool in VENDORS:
        answer.profilers.append(
            Profiler(tool, True, found[tool].path, found[tool].version)
            if tool in found
            else Profiler(tool, False, remedy=remedies.how_to_install(tool, machine.toolbox.platform))
        )
    python, torch = machine.toolbox.python.path, machine.toolbox.torch
    missing = None if torch else f"Run `{python} -m pip install torch`."
    answer.profilers.append(Profiler("torch", bool(torch), python if torch else None, torch, missing))
    answer.device, answer.preferred = machine.device.name, next(filter(machine.has, machine.suited(of_kernel=True)))


async def list_counters(
    answer: Counters, runner: Runner, tool: str | None, chip: str | None, match: str | None
) -> None:
    machine = await look_at(runner)
    tool = tool or ("ncu" if chip else machine.suited(of_kernel=True)[0])
    if tool not in ("ncu", "rocprofv3"):
        raise CannotRun(
            f"Counters come from ncu or rocprofv3, on a GPU, and not from {tool} on {machine.device.name}. "
            "Use a target that has one, or name an NVIDIA chip, as in --chip gh100."
        )
    machine.require(tool)
    answer.tool, wanted = tool, (match or "").lower()
    found = await available_counters(runner, tool, chip)
    answer.counters = [each for each in found if wanted in f"{each.name} {each.description or ''}".lower()]


async def available_counters(runner: Runner, tool: str, chip: str | None = None) -> list[Counter]:
    job = protocol.RunTool(tool, [protocol.ToolStep(counters.listing_arguments(tool, chip), _LISTING)])
    async with output_of(runner, job, "list its counters") as folder:
        text = (folder / _LISTING).read_text(errors="replace")
    if found := await asyncio.to_thread(counters.read_listing, tool, text):
        return found
    raise CannotRun(f"{tool} listed no counters. {remedies.explain(text[-2000:])}")


@contextlib.asynccontextmanager
async def output_of(runner: Runner, job: protocol.RunTool, purpose: str) -> AsyncIterator[Path]:
    """In a private folder, which goes afterwards: what nsys exports holds an environment."""
    with tempfile.TemporaryDirectory(prefix="rooflens-") as folder:
        timeout = runner.options.timeout
        ran = answer_of(await runner.run(job, timeout, Path(folder)), protocol.ToolRan, timeout)
        if ran.export_failure:
            raise CannotRun(f"{job.tool} could not {purpose}. {remedies.explain(ran.export_failure)}")
        yield Path(folder, protocol.EXPORTED)
