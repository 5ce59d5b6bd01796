"""Benchmarks one file on one target. Each case is measured, then compared, then recorded."""

from __future__ import annotations

import contextlib
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from rooflens.analysis.comparison import setup
from rooflens.discovery.runnable import Runnable
from rooflens.errors import CannotRun
from rooflens.model.results import NOT_COMPARED, BenchReport, Result, SkippedKernel
from rooflens.service.baselines import shared_files
from rooflens.service.bench.compare import BaselineChoice, Candidate, Comparer
from rooflens.service.bench.freshness import KernelRuns
from rooflens.service.bench.hazards import HazardSearch
from rooflens.service.bench.measure import Measurer, as_run, failed_result
from rooflens.service.bench.ranking import MeasuredCase
from rooflens.service.bench.record import RunRecorder
from rooflens.service.bench.skipping import Skipper
from rooflens.service.jobs import failures
from rooflens.service.jobs.runner import Runner
from rooflens.service.jobs.workers import OneWorker
from rooflens.service.options import JobOptions
from rooflens.service.scope import Scope
from rooflens.service.selection import Selection, no_such_kernel
from rooflens.store.database import StoreUnavailable
from rooflens.store.runs import Point, Run
from rooflens.targets.transcript import Transcript
from rooflens.worker import protocol
from rooflens.worker.protocol import Case

MANY_POINTS = 8  # in a sweep this long, a kernel that settles at once gets a short warm-up
RECENT_POINTS = 4  # any of which may show that, since noise makes some look slow to settle

_NOT_DEFINED = (
    "Importing the file did not define this kernel. It lies in a branch that was not taken "
    '(such as `if __name__ == "__main__"` or a test for a GPU), or in a function that nothing called.'
)


class FileRun:
    def __init__(
        self, selection: Selection, against: BaselineChoice, options: JobOptions, scope: Scope, report: BenchReport
    ) -> None:
        self.options = options
        self.swept: set[str] = set()  # the keys of the sweep that some case took, or might have if the file had loaded
        self._selection = selection
        self._scope = scope
        self._report = report
        self._observer = scope.context.observer
        self._path = selection.selector.path
        self._job = protocol.BenchJob(selection.tree, selection.selector, options.device)
        self._cases: list[Case] = []
        self._done: dict[int, MeasuredCase] = {}  # by index
        self._first_transcript = Transcript()
        self._settled_at_once: dict[str, list[bool]] = defaultdict(list)  # by kernel, for each of its points
        self._id = uuid.uuid4().hex

        self._team = shared_files.read(selection.path)
        self._skipper = Skipper(selection.selector, options.timeout)
        self._comparer = Comparer(selection, against, self._team, self._measurer(options, 0), scope.store)
        self._recorder = RunRecorder(selection.path, self._team, scope.store)
        self._search = HazardSearch(options, scope.store)
        self._recorded: list[list[Run]] = []  # a list for each kernel

    @property
    def measured(self) -> list[MeasuredCase]:
        """In the file's order. A case is here only once it is compared, or it could pass for not slower."""
        return [self._done[index] for index in sorted(self._done)]

    async def measure(self, workers: OneWorker) -> None:
        self._report.warnings += self._team.problems
        await self._comparer.prepare()
        await workers.run(self.options, self._measure_first)
        rest = [index for index in range(len(self._cases)) if index not in self._done]
        await workers.each(rest, lambda index: workers.run(self.options, partial(self._measure_case, index)))

    async def find_hazards(self, workers: OneWorker) -> None:
        async def search(number: int, options: JobOptions) -> None:
            batch = self._recorded[number]
            runner = Runner(self._scope.pool, options, sweep=self._sweep_name(batch[0].point.kernel))
            on_start = partial(self._report_trials, number / len(self._recorded))
            async for run in self._search.search(batch, runner, on_start):
                await self.amend([run])

        await workers.each(range(len(self._recorded)), lambda n: workers.run(self.options, partial(search, n)))

    async def amend(self, changed: list[Run]) -> None:
        """Stores and shows what has been added to these results, where they are this file's."""
        for batch in self._recorded:
            if own := [run for run in changed if any(run is each for each in batch)]:
                with self._warning_of_store():
                    await self._recorder.amend(own)
                self._observer.kernel(KernelRuns(batch), self.options)

    def _report_trials(self, fraction: float, result: Result) -> None:
        self._observer.progress(f"{self.options.target.label}{result.name}: looking for hazards", fraction)
        self._observer.stage(self.options.target.name, self._identify(result), protocol.Stage("looking for hazards"))

    async def _measure_first(self, options: JobOptions) -> None:
        """The first job also says which cases the file has."""
        started, measurer = time.monotonic(), self._measurer(options, 0)
        transcript = await measurer.run(replace(self._job, device=options.device), self._listen_for_cases)
        if transcript.last(protocol.Loaded) is None:
            self._cases, self.swept = self._cases_in_text(), set(self._job.selector.sweep)
            for index, case in enumerate(self._cases):
                await self._add(index, await measurer.result(case, self._job, transcript), transcript, measurer)
            return
        if failure := self._account_for_undefined():
            self._cases = self._cases_in_text()[:1]
            await self._add(0, failed_result(self._cases[0], self._path, failure), transcript, measurer)
            return
        sweep = {k: values for k, values in self._job.selector.sweep.items() if any(k in c.params for c in self._cases)}
        tree = replace(self._job.tree, startup_env=transcript.startup_env)
        self._job = replace(self._job, tree=tree, selector=replace(self._job.selector, sweep=sweep))
        self.swept, self._first_transcript = set(sweep), transcript
        if self._cases:
            await self._take_result(0, transcript, self._measurer(options, 0), started)

    async def _measure_case(self, index: int, options: JobOptions) -> None:
        case, measurer, started = self._cases[index], self._measurer(options, index), time.monotonic()
        job = replace(self._job_for(index), device=options.device)
        if skipped := self._skipper.reason_to_skip(case):
            first = self._first_transcript
            sources = [each for each in first.events if isinstance(each, (protocol.Source, protocol.FileStamp))]
            transcript = Transcript([*sources, skipped], startup_env=first.startup_env)
            await self._add(index, await measurer.result(case, job, transcript), transcript, measurer)
            return
        kernel = self._identify(case)
        is_long = len(self._cases_of(kernel)) >= MANY_POINTS
        job.settles_at_once = is_long and any(self._settled_at_once[kernel][-RECENT_POINTS:])
        await self._take_result(index, await measurer.run(job, measurer.runner.listen), measurer, started)

    async def _take_result(self, index: int, transcript: Transcript, measurer: Measurer, started: float) -> None:
        case, measured = self._cases[index], transcript.last(protocol.Measured)
        result = await measurer.result(case, self._job_for(index), transcript)
        is_on_cpu = result.device is not None and result.device.kind == "cpu"
        self._skipper.add(case, transcript.last(protocol.Skipped), time.monotonic() - started if is_on_cpu else 0.0)
        timing = measured.timing if measured else None
        self._settled_at_once[self._identify(case)].append(timing is not None and timing.settled_at_once)
        await self._add(index, result, transcript, measurer)

    async def _add(self, index: int, result: Result, transcript: Transcript, measurer: Measurer) -> None:
        kernel, runnable, job = self._identify(result), self._kernel_of(result.line), self._job_for(index)
        result.target = self.options.target.name
        result.notes += transcript.notes
        if runnable and runnable.untimed_decorators and result.device:
            names = ", ".join(f"@{name}" for name in runnable.untimed_decorators)
            result.notes.insert(0, f"Measured without {names}: only decorators below the benchmark's are part of it.")
        cases, rivals = self._cases_of(kernel), self._rivals(result)
        needs_name = any(case.is_one_of_many for case in rivals)
        run = as_run(Point.of(result, kernel, needs_name), result, job, transcript)
        await self._recorder.add_commit(run)

        if setup(result) and len(rivals) > 1:
            result.notes.append(f"{NOT_COMPARED}: another point has the same name and values. Give each its own.")
        elif setup(result):
            with self._warning_of_store():
                await self._comparer.on(measurer).compare(Candidate(run, cases, needs_name))
        await self._search.add(run, job, transcript)
        measured = transcript.last(protocol.Measured)
        self._done[index] = MeasuredCase(self._cases[index], job, run, measured.output_sample if measured else None)
        self._observer.result(result)

        batch = [each.run for each in self.measured if each.run.point.kernel == kernel]
        if len(batch) == len(cases):
            comparable = [each for each in batch if setup(each.result) and len(self._rivals(each.result)) == 1]
            with self._warning_of_store():
                await self._recorder.record(batch, comparable)
            self._observer.kernel(KernelRuns(batch), self.options)
            self._recorded.append(batch)

    def _job_for(self, index: int) -> protocol.BenchJob:
        return replace(self._job, selector=replace(self._job.selector, index=index))

    def _measurer(self, options: JobOptions, index: int) -> Measurer:
        sweep = self._sweep_name(self._identify(self._cases[index])) if self._cases else None
        return Measurer(Runner(self._scope.pool, options, partial(self._listen, index), sweep=sweep), self._scope.roofs)

    def _sweep_name(self, kernel: str) -> str | None:
        return f"{self._id} {kernel}" if len(self._cases_of(kernel)) > 2 else None

    def _cases_of(self, kernel: str) -> list[Case]:
        return [case for case in self._cases if self._identify(case) == kernel]

    def _rivals(self, result: Result) -> list[Case]:
        """The cases that the history cannot tell from this one, with itself."""
        cases = self._cases_of(self._identify(result))
        return [case for case in cases if (case.name, case.params) == (result.name, result.params)]

    def _cases_in_text(self) -> list[Case]:
        """For a file that did not load, and so could not say what it holds."""
        selector = self._selection.selector
        name, problem = selector.name, selector.task.path if selector.task else selector.problem
        cases = [
            Case(each.function.rpartition(".")[2], each.function, each.first_line, {}, problem=problem)
            for each in self._selection.kernels
        ]
        meant = [case for case in cases if name in (None, case.name, case.function)]
        return meant or [Case(name or self._selection.path.name, name or "", 1, {})]

    def _account_for_undefined(self) -> failures.JobFailure | None:
        """Returns the failure of a kernel that was chosen by its lines."""
        selector, kernels = self._selection.selector, self._selection.kernels
        if not self._cases and selector.lines:
            return failures.JobFailure("error", _NOT_DEFINED, [])
        if not self._cases and selector.name:
            if any(kernel.function == selector.name for kernel in kernels):
                raise CannotRun(f"{selector.name} in {self._path} cannot run. {_NOT_DEFINED}")
            raise no_such_kernel(self._selection.path, selector.name, [kernel.id for kernel in kernels])
        if not selector.name:
            defined = {kernel.function for case in self._cases if (kernel := self._kernel_of(case.line))}
            self._report.skipped += [
                SkippedKernel(kernel.function, self._path, kernel.first_line, _NOT_DEFINED)
                for kernel in kernels
                if kernel.function not in defined
            ]
        return None

    def _kernel_of(self, line: int) -> Runnable | None:
        return next((kernel for kernel in self._selection.kernels if kernel.first_line <= line <= kernel.line), None)

    def _identify(self, case: Case | Result) -> str:
        kernel = self._kernel_of(case.line)
        return kernel.id if kernel else case.function

    def _listen_for_cases(self, event: protocol.Event) -> None:
        if isinstance(event, protocol.Loaded):
            self._cases = event.cases
        self._listen(0, event)

    def _listen(self, index: int, event: protocol.Event) -> None:
        label = self.options.target.label
        if isinstance(event, protocol.Output):
            self._observer.output(event.text, label)
        elif isinstance(event, protocol.Stage):
            total, kernels = len(self._cases), self._selection.kernels
            unloaded = kernels[0].function if len(kernels) == 1 else self._selection.path.name
            subject = self._cases[index].name if total else unloaded
            self._observer.stage(self.options.target.name, self._identify(self._cases[index]) if total else None, event)
            position = f" ({index + 1} of {total})" if total > 1 else ""
            self._observer.progress(f"{label}{subject}{position}: {event.name}", len(self._done) / max(total, 1))

    @contextlib.contextmanager
    def _warning_of_store(self) -> Iterator[None]:
        try:
            yield
        except StoreUnavailable as error:
            self._report.warnings.append(f"Results are neither kept nor compared with their history: {error}")
