"""`rooflens bench`."""

from __future__ import annotations

import asyncio
import os
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.live import Live
from rich.text import Text

from rooflens.cli.consent import ask_in_terminal
from rooflens.cli.outputs import Outputs
from rooflens.cli.paths import HOW_TO_MARK, read_kernels, split_path
from rooflens.cli.run import Flags
from rooflens.config.paths import project_root
from rooflens.errors import CannotRun
from rooflens.model.results import BenchReport, Result
from rooflens.present import columns, text
from rooflens.present.headline import verdict
from rooflens.service.baselines.saved_results import read_saved
from rooflens.service.bench.selection import Selection
from rooflens.service.facade import Plan, Service
from rooflens.service.options import JobOptions
from rooflens.service.source_files import files_with_kernels
from rooflens.service.sweeps import parse_sweeps
from rooflens.store.runs import Run
from rooflens.targets.link import UnknownHost
from rooflens.targets.startup import IN_THE_QUEUE


@dataclass
class BenchCommand:
    paths: list[str]
    sweeps: list[str]
    flags: Flags
    against: str | None
    compare: Path | None
    outputs: Outputs

    def run(self) -> int:
        report = BenchReport()
        try:
            plan = self._plan()
            # Redrawn only when there is news: an animation would compete with the timing.
            with Live(console=Console(stderr=True), auto_refresh=False, transient=True) as live:
                asyncio.run(_bench(plan, report, _Progress(live)))
        except CannotRun as error:
            report.error = str(error)
        except KeyboardInterrupt:
            report.cancelled = True
        self.outputs.deliver(report)
        return report.exit_status

    def _plan(self) -> Plan:
        """Everything that can be found wrong is, before anything runs."""
        if self.against is not None and self.compare:
            raise CannotRun("--against and --compare each name a baseline. Give one of them.")
        self.outputs.check()
        sweep, cwd = parse_sweeps(self.sweeps), Path.cwd()
        saved = read_saved(self.compare) if self.compare else None
        plan = []
        for path, name in dict.fromkeys(found for given in self.paths for found in _expand(given)):
            source, root = read_kernels(path), project_root(path, cwd)
            selection = Selection(path, source, root, cwd, name=name, sweep=sweep, against=self.against, saved=saved)
            plan += [(selection, options) for options in self.flags.options(path)]
        return plan


def _expand(given: str) -> list[tuple[Path, str | None]]:
    path, name = split_path(given)
    if not os.path.isdir(path):
        return [(path, name)]
    files = files_with_kernels(path)
    if not files:
        raise CannotRun(f"There are no kernels under {given}. {HOW_TO_MARK}")
    return [(file.resolve(), None) for file in files]


async def _bench(plan: Plan, report: BenchReport, progress: _Progress) -> None:
    service = Service(progress.ask)
    try:
        swept = await service.bench(plan, report, progress)
    finally:
        await service.pool.close()
    if not report.results:
        raise CannotRun(f"No kernel ran. {report.skipped[0].message if report.skipped else HOW_TO_MARK}")
    if (plan[0][0].against or plan[0][0].saved) and not any(result.comparison for result in report.results):
        report.warnings.append("Nothing was compared. Each result's message or notes say why.")
    if unused := sorted(plan[0][0].sweep.keys() - swept):
        raise CannotRun(
            f"--sweep {unused[0]} had no effect: no kernel's `args` takes that keyword. Check its spelling."
        )


class _Progress:
    def __init__(self, live: Live) -> None:
        self._live = live

    async def ask(self, host: UnknownHost) -> bool:
        self._live.stop()
        try:
            return await ask_in_terminal((), host)
        finally:
            self._live.start()

    def progress(self, message: str, fraction: float) -> None:
        line = Text(text.one_line(message), "dim")
        self._live.update(line, refresh=True)
        if IN_THE_QUEUE in message and not self._live.console.is_terminal:  # or a log shows only a long gap
            self._live.console.print(line, soft_wrap=True)

    def output(self, printed: str) -> None:
        self._live.console.print(Text.from_ansi(printed.removesuffix("\n")), soft_wrap=True)

    def result(self, result: Result) -> None:
        if not self._live.console.is_terminal:  # a log gets a line for each result instead
            self._live.console.print(Text(f"{columns.title(result)}: {verdict(result)}"), soft_wrap=True)

    def kernel(self, runs: list[Run], options: JobOptions) -> None:
        """The table waits for the end."""
