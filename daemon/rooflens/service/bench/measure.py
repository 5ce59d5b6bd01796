"""The first step of a benchmark: runs one case, and places its time under the roofs. Nothing is compared or kept."""

from __future__ import annotations

import asyncio
import statistics
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timezone

from rooflens.analysis.advice import advise
from rooflens.analysis.roofline import Timed, placed
from rooflens.analysis.sizes import smaller_sizes
from rooflens.analysis.summary import summarize
from rooflens.analysis.units import duration
from rooflens.errors import CannotRun
from rooflens.model.results import Result
from rooflens.profilers.kineto.kernel_time import KernelTime, read_kernel_time
from rooflens.service.bench import skipping
from rooflens.service.compiling import kernels
from rooflens.service.hardware.ceilings import Measure
from rooflens.service.hardware.roofs import Roofs
from rooflens.service.jobs import failures
from rooflens.service.jobs.runner import Runner
from rooflens.store.runs import Point, Run, RunRecord
from rooflens.store.snapshots import Snapshot
from rooflens.targets.transcript import Transcript
from rooflens.worker.protocol import (
    NO_LAUNCH,
    PROFILING,
    BenchJob,
    Case,
    Event,
    Failed,
    Loaded,
    Measured,
    ProfiledPass,
    Skipped,
    Stage,
    TimedOnly,
    Timing,
)

MOST_WORK_PER_MEDIAN = 1.5  # on one stream, allowing for a slower clock under the profiler

_UNSEEN_STREAM = (
    "Checked, not timed: it has {} of work on a stream that the timer's events do not see. Begin it with "
    "side.wait_stream(current), and end it with current.wait_stream(side)."
)
_NO_GPU = "Its launcher asks for a GPU. "
_CHANGED = "The file defined other kernels or sweep values when loaded again. Keep them fixed."


class Measurer:
    def __init__(self, runner: Runner, roofs: Roofs) -> None:
        self.runner = runner
        self._roofs = roofs

    async def run(self, job: BenchJob, listen: Callable[[Event], None]) -> Transcript:
        options, runner = self.runner.options, replace(self.runner, listen=listen)
        job = replace(job, timeout=options.timeout)
        transcript = await runner.run(job, options.timeout)
        failed = transcript.last(Failed)
        if failed and failed.may_need_gpu and job.selector.fake_cuda == "never":
            again = replace(job, selector=replace(job.selector, fake_cuda="for_triton"))
            transcript = await runner.run(again, options.timeout)
            if (second := transcript.last(Failed)) and second.message == NO_LAUNCH:
                transcript.events.append(failed)  # plain torch that asks for a GPU is never timed on the CPU
        if failed and failed.setup and not job.tree.past:
            got_no_gpu = options.target.asks_for_gpu and failed.message.startswith("There is no device")
            raise CannotRun(options.target.label + (_NO_GPU if got_no_gpu else "") + failed.message)
        return transcript

    async def result(self, case: Case, job: BenchJob, transcript: Transcript) -> Result:
        path, index = job.selector.path, job.selector.index
        measured, loaded = transcript.last(Measured), transcript.last(Loaded)
        if loaded and loaded.cases[index : index + 1] != [case]:
            return failed_result(case, path, failures.JobFailure("error", _CHANGED, []))
        if skipped := transcript.last(Skipped):
            return skipped_result(case, path, skipped)
        measured = measured or _timed_before_memory_ran_out(transcript)
        if measured is None:
            return failed_result(case, path, failures.explain(transcript, self.runner.options.timeout))
        measured = await with_machine_code(_with_kernel_time(measured, transcript))
        return await placed_result(case, path, measured, self._roofs, transcript.startup_env, self.runner.measure)


async def with_machine_code(measured: Measured, caches: bool = True) -> Measured:
    done = measured.activity
    if not (done and done.code):
        return measured
    notes = dict.fromkeys([*measured.notes, *(note for code in done.code.values() for note in code.notes)])
    resources = await asyncio.to_thread(kernels.of_activity, done, caches)
    return replace(measured, activity=replace(done, resources=resources), notes=list(notes))


def _with_kernel_time(measured: Measured, transcript: Transcript) -> Measured:
    if measured.timing is None or Stage(PROFILING) not in transcript.events:
        return measured
    reason = "The profiler crashed or did not finish."
    if profiled := transcript.last(ProfiledPass):
        try:
            return _checked_against(read_kernel_time(profiled), measured, measured.timing)
        except CannotRun as error:
            reason = str(error)
    return replace(measured, notes=[*measured.notes, f"There is no kernel time from the device's timestamps. {reason}"])


def _checked_against(found: KernelTime, measured: Measured, timing: Timing) -> Measured:
    """Events on the current stream miss work that the host waited for on another, and the worker cannot always tell."""
    median_us = statistics.median(timing.kernel.samples_us)
    if timing.kernel.clock == "events" and found.busiest_stream_us > MOST_WORK_PER_MEDIAN * median_us:
        return replace(measured, timing=None, not_timed=_UNSEEN_STREAM.format(duration(found.busiest_stream_us)))
    return replace(measured, timing=replace(timing, kernel_us=found.us))


def _timed_before_memory_ran_out(transcript: Transcript) -> Measured | None:
    timed = transcript.last(TimedOnly)
    return timed.measured if timed and failures.ran_out_of_memory(transcript) else None


async def placed_result(
    case: Case, path: str, measured: Measured, roofs: Roofs, env: dict[str, str], measure: Measure
) -> Result:
    result = summarize(case, path, measured)
    if result.status == "ok" and result.time_us and measured.timing and not result.is_disturbed:
        cold, busy = measured.timing.cache == "cold", measured.timing.busy
        timed = Timed(result.time_us, measured.work, measured.device, cold, busy)
        result = placed(result, await roofs.place(timed, env, measure))
    result.advice, result.measured_at = advise(result), _now()
    return result


def failed_result(case: Case, path: str, failure: failures.JobFailure) -> Result:
    result = Result(case.name, case.function, path, case.line, case.params, failure.status, problem=case.problem)
    result.message, result.frames, result.traceback = failure.message, failure.frames, failure.traceback
    result.measured_at = _now()
    return result


def skipped_result(case: Case, path: str, skipped: Skipped) -> Result:
    result = failed_result(case, path, failures.JobFailure("ok", skipping.message(skipped), []))
    return replace(result, skipped=True, is_reference=case.is_reference)


def as_run(point: Point, result: Result, job: BenchJob, transcript: Transcript) -> Run:
    path, measured = job.selector.path, transcript.last(Measured)
    snapshot = Snapshot(path, {path: job.tree.buffers[path], **transcript.sources()}, transcript.stamps())
    record = RunRecord(result, measured.effects if measured else None, transcript.startup_env)
    record.sweep, record.ref = job.selector.sweep, job.selector.ref
    record.data_stamps = transcript.stamps(is_versioned=False)
    if skipped := transcript.last(Skipped):
        record.smaller_sizes = smaller_sizes(skipped.sizes, skipped.excess)
    return Run(point, record, snapshot)


def _now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")
