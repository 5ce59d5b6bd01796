"""Whether a kernel's runs still describe its code."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path

from rooflens.discovery.fingerprint import Fingerprints
from rooflens.discovery.outline import outline
from rooflens.discovery.runnable import Outline, Runnable
from rooflens.model.results import Result
from rooflens.store import runs
from rooflens.store.database import WAIT_SECONDS, Store
from rooflens.store.runs import Run
from rooflens.targets.target import LOCAL
from rooflens.worker.common.paths import is_installed
from rooflens.worker.common.source_text import has_stamp

CurrentText = Callable[[Path], str | None]


@dataclass
class KernelRuns:
    """One kernel's runs on one target: a point each."""

    runs: list[Run]

    @property
    def target(self) -> str:
        return self.runs[0].point.target

    @cached_property
    def results(self) -> list[Result]:
        return [run.result for run in self.runs]

    @cached_property
    def text(self) -> str:
        """Of the kernel's file, as it ran."""
        return self.runs[0].snapshot.texts[self.runs[0].point.path]

    @cached_property
    def sources(self) -> dict[Path, str]:
        """The other files that it used. The first run's text stands, so a change in mid-sweep is stale."""
        own = self.runs[0].point.path
        return {Path(p): text for run in reversed(self.runs) for p, text in run.snapshot.texts.items() if p != own}

    @cached_property
    def stamps(self) -> dict[str, str]:
        every = (each for run in reversed(self.runs) for each in (run.snapshot.stamps, run.record.data_stamps))
        return {path: then for stamps in every for path, then in stamps.items()}

    @cached_property
    def used_files(self) -> set[Path]:
        """Besides the kernel's own: those that make the runs stale if they change."""
        return {path for path in (*self.sources, *map(Path, self.stamps)) if self._is_here(str(path))}

    @cached_property
    def kernel(self) -> Runnable | None:
        """Where it was in `text`."""
        return parsed(self.text)[0].kernel(self.runs[0].point.kernel)

    @cached_property
    def fingerprint(self) -> bytes | None:
        return parsed(self.text)[1].of(self.kernel) if self.kernel else None

    def edit_since(self, text: str, fingerprint: Callable[[], bytes], current_text: CurrentText) -> str | None:
        """What has changed, given the text of the kernel's file and the kernel's fingerprint as they are now."""
        if text != self.text and fingerprint() != self.fingerprint:
            return "the code"
        for path, then in self.sources.items():
            if self._is_here(str(path)) and has_changed(path, then, current_text(path)):
                return path.name
        changed = (name for name, then in self.stamps.items() if self._is_here(name) and not has_stamp(name, then))
        return next((Path(name).name for name in changed), None)

    def _is_here(self, path: str) -> bool:
        """What a target has installed cannot be seen from this machine."""
        return self.target == LOCAL or not is_installed(path)


def has_changed(path: Path, then: str, now: str | None) -> bool:
    return now != then and (now is None or path.suffix != ".py" or _whole(now) != _whole(then))


def latest_runs(
    store: Store, path: Path, kernels: Collection[str] | None = None, wait: float = WAIT_SECONDS
) -> list[KernelRuns]:
    grouped: dict[tuple[str, str], list[Run]] = {}
    for run in store.transact(partial(runs.latest, path=str(path), kernels=kernels), wait=wait):
        grouped.setdefault((run.point.kernel, run.point.target), []).append(run)
    return list(map(KernelRuns, grouped.values()))


@lru_cache(maxsize=4)
def parsed(text: str) -> tuple[Outline, Fingerprints]:
    found = outline(text)
    return found, Fingerprints(text, found.tree, tuple(found.kernels))


@lru_cache(maxsize=64)
def _whole(text: str) -> bytes:
    return Fingerprints(text).whole
