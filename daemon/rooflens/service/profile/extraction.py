"""Writes a benchmark of one of a profile's ops."""

from __future__ import annotations

from rooflens.analysis import units
from rooflens.errors import CannotRun
from rooflens.model.profile_responses import BenchmarkFile, BenchmarkResponse, ProfileResponse
from rooflens.service.benchmark_files import save
from rooflens.service.jobs.runner import Runner
from rooflens.service.requests import ExtractRequest
from rooflens.service.scope import Scope
from rooflens.worker import protocol
from rooflens.worker.protocol import TRY_CAPTURE, ExtractOpJob


def job_for(analysis: ProfileResponse, number: int, report: str) -> ExtractOpJob:
    operations = analysis.operations
    if not operations:
        raise CannotRun(f"{report} has no ops. Only a torch.profiler trace has them: record one with --tool torch.")
    if not 1 <= number <= len(operations):
        raise CannotRun(f"There is no op {number} in {report}. Give a number from 1 to {len(operations):,}.")
    found, op = operations[number - 1], analysis.recorded_ops[number - 1]
    if not op.name.startswith("aten::"):
        raise CannotRun(f"Op {number}, {op.name[:100]}, is not torch's own, so it has no reference. {TRY_CAPTURE}")
    if op.shapes is None:
        raise CannotRun(f"{report} has no shapes for {op.name[:100]}. Record it with record_shapes=True.")
    time = f"{units.count(found.calls, 'call')} of {units.nanoseconds(found.total_ns / found.calls)}"
    roof = f", at {units.percent(found.pct_roofline)} of the roof of {analysis.hardware}" if found.pct_roofline else ""
    source = "".join(f" Called from {line.path}:{line.line}." for line in found.locations[:1])
    faults = "" if found.kernels else " That time may include page faults, which a benchmark's repeated calls avoid."
    return ExtractOpJob(op, f"{op.name} in {report}: {time}{roof}.{faults}{source}")


async def write_benchmark(job: ExtractOpJob, runner: Runner) -> BenchmarkFile:
    written = await runner.ask(job, protocol.BenchmarkWritten)
    return BenchmarkFile(written.name, written.source, notes=written.notes)


async def extract(request: ExtractRequest, _scope: Scope, runner: Runner) -> BenchmarkResponse:
    """For an editor, which holds the analysis already."""
    benchmark = await write_benchmark(request.job, runner)
    save(benchmark, request.folder)
    return BenchmarkResponse(benchmark)
