"""Runs a profiler on a kernel or a command, keeps its report and reads it."""

from __future__ import annotations

import asyncio
import shlex
from pathlib import Path

from rooflens.errors import CannotRun
from rooflens.model.profile import Profile
from rooflens.model.profile_responses import RecordingResponse
from rooflens.model.response import Response
from rooflens.profilers import exports, reading
from rooflens.profilers.commands import counters, remedies
from rooflens.profilers.commands.lines import command_line
from rooflens.profilers.commands.options import Tool
from rooflens.service.compiling import kernels
from rooflens.service.hardware.roofs import Roofs
from rooflens.service.jobs import failures
from rooflens.service.jobs.runner import Runner
from rooflens.service.partial_responses import keeping_errors
from rooflens.service.profile.analyze import export_steps
from rooflens.service.profile.attribution import attribute
from rooflens.service.profile.op_roofs import named_card
from rooflens.service.profile.operations import add_operations
from rooflens.service.profile.report_files import ReportFolder
from rooflens.service.profile.result import add_profile
from rooflens.service.profile.source_lines import find_places
from rooflens.service.profile.tools import Machine, available_counters, inspect_machine
from rooflens.service.requests import RecordRequest
from rooflens.service.scope import Scope
from rooflens.service.selection import select_one, unused_sweep
from rooflens.targets.transcript import Transcript
from rooflens.worker import protocol
from rooflens.worker.protocol import CaseSelector, SourceTree

_WARM = "The calls ran back to back, so the cache is warm. A benchmark's is cold, and its time may be longer."
_ENDED_BY_NSYS = (128 + 15, -15, 128 + 9)  # SIGTERM and SIGKILL on the target; Windows has no name for the latter
_UNSEEN = (
    "It sees only a Python program that imports torch, ends normally, and does not use torch.profiler itself. "
    "For one that does, give its own trace to `rooflens profile analyze`. "
)
_TUNED_HEAP = (
    "The program kept its freed memory, as a benchmark does, so by itself it may be slower. An op that allocates can "
    "still pay for page faults that the profiler causes: benchmark it for its own time."
)
_SLOWED = "The profiler's own work is in these times. Benchmark it for the real one."


class _NoReport(CannotRun):
    """The profiler itself failed to produce a report, so another profiler may succeed."""


async def record(request: RecordRequest, scope: Scope) -> Response:
    context, selector = scope.context, None
    near = (request.cwd and request.cwd.resolve()) or context.command_folder
    if request.command:
        if request.calls:
            raise CannotRun("--calls is for a kernel. A command runs once.")
        tree = context.command_tree(near)
    elif request.subject:
        selection = await select_one(request.subject, request, scope)
        tree, selector, near = selection.tree, selection.selector, request.subject.folder
    else:
        raise CannotRun("Name one kernel, as FILE.py::NAME, or put -- before a command.")
    outputs, tree.cwd = Path(tree.cwd), str(request.cwd.resolve()) if request.cwd else tree.cwd

    async def on_target(runner: Runner) -> RecordingResponse:
        recorder = _ProfileRecorder(request, tree, selector, runner, scope.roofs)
        with keeping_errors(recorder.answer):
            await recorder.run(outputs)
        return recorder.answer

    return await scope.on_each_target(request, on_target, near)


class _ProfileRecorder:
    def __init__(
        self, request: RecordRequest, tree: SourceTree, selector: CaseSelector | None, runner: Runner, roofs: Roofs
    ) -> None:
        self._roofs = roofs
        self.answer = RecordingResponse()
        self._runner = runner
        self._request = request
        self._tree = tree
        self._selector = selector
        self._command = request.command

    async def run(self, cwd: Path) -> None:
        """Records the profile. Output names are relative to `cwd`."""
        request, answer, possible = self._request, self.answer, self._request.possible_tools()
        # Reject bad options before waiting in a queue.
        named_card(request.hardware)
        command_line(possible[0], request, not self._command)
        answer.subject = shlex.join(self._command) or (self._selector.name if self._selector else None)
        reports = ReportFolder(Path(self._tree.root), cwd, request.output_dir, request.output)
        machine = await inspect_machine(self._runner)
        suited = [tool for tool in machine.suited(not self._command) if tool in possible] or possible
        installed = list(filter(machine.has, suited)) or suited[:1]
        *better, last = installed[:1] if self._command else installed  # a command is not run a second time unasked
        machine.require(last)
        if last != "torch" and "torch" in suited and any(word.endswith(".py") for word in self._command):
            answer.notes.append("For a roofline of each of PyTorch's ops, record this with --tool torch.")
        if not machine.has(suited[0]):
            answer.notes.append(f"{suited[0]} would tell more, and is not installed: see `rooflens profile check`.")
        for tool in better:
            try:
                return await self._with(tool, machine, reports)
            except _NoReport as failure:
                answer.notes.append(f"Another profiler stood in. {failure}")
        return await self._with(last, machine, reports)

    async def _with(self, tool: Tool, machine: Machine, reports: ReportFolder) -> None:
        answer, request = self.answer, self._request
        line = command_line(tool, request, not self._command)
        if tool == "rocprofv3" and request.counters:
            counters.require_known(request.counters, await available_counters(self._runner, tool))
        job = protocol.ProfileJob(
            tool, line.arguments, list(line.if_offered), self._tree, self._selector, self._command
        )
        job.device, job.is_on_cpu = self._runner.options.device, machine.device.kind == "cpu"
        job.calls = request.calls or (1 if tool == "ncu" else None)
        job.steps = export_steps(tool) if tool == "nsys" or tool == "ncu" else []
        job.lock = protocol.lock_name(machine.device.kind, machine.device.uuid) if self._command else None
        answer.tool, timeout = tool, self._runner.options.timeout + (request.duration or 0)
        with reports.incoming() as folder:
            transcript = await self._runner.run(job, timeout, fetched := folder / "fetched")
            if ran := self._outcome(transcript, timeout, (fetched / protocol.REPORT).is_dir()):
                kept = reports.keep(fetched / protocol.REPORT, self._report_name, tool == "rocprofv3")
                answer.report = str(kept[0])
                if (reports_written := sum(each.suffix == kept[0].suffix for each in kept)) > 1:
                    answer.notes.append(f"{reports_written} reports were written, and this is the largest.")
                compiled = [each for each in transcript.events if isinstance(each, protocol.CompiledKernel)]
                await asyncio.to_thread(kernels.of_events, compiled)  # which caches them, for ncu's lines
                found = await asyncio.to_thread(_read, tool, kept[0], fetched / protocol.EXPORTED, ran)
                found.waits_after_calls = bool(self._selector)  # rocprofv3's report cannot say so itself
                add_profile(answer, found)
                await add_operations(
                    answer, found, request.hardware, [Path(self._tree.root)], self._runner, self._roofs
                )
                answer.calls = answer.calls if request.records_whole_calls(tool) else None
                answer.notes += [*line.notes, *transcript.notes]
                answer.ranges = [each for each in answer.ranges if each.name != protocol.CAPTURE_RANGE]
        attribute(answer.kernels, answer.sources)

    def _outcome(self, transcript: Transcript, timeout: float, has_report: bool) -> protocol.ToolRan | None:
        """The profiler's outcome. None if the kernel or the command failed and left no report to read."""
        answer, tool = self.answer, self.answer.tool
        ran, failed, captured = (
            transcript.last(protocol.ToolRan),
            transcript.last(protocol.Failed),
            transcript.last(protocol.Captured),
        )
        answer.sources.update(transcript.sources())
        if loaded := transcript.last(protocol.Loaded):
            answer.subject, answer.params = loaded.cases[0].name, loaded.cases[0].params
            answer.warnings[:] = unused_sweep(self._request, answer.params)
        if failed and failed.setup:
            raise CannotRun(failed.message)
        is_the_tools_fault = ran and not has_report and remedies.is_the_tools_fault(ran.log)
        if not is_the_tools_fault and (failed or ran is None or (loaded and not captured)):
            ending = failures.explain(transcript, timeout)
            if ran and not failed:
                ending.message = f"It crashed under {tool}, with status {ran.returncode}. {remedies.explain(ran.log)}"
            answer.message = answer.error = ending.message
            answer.frames = ending.frames
            return None
        assert ran
        missing = ran.returncode and failures.missing_module(self._command, ran.log, self._runner.options.target)
        cause = missing or remedies.explain(ran.log)
        exited = f"The command exited with status {ran.returncode}. {cause}"
        if not has_report:
            if self._command and tool == "torch" and ran.returncode > 0:  # its own error is the cause
                raise CannotRun(exited)
            raise _NoReport(f"{tool} wrote no report. {_UNSEEN if tool == 'torch' else ''}{cause}")
        if captured:
            answer.calls, on_gpu = captured.calls, captured.device.kind != "cpu"
            answer.notes += captured.notes + [_WARM if on_gpu else _SLOWED] * (tool != "ncu")
        else:
            answer.returncode = ran.returncode
            answer.notes += [_TUNED_HEAP] if ran.has_tuned_heap else []
            if ran.returncode and not (self._request.duration and ran.returncode in _ENDED_BY_NSYS):
                answer.message = exited
        return ran

    @property
    def _report_name(self) -> str:
        scripts = [word for word in self._command if word.endswith(".py")]
        return Path([*scripts, *self._command][0]).stem if self._command else self.answer.subject or ""


def _read(tool: Tool, report: Path, exported: Path, ran: protocol.ToolRan) -> Profile:
    try:
        if tool != "nsys" and tool != "ncu":
            return reading.read(report)
        if ran.export_failure or not exported.is_dir():
            raise _NoReport(
                f"{tool} could not read its own report. {remedies.explain(ran.export_failure or report.name)}"
            )
        return exports.read_exported(tool, exported, find_places)
    except CannotRun as error:
        raise type(error)(f"{error} The report is kept as {report}.") from error
