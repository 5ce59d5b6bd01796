"""A file's kernels as they are now, each with what the store knows of it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from rooflens.analysis.ranking import CurrentRankings
from rooflens.discovery.runnable import Runnable
from rooflens.service.bench.freshness import KernelRuns, latest_runs, parsed
from rooflens.service.report.contents import KernelEntry, TargetResults
from rooflens.service.source_files import current_text
from rooflens.store import database, runs
from rooflens.store.database import Store, Transaction

HISTORY_RUNS = 40  # of a point
PAGE_HISTORY_RUNS = 120  # of all its points together, so that a page takes no longer as the store grows


@dataclass
class KernelCollector:
    store: Store
    warnings: list[str]
    buffers: dict[str, str] = field(default_factory=dict)  # unsaved text, by path
    targets: Collection[str] = ()  # empty means all targets
    _all_results: dict[tuple[Path, str], list[TargetResults]] = field(default_factory=dict)  # listed or not

    def of_files(self, paths: Iterable[Path]) -> list[KernelEntry]:
        return [listed for path in paths for listed in self.of_file(path)]

    def of_file(self, path: Path, name: str | None = None) -> list[KernelEntry]:
        """Lists a file's kernels. `name` selects one by its id, its function's name, or the name in its results."""
        text = self._text(path) or ""
        outline, fingerprints = parsed(text)
        batches = self._batches(path, outline.kernels) if outline.kernels else []
        found = []
        for kernel in outline.kernels:
            own = [batch for batch in batches if batch.runs[0].point.kernel == kernel.id]
            fingerprint = partial(fingerprints.of, kernel)
            measured = [_measured(each, each.edit_since(text, fingerprint, self._text)) for each in own]
            self._all_results[path, kernel.id] = measured
            if name in (None, kernel.id) or (not outline.kernel(name or "") and name in _aliases(kernel, own)):
                found.append(KernelEntry(path, kernel.id, kernel.line, measured))
        return found

    def withdraw_outdated_rankings(self) -> None:
        """After the last file, since variants may be in several."""
        every = [each for measured in self._all_results.values() for each in measured]
        current = CurrentRankings(result for each in every if not each.stale for result in each.results)
        for each in every:
            each.results = current.withdraw_others(each.results)

    def add_histories(self, kernels: Sequence[KernelEntry]) -> None:
        try:
            self.store.transact(partial(_add_histories, [each for kernel in kernels for each in kernel.measured]))
        except database.StoreUnavailable as error:
            self._warn(error)

    def _text(self, path: Path) -> str | None:
        return current_text(path, self.buffers)

    def _batches(self, path: Path, kernels: Iterable[Runnable]) -> list[KernelRuns]:
        try:
            found = latest_runs(self.store, path, [kernel.id for kernel in kernels])
        except database.StoreUnavailable as error:
            self._warn(error)
            return []
        return [each for each in found if not self.targets or each.target in self.targets]

    def _warn(self, error: database.StoreUnavailable) -> None:
        if (warning := f"Results are missing: {error}") not in self.warnings:
            self.warnings.append(warning)


def _aliases(kernel: Runnable, batches: list[KernelRuns]) -> set[str]:
    return {kernel.function.rpartition(".")[2], *(result.name for batch in batches for result in batch.results)}


def _measured(batch: KernelRuns, edit: str | None) -> TargetResults:
    return TargetResults(batch, batch.results, edit and f"{edit} has changed")


def _add_histories(measured: Sequence[TargetResults], db: Transaction) -> None:
    """Failed and slower points come first, then the most recently run kernel's, from the longest down."""

    def interest(point: tuple[TargetResults, int]) -> tuple[bool, int, float]:
        results = point[0].results
        result = results[point[1]]
        return result.status != "ok" or result.is_slower, results[0].run or 0, result.median_us or 0

    points = [(each, index) for each in measured for index in range(len(each.results))]
    read = 0
    for each, index in sorted(points, key=interest, reverse=True):
        if read >= PAGE_HISTORY_RUNS:
            break
        each.histories[index] = runs.recent(db, each.batch.runs[index].point, HISTORY_RUNS)[::-1]
        read += len(each.histories[index])
