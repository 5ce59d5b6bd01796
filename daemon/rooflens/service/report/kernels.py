"""A file's kernels as they are now, each with what the store knows of it."""

from __future__ import annotations

import textwrap
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from rooflens.discovery.runnable import Runnable
from rooflens.model.results import Result
from rooflens.service.bench.freshness import KernelRuns, latest_runs, parsed
from rooflens.service.report.contents import KernelEntry, TargetResults
from rooflens.service.source_files import current_text
from rooflens.store import database, runs
from rooflens.store.database import Store, Transaction

HISTORY_RUNS = 40
DETAILED_POINTS = 12  # of a sweep: those that get a history and a distribution


@dataclass
class KernelCollector:
    store: Store
    warnings: list[str]
    buffers: dict[str, str] = field(default_factory=dict)  # unsaved text, by path
    targets: Collection[str] = ()  # empty means all targets
    with_history: bool = True

    def of_files(self, paths: Iterable[Path]) -> list[KernelEntry]:
        return [listed for path in paths for listed in self.of_file(path)]

    def of_file(self, path: Path, name: str | None = None) -> list[KernelEntry]:
        """Lists a file's kernels. `name` selects one by its id, its function's name, or the name in its results."""
        text = self._text(path) or ""
        outline, fingerprints = parsed(text)
        batches = self._batches(path) if outline.kernels else []
        found = []
        for kernel in outline.kernels:
            own = [batch for batch in batches if batch.runs[0].point.kernel == kernel.id]
            if name in (None, kernel.id) or (not outline.kernel(name or "") and name in _aliases(kernel, own)):
                fingerprint = partial(fingerprints.of, kernel)
                measured = [self._measured(each, each.edit_since(text, fingerprint, self._text)) for each in own]
                found.append(KernelEntry(path, kernel.id, kernel.line, measured))
        return found

    def _text(self, path: Path) -> str | None:
        return current_text(path, self.buffers)

    def _batches(self, path: Path) -> list[KernelRuns]:
        try:
            return [each for each in latest_runs(self.store, path) if not self.targets or each.target in self.targets]
        except database.StoreUnavailable as error:
            self._warn(error)
            return []

    def _measured(self, batch: KernelRuns, edit: str | None) -> TargetResults:
        measured = TargetResults(batch.target, batch.results, edit and f"{edit} has changed", "")
        if self.with_history:
            if kernel := batch.kernel:
                lines = batch.text.split("\n")[kernel.first_line - 1 : kernel.last_line]
                measured.source = textwrap.dedent("\n".join(lines))
            try:
                measured.histories = self.store.transact(partial(_histories, batch))
            except database.StoreUnavailable as error:
                self._warn(error)
        return measured

    def _warn(self, error: database.StoreUnavailable) -> None:
        if (warning := f"Results are missing: {error}") not in self.warnings:
            self.warnings.append(warning)


def _aliases(kernel: Runnable, batches: list[KernelRuns]) -> set[str]:
    return {kernel.function.rpartition(".")[2], *(result.name for batch in batches for result in batch.results)}


def _histories(batch: KernelRuns, db: Transaction) -> dict[int, list[Result]]:
    def interest(index: int) -> tuple[bool, float]:
        result = batch.results[index]
        return result.status != "ok" or result.is_slower, result.median_us or 0

    chosen = sorted(range(len(batch.runs)), key=interest)[-DETAILED_POINTS:]
    return {index: runs.recent(db, batch.runs[index].point, HISTORY_RUNS)[::-1] for index in sorted(chosen)}
