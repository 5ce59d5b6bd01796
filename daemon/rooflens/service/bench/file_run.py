"""Benchmarks one file on one target. Each case is measured in a clean process, then compared, then recorded.

The search for hazards comes last.
"""

from __future__ import annotations

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from rooflens.analysis.comparison import setup
from rooflens.discovery.runnable import Runnable
from rooflens.errors import CannotRun
from rooflens.model.results import BenchReport, Result, SkippedKernel
from rooflens.service.baselines import shared_files
from rooflens.service.bench.compare import BaselineChoice, Candidate, Comparer
from rooflens.service.bench.freshness import KernelRuns
from rooflens.service.bench.hazards import HazardSearch
from rooflens.service.bench.measure import Measurer, as_run, failed_result
from rooflens.service.bench.record import RunRecorder
from rooflens.service.bench.skipping import Skipper
from rooflens.service.jobs import failures
from rooflens.service.jobs.runner import Runner
from rooflens.service.options import JobOptions
from rooflens.service.scope import Scope
from rooflens.service.selection import Selection, no_such_kernel
from rooflens.store.database import StoreUnavailable
from rooflens.store.runs import Point, Run
from rooflens.targets.transcript import Transcript
from rooflens.worker import protocol
from rooflens.worker.protocol import Case

_NOT_DEFINED = (
    "Importing the file did not define this kernel. It lies in a branch that was not taken "
    '(such as `if __name__ == "__main__"` or a test for a GPU), or in a function that nothing called.'
)


class FileRun:
    def __init__(
        self, selection: Selection, against: BaselineChoice, options: JobOptions, scope: Scope, report: BenchReport
    ) -> None:
        """Results go into `report` as they come, so that a run which is cut short keeps them."""
        self._selection = selection
        self._options = options
        self._report = report
        self._observer = scope.context.observer
        self._path = selection.selector.path
        self._job = protocol.BenchJob(selection.tree, selection.selector, options.device)
        self._cases: list[Case] = []
        self._runs: dict[str, list[Run]] = defaultdict(list)  # by kernel, until its last point
        self._comparable: dict[str, list[Run]] = defaultdict(list)

        self._team = shared_files.read(selection.path)
        self._measurer = Measurer(Runner(scope.pool, options, self._listen), scope.roofs)
        self._comparer = Comparer(selection, against, self._team, self._measurer, scope.store)
        self._recorder = RunRecorder(selection.path, self._team, scope.store)
        self._search = HazardSearch(self._measurer.runner, scope.store)
        self._recorded: list[list[Run]] = []  # a list for each kernel

    async def run(self) -> set[str]:
        """Returns the keys of the sweep that some case took, or might have if the file had loaded."""
        self._report.warnings += self._team.problems
        await self._comparer.prepare()
        started = time.monotonic()
        transcript = await self._measurer.run(self._job, self._listen_for_cases)
        if transcript.last(protocol.Loaded) is None:
            self._cases = self._cases_in_text()
            for index, case in enumerate(self._cases):
                self._job = replace(self._job, selector=replace(self._job.selector, index=index))
                await self._add(await self._measurer.result(case, self._job, transcript), transcript)
            return set(self._selection.selector.sweep)

        await self._account_for_undefined(transcript)
        sweep = {k: values for k, values in self._job.selector.sweep.items() if any(k in c.params for c in self._cases)}
        tree = replace(self._job.tree, startup_env=transcript.startup_env)
        skipper = Skipper(self._selection.selector, self._options.timeout)
        for index, case in enumerate(self._cases):
            self._job = replace(self._job, tree=tree, selector=replace(self._job.selector, index=index, sweep=sweep))
            if skipped := skipper.reason_to_skip(case):
                sources = [
                    each for each in transcript.events if isinstance(each, (protocol.Source, protocol.FileStamp))
                ]
                transcript = Transcript([*sources, skipped], startup_env=transcript.startup_env)
            elif index:
                started = time.monotonic()
                transcript = await self._measurer.run(self._job, self._listen)
            result = await self._measurer.result(case, self._job, transcript)
            if not skipped:
                is_on_cpu = result.device is not None and result.device.kind == "cpu"
                skipper.add(case, transcript.last(protocol.Skipped), time.monotonic() - started if is_on_cpu else 0.0)
            await self._add(result, transcript)
        await self._find_hazards()
        return set(sweep)

    async def _find_hazards(self) -> None:
        """After all of the file's figures, which are what the user is waiting for."""
        for number, batch in enumerate(self._recorded):
            async for run in self._search.search(batch, partial(self._report_trials, number / len(self._recorded))):
                with self._warning_of_store():
                    await self._recorder.amend(run)
                self._observer.kernel(KernelRuns(batch), self._options)

    def _report_trials(self, fraction: float, result: Result) -> None:
        self._observer.progress(f"{self._options.target.label}{result.name}: looking for hazards", fraction)

    async def _add(self, result: Result, transcript: Transcript) -> None:
        kernel, runnable = self._identify(result), self._kernel_of(result.line)
        result.target = self._options.target.name
        result.notes += transcript.notes
        if runnable and runnable.untimed_decorators and result.device:
            names = ", ".join(f"@{name}" for name in runnable.untimed_decorators)
            result.notes.insert(0, f"Measured without {names}: only decorators below the benchmark's are part of it.")
        cases = [case for case in self._cases if self._identify(case) == kernel]
        rivals = [case for case in cases if (case.name, case.params) == (result.name, result.params)]
        needs_name = any(case.is_one_of_many for case in rivals)
        run = as_run(Point.of(result, kernel, needs_name), result, self._job, transcript)
        await self._recorder.add_commit(run)
        self._runs[kernel].append(run)
        await self._search.add(run, self._job, transcript)

        if setup(result) and len(rivals) > 1:
            result.notes.append("Not compared: another point has the same name and values. Give each its own.")
        elif setup(result):
            self._comparable[kernel].append(run)
            with self._warning_of_store():
                await self._comparer.compare(Candidate(run, len(cases), needs_name))
        self._report.results.append(result)  # only now: with its comparison cut short, it would pass for not slower
        self._observer.result(result)

        if kernel not in map(self._identify, self._cases[self._job.selector.index + 1 :]):
            batch = self._runs.pop(kernel)
            with self._warning_of_store():
                await self._recorder.record(batch, self._comparable.pop(kernel, []))
            self._observer.kernel(KernelRuns(batch), self._options)
            self._recorded.append(batch)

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

    async def _account_for_undefined(self, transcript: Transcript) -> None:
        selector, kernels = self._selection.selector, self._selection.kernels
        if not self._cases and selector.lines:
            failure = failures.JobFailure("error", _NOT_DEFINED, [])
            await self._add(failed_result(self._cases_in_text()[0], self._path, failure), transcript)
        elif not self._cases and selector.name:
            if any(kernel.function == selector.name for kernel in kernels):
                raise CannotRun(f"{selector.name} in {self._path} cannot run. {_NOT_DEFINED}")
            raise no_such_kernel(self._selection.path, selector.name, [kernel.id for kernel in kernels])
        elif not selector.name:
            defined = {kernel.function for case in self._cases if (kernel := self._kernel_of(case.line))}
            self._report.skipped += [
                SkippedKernel(kernel.function, self._path, kernel.first_line, _NOT_DEFINED)
                for kernel in kernels
                if kernel.function not in defined
            ]

    def _kernel_of(self, line: int) -> Runnable | None:
        return next((kernel for kernel in self._selection.kernels if kernel.first_line <= line <= kernel.line), None)

    def _identify(self, case: Case | Result) -> str:
        kernel = self._kernel_of(case.line)
        return kernel.id if kernel else case.function

    def _listen_for_cases(self, event: protocol.Event) -> None:
        if isinstance(event, protocol.Loaded):
            self._cases = event.cases
        self._listen(event)

    def _listen(self, event: protocol.Event) -> None:
        label = self._options.target.label
        if isinstance(event, protocol.Output):
            self._observer.output(event.text, label)
        elif isinstance(event, protocol.Stage):
            index, total = self._job.selector.index, len(self._cases)
            subject = self._cases[index].name if total else self._selection.path.name
            position = f" ({index + 1} of {total})" if total > 1 else ""
            self._observer.progress(f"{label}{subject}{position}: {event.name}", index / max(total, 1))

    @contextlib.contextmanager
    def _warning_of_store(self) -> Iterator[None]:
        try:
            yield
        except StoreUnavailable as error:
            self._report.warnings.append(f"Results are neither kept nor compared with their history: {error}")
