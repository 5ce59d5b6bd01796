"""Benchmarks one file on one target: a clean process for each kernel and each point of its sweep."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Protocol

from rooflens.analysis.advice import advise
from rooflens.analysis.roofline import Timed, placed
from rooflens.analysis.summary import summarize
from rooflens.discovery.outline import outline
from rooflens.discovery.runnable import Runnable
from rooflens.errors import CannotRun
from rooflens.model.results import BenchReport, Result, SkippedKernel
from rooflens.service.baselines import shared_files
from rooflens.service.bench.compare import CannotPair, Comparer
from rooflens.service.bench.persist import RunRecorder, as_run
from rooflens.service.bench.selection import Selection
from rooflens.service.hardware.roofs import Roofs
from rooflens.service.jobs import failures
from rooflens.service.jobs.runner import Runner
from rooflens.service.options import JobOptions
from rooflens.store.runs import Run
from rooflens.targets.pool import Pool
from rooflens.targets.transcript import Transcript
from rooflens.worker import protocol
from rooflens.worker.common.rounds import BUDGET_FOR_SLOW_CALLS_SECONDS
from rooflens.worker.protocol import Case

_NOT_DEFINED = (
    "Importing the file did not define this kernel. It lies in a branch that was not taken "
    '(such as `if __name__ == "__main__"` or a test for a GPU), or in a function that nothing called.'
)


class Observer(Protocol):
    def progress(self, message: str, fraction: float) -> None: ...

    def output(self, text: str) -> None: ...

    def result(self, result: Result) -> None: ...

    def kernel(self, runs: list[Run], options: JobOptions) -> None:
        """All of one kernel's points have run. Part of a sweep would read as the whole of it."""


class FileRun:
    def __init__(
        self,
        pool: Pool,
        roofs: Roofs,
        selection: Selection,
        options: JobOptions,
        report: BenchReport,
        observer: Observer,
    ) -> None:
        self._roofs = roofs
        self._selection = selection
        self._options = options
        self._report = report
        self._observer = observer
        self._runner = Runner(pool, options, self._listen)
        self._path = str(selection.path)
        self._kernels = [selection.kernel] if selection.kernel else outline(selection.text).kernels
        self._cases: list[Case] = []
        self._team = shared_files.read(selection.path)
        self._comparer = Comparer(selection, options, self._team, self._run_pair, self._bench_past)
        self._recorder = RunRecorder(selection.path, self._team, self._comparer, report)
        self._job = protocol.BenchJob(
            path=self._path,
            root=str(selection.root),
            cwd=str(selection.cwd),
            buffers={**selection.other_buffers, self._path: selection.text},
            device=options.device,
            lines=[selection.kernel.first_line, selection.kernel.line] if selection.kernel else None,
            name=selection.name,
            sweep=selection.sweep,
        )

    async def run(self) -> set[str]:
        self._report.warnings += self._team.problems
        await self._comparer.prepare()
        self._job, transcript = await self._run_case(self._job)
        loaded = transcript.last(protocol.Loaded)
        if loaded is None:
            for case in self._cases_in_text():
                await self._add(self._failure(case, transcript), transcript)
            return set(self._selection.sweep)
        await self._account_for_undefined(transcript)
        for index, case in enumerate(loaded.cases):
            if index:
                self._job = replace(self._job, index=index)
                self._job, transcript = await self._run_case(self._job)
            await self._add(await self._result(case, self._job, transcript), transcript)
        return set(loaded.swept)

    async def _run_case(self, job: protocol.BenchJob) -> tuple[protocol.BenchJob, Transcript]:
        """Also returns the job as it finally ran."""
        transcript = await replace(self._runner, listen=partial(self._listen, job=job)).run(job, self._options.timeout)
        if restart := transcript.last(protocol.Restart):
            return await self._run_case(replace(job, startup_env=restart.startup_env))
        failed = transcript.last(protocol.Failed)
        if failed and failed.setup and not job.past:
            raise CannotRun(self._options.target.label + failed.message)
        return job, transcript

    async def _run_pair(self, job: protocol.PairJob) -> Transcript:
        # Two versions load, and then take turns for up to half a minute.
        timeout = 2 * self._options.timeout + BUDGET_FOR_SLOW_CALLS_SECONDS
        return await self._runner.run(job, timeout)

    async def _bench_past(self, job: protocol.BenchJob, beside: Run) -> Run:
        job, transcript = await self._run_case(job)
        loaded = transcript.last(protocol.Loaded)
        if loaded is None:
            raise CannotPair(failures.explain(transcript, self._options.timeout).message)
        if [case.params for case in loaded.cases] != [beside.result.params]:
            raise CannotPair(f"It does not define this kernel{' at this point' if loaded.cases else ''}.")
        return as_run(beside.point, await self._result(loaded.cases[0], job, transcript), job, transcript)

    async def _result(self, case: Case, job: protocol.BenchJob, transcript: Transcript) -> Result:
        measured, loaded = transcript.last(protocol.Measured), transcript.last(protocol.Loaded)
        if loaded and loaded.cases[job.index : job.index + 1] != [case]:
            message = "The file defined other kernels or sweep values when loaded again. Keep them fixed."
            return Result(case.name, case.function, self._path, case.line, case.params, "error", message=message)
        if measured is None:
            return self._failure(case, transcript)
        result = summarize(case, self._path, measured)
        kernel = self._kernel_of(case.line)
        if kernel and kernel.untimed_decorators:
            names = ", ".join(f"@{name}" for name in kernel.untimed_decorators)
            result.notes.insert(0, f"Measured without {names}: only decorators below the benchmark's are part of it.")
        if result.status == "ok" and result.median_us and measured.timing:
            cold, busy = measured.timing.cache == "cold", measured.timing.busy
            timed = Timed(result.median_us, measured.work, measured.device, cold, busy)
            result = placed(result, await self._roofs.place(timed, job.startup_env, self._runner.measure))
        result.advice = advise(result)
        return result

    def _failure(self, case: Case, transcript: Transcript) -> Result:
        ending = failures.explain(transcript, self._options.timeout)
        result = Result(case.name, case.function, self._path, case.line, case.params, ending.status)
        return replace(result, message=ending.message, frames=ending.frames, traceback=ending.traceback)

    def _cases_in_text(self) -> list[Case]:
        """For a file that did not load, and so could not say what it holds."""
        name = self._selection.name
        meant = [k for k in self._kernels if name is None or name in (k.function, k.function.rpartition(".")[2])]
        cases = [Case(k.function.rpartition(".")[2], k.function, k.first_line, {}) for k in meant]
        return cases or [Case(name or self._selection.path.name, name or "", 1, {})]

    async def _account_for_undefined(self, transcript: Transcript) -> None:
        selection = self._selection
        if not self._cases and selection.kernel:
            case = self._cases_in_text()[0]
            await self._add(
                Result(case.name, case.function, self._path, case.line, {}, "error", message=_NOT_DEFINED),
                transcript,
            )
        elif not self._cases and selection.name:
            known = [kernel.function for kernel in self._kernels]
            if selection.name in known:
                raise CannotRun(f"{selection.name} in {self._path} cannot run. {_NOT_DEFINED}")
            raise CannotRun(f"{self._path} has no kernel {selection.name!r}. It has: {', '.join(known) or 'none'}.")
        elif not selection.name:
            defined = {kernel.function for case in self._cases if (kernel := self._kernel_of(case.line))}
            self._report.skipped += [
                SkippedKernel(kernel.function, self._path, kernel.first_line, _NOT_DEFINED)
                for kernel in self._kernels
                if kernel.function not in defined
            ]

    def _kernel_of(self, line: int) -> Runnable | None:
        return next((kernel for kernel in self._kernels if kernel.first_line <= line <= kernel.line), None)

    def _identify(self, case: Case | Result) -> str:
        kernel = self._kernel_of(case.line)
        return kernel.id if kernel else case.function

    async def _add(self, result: Result, transcript: Transcript) -> None:
        kernel = self._identify(result)
        result.target = self._options.target.name
        result.notes += transcript.notes
        cases = [case for case in self._cases if self._identify(case) == kernel]
        await self._recorder.add(result, kernel, cases, self._job, transcript)
        self._report.results.append(result)  # only now: with its comparison cut short, it would pass for not slower
        self._observer.result(result)
        if kernel not in map(self._identify, self._cases[self._job.index + 1 :]):
            self._observer.kernel(await self._recorder.store(kernel), self._options)

    def _listen(self, event: protocol.Event, job: protocol.BenchJob | None = None) -> None:
        if isinstance(event, protocol.Loaded) and job and job.index == 0 and not job.past:
            self._cases = event.cases
        elif isinstance(event, protocol.Output):
            self._observer.output(event.text)
        elif isinstance(event, protocol.Stage):
            index, total = self._job.index, len(self._cases)
            subject = self._cases[index].name if total else self._selection.path.name
            position = f" ({index + 1} of {total})" if total > 1 else ""
            whose = "the baseline, " if job and job.past else ""
            self._observer.progress(
                f"{self._options.target.label}{subject}{position}: {whose}{event.name}", index / max(total, 1)
            )
