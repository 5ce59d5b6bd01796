"""Which profilers a target has, and the counters that they offer."""

from __future__ import annotations

import asyncio
import contextlib
import tempfile
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from rooflens.errors import CannotRun
from rooflens.model.profile_responses import Counter, CountersResponse, Profiler, ProfilersResponse
from rooflens.profilers.commands import counters, remedies
from rooflens.profilers.commands.options import Tool
from rooflens.service.hardware.devices import pick
from rooflens.service.jobs.runner import Runner, answer_of
from rooflens.service.requests import CountersRequest, ProfilersRequest
from rooflens.service.scope import Scope
from rooflens.worker import protocol
from rooflens.worker.protocol import DeviceKind, InstalledTools, SystemDevice

VENDORS: tuple[Tool, ...] = ("nsys", "ncu", "rocprofv3")

_FOR_DEVICE: dict[DeviceKind, tuple[Tool, ...]] = {"cuda": ("ncu", "nsys"), "rocm": ("rocprofv3",)}
_LISTING = "listing.txt"


@dataclass
class Machine:
    installed: InstalledTools
    device: SystemDevice

    def has(self, tool: str) -> bool:
        return tool == "torch" or any(each.name == tool for each in self.installed.profilers)

    def suited(self, of_kernel: bool) -> list[Tool]:
        """The profilers that suit the device, best first. For a command ncu is not first: it has too many launches."""
        vendors = _FOR_DEVICE.get(self.device.kind, ())
        return [*(vendors if of_kernel else reversed(vendors)), "torch"]

    def require(self, tool: str) -> None:
        if not self.has(tool):
            remedy = remedies.how_to_install(tool, self.installed.platform)
            raise CannotRun(f"{tool} is not on {self.installed.node}. {remedy}")


async def inspect_machine(runner: Runner) -> Machine:
    device = pick((await runner.survey()).devices, runner.options.device)[0]
    return Machine(await runner.ask(protocol.FindToolsJob(), InstalledTools), device)


async def list_profilers(_request: ProfilersRequest, _scope: Scope, runner: Runner) -> ProfilersResponse:
    return await installed_profilers(runner)


async def installed_profilers(runner: Runner) -> ProfilersResponse:
    answer, machine = ProfilersResponse(), await inspect_machine(runner)
    found = {each.name: each for each in machine.installed.profilers}
    for tool in VENDORS:
        answer.profilers.append(
            Profiler(tool, True, found[tool].path, found[tool].version)
            if tool in found
            else Profiler(tool, False, remedy=remedies.how_to_install(tool, machine.installed.platform))
        )
    python, torch = machine.installed.python.path, machine.installed.torch
    missing = None if torch else f"Run `{python} -m pip install torch`."
    answer.profilers.append(Profiler("torch", bool(torch), python if torch else None, torch, missing))
    answer.device, answer.preferred = machine.device.name, next(filter(machine.has, machine.suited(of_kernel=True)))
    return answer


async def list_counters(request: CountersRequest, _scope: Scope, runner: Runner) -> CountersResponse:
    machine = await inspect_machine(runner)
    tool = request.tool or ("ncu" if request.chip else machine.suited(of_kernel=True)[0])
    if tool not in ("ncu", "rocprofv3"):
        raise CannotRun(
            f"Counters come from ncu or rocprofv3, on a GPU, and not from {tool} on {machine.device.name}. "
            "Use a target that has one, or name an NVIDIA chip, as in --chip gh100."
        )
    machine.require(tool)
    found, wanted = await available_counters(runner, tool, request.chip), (request.match or "").lower()
    return CountersResponse(tool, [each for each in found if wanted in f"{each.name} {each.description or ''}".lower()])


async def available_counters(runner: Runner, tool: str, chip: str | None = None) -> list[Counter]:
    job = protocol.RunToolJob(tool, [protocol.ToolStep(counters.listing_arguments(tool, chip), _LISTING)])
    async with output_of(runner, job, "list its counters") as folder:
        text = (folder / _LISTING).read_text(errors="replace")
    if found := await asyncio.to_thread(counters.read_listing, tool, text):
        return found
    raise CannotRun(f"{tool} listed no counters. {remedies.explain(text[-2000:])}")


@contextlib.asynccontextmanager
async def output_of(runner: Runner, job: protocol.RunToolJob, purpose: str) -> AsyncIterator[Path]:
    """Runs a tool and yields its output folder. It is private and temporary: nsys exports hold the environment."""
    with tempfile.TemporaryDirectory(prefix="rooflens-") as folder:
        timeout = runner.options.timeout
        ran = answer_of(await runner.run(job, timeout, Path(folder)), protocol.ToolRan, timeout)
        if ran.export_failure:
            raise CannotRun(f"{job.tool} could not {purpose}. {remedies.explain(ran.export_failure)}")
        yield Path(folder, protocol.EXPORTED)
