"""Reads a saved report. A vendor's binary one goes through its tool, here or on a target."""

from __future__ import annotations

import asyncio
from dataclasses import asdict
from pathlib import Path

from rooflens.errors import CannotRun
from rooflens.model.profile import Profile
from rooflens.model.profile_responses import ProfileResponse
from rooflens.profilers import exports, reading
from rooflens.profilers.commands import remedies
from rooflens.service.jobs.runner import Runner
from rooflens.service.profile.result import fill
from rooflens.service.profile.tools import output_of
from rooflens.worker import protocol


async def analyze(answer: ProfileResponse, runner: Runner, path: Path, older: Path | None) -> None:
    found = await _read(path, runner)
    fill(answer, found, await _read(older, runner) if older else None, older.name if older else None)


def export_steps(tool: exports.Tool) -> list[protocol.ToolStep]:
    return [protocol.ToolStep(**asdict(step)) for step in exports.steps(tool, protocol.REPORT_MARK)]


async def _read(path: Path, runner: Runner) -> Profile:
    tool = reading.tool_for(path)
    if tool is None:
        return await asyncio.to_thread(reading.read, path)
    installed = await runner.ask(protocol.FindToolsJob(), protocol.InstalledTools)
    if all(each.name != tool for each in installed.profilers):
        remedy = remedies.how_to_install(tool, installed.platform)
        raise CannotRun(
            f"Only {tool} can open {path}, and it is not on {installed.node}. It needs no GPU. {remedy} "
            "With --target, one on another machine serves."
        )
    job = protocol.RunToolJob(tool, export_steps(tool), str(path.resolve()))
    async with output_of(runner, job, f"open {path}, which may be cut short or from a newer {tool}") as folder:
        return await asyncio.to_thread(exports.read_exported, tool, folder)
