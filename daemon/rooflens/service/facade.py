"""Benchmarks files on any number of targets, with workers and roofs that stay warm."""

from __future__ import annotations

from rooflens.errors import CannotRun
from rooflens.model.results import BenchReport, Result
from rooflens.service.bench.file_run import FileRun, Observer
from rooflens.service.bench.selection import Selection
from rooflens.service.hardware.roofs import Roofs
from rooflens.service.jobs.fanout import named, together
from rooflens.service.jobs.runner import Runner
from rooflens.service.options import JobOptions
from rooflens.store import database
from rooflens.targets.link import Consent
from rooflens.targets.pool import Pool
from rooflens.worker import protocol

Plan = list[tuple[Selection, JobOptions]]


class Service:
    def __init__(self, consent: Consent | None = None) -> None:
        self.pool = Pool(consent)
        self.roofs = Roofs()

    async def describe(self, options: JobOptions) -> protocol.Described:
        """Where kernels would run. Leaves the worker warm."""
        return await Runner(self.pool, options, may_ask=False).describe()

    async def bench(self, plan: Plan, report: BenchReport, observer: Observer) -> set[str]:
        """Each target goes through its files while the others do. A cancelled run keeps what it finished.

        Returns the keys of the sweep that some kernel took, or might have if its file had loaded.
        """
        swept: set[str] = set()
        errors: dict[str, str] = {}
        names = list(dict.fromkeys(options.target.name for _, options in plan))

        async def on_target(name: str) -> None:
            try:
                for selection, options in plan:
                    if options.target.name == name:
                        swept.update(await FileRun(self.pool, self.roofs, selection, options, report, observer).run())
            except CannotRun as error:
                errors[name] = named(name, str(error)) if len(names) > 1 else str(error)

        try:
            await together(list(map(on_target, names)))
        finally:
            report.warnings = list(dict.fromkeys(report.warnings + database.take_notices()))
            report.skipped = [each for at, each in enumerate(report.skipped) if each not in report.skipped[:at]]
            if len(names) > 1:
                _side_by_side(report.results, names)
        if errors:
            raise CannotRun(" ".join(errors[name] for name in names if name in errors))
        return swept


def _side_by_side(results: list[Result], targets: list[str]) -> None:
    results.sort(key=lambda result: targets.index(result.target))
    order: dict[str, int] = {}
    places = [order.setdefault(f"{r.path}:{r.line}:{r.name}:{r.params}", len(order)) for r in results]
    results[:] = [result for _, result in sorted(zip(places, results), key=lambda pair: pair[0])]
