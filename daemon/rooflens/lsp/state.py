"""The latest results of each kernel, and whether they still describe the code in the editor."""

from __future__ import annotations

import difflib
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path

from rooflens.analysis.changes import environment_change
from rooflens.discovery.runnable import Runnable
from rooflens.errors import CannotRun
from rooflens.lsp.documents import Document
from rooflens.model.compilation import Compilation
from rooflens.model.profile import ProfiledKernel
from rooflens.model.profile_responses import ProfileResponse
from rooflens.model.results import Result
from rooflens.model.trace import TraceResponse
from rooflens.present.editor.profile_marks import function_name
from rooflens.present.editor.remedies import reworded, with_reworded_notes
from rooflens.present.headline import gravity
from rooflens.service.baselines.shared_files import SharedBaseline, SharedBaselines
from rooflens.service.bench.freshness import KernelRuns, has_changed
from rooflens.service.options import JobOptions, Place
from rooflens.service.queries import StoredFile
from rooflens.service.requests import BenchRequest, Subject
from rooflens.service.source_files import current_text, read_source
from rooflens.targets.target import LOCAL
from rooflens.worker.protocol import Environment, Location

MOST_REPORTS = 16


@dataclass
class ShownRuns(KernelRuns):
    # Known only for a run in this window.
    options: JobOptions | None = None
    request: BenchRequest | None = None
    options_changed: bool = False
    is_running: bool = False  # its figures are final, and its command goes on
    has_palette: bool = False

    @cached_property
    def results(self) -> list[Result]:
        return [reworded(run.result, self.has_palette) for run in self.runs]

    @property
    def awaits_hazards(self) -> bool:
        is_asked = self.is_running and self.options is not None and self.options.check != "basic"
        return is_asked and any(run.result.awaits_trials for run in self.runs)


@dataclass
class ShownTrace:
    answers: list[TraceResponse]  # one for each target
    sources: dict[str, str]  # a kernel's file, as it ran


@dataclass
class ShownProfile:
    analysis: ProfileResponse
    path: Path  # of its report
    origin: tuple[Path, str] | None = None  # the kernel that was profiled
    sources: dict[str, str] = field(default_factory=dict)  # as they ran; unknown for a command or an opened report

    @property
    def report(self) -> str:
        return self.path.name

    @cached_property
    def by_function(self) -> dict[str, list[ProfiledKernel]]:
        found: dict[str, list[ProfiledKernel]] = {}
        for kernel in self.analysis.kernels:
            found.setdefault(function_name(kernel.name), []).append(kernel)
        return found


class SessionState:
    def __init__(self) -> None:
        self.has_palette = False  # the editor is VS Code, with the extension's commands
        self.documents: dict[Path, Document] = {}
        self.entries: dict[Path, dict[tuple[str, str], ShownRuns]] = {}  # by kernel and target
        self.places: dict[Path, list[Place]] = {}  # where a click would run each file
        self.environments: dict[Place, Environment] = {}
        self.compilations: dict[Path, Compilation] = {}
        self.builders: dict[Path, list[Path]] = {}  # of a CUDA file: the files of benchmarks near it that name it
        self.profiles: dict[tuple[Path, str] | None, ShownProfile] = {}  # by origin, the latest last
        self.reports: dict[Path, ShownProfile] = {}  # those that a view may show, the latest last
        self.command: list[str] | None = None  # that was last profiled
        self.traced: ShownTrace | None = None  # the latest
        self.architecture: str | None = None  # of the latest compilation
        self.picked_problems: dict[Path, Path | None] = {}  # by the file of a KernelBench solution
        self._teams: dict[Path, SharedBaselines] = {}

    def buffers(self) -> dict[str, str]:
        return {str(path): document.text for path, document in self.documents.items()}

    def document(self, path: Path) -> Document:
        """The open document, or the file as saved if it is not open."""
        return self.documents.get(path) or Document(path.as_uri(), path, read_source(path), "utf-16")

    def kernels_at(self, subject: Subject) -> list[Runnable]:
        """The kernels that a command's subject selects."""
        try:
            document = self.document(subject.path)
        except CannotRun:  # the service says why
            return []
        at_cursor = document.kernel_at(subject.line) if subject.line else None
        meant = subject.kernel or (at_cursor and at_cursor.id)
        return [each for each in document.outline.kernels if meant in (None, each.id)]

    def names_target(self, document: Document, entry: ShownRuns) -> bool:
        """A result needs no label only if it is from this machine, and a click would run there too."""
        return [entry.target, *self.chosen_targets(document)] != [LOCAL, LOCAL]

    def uri_of(self, path: Path) -> str:
        return self.documents[path].uri if path in self.documents else path.as_uri()

    def post_compilation(self, compilation: Compilation) -> None:
        self.compilations[Path(compilation.response.path or "")] = compilation
        self.architecture = compilation.response.asked

    def post_profile(self, profiled: ShownProfile) -> None:
        profiled.analysis = with_reworded_notes(profiled.analysis, self.has_palette)
        self.profiles.pop(profiled.origin, None)
        self.profiles[profiled.origin] = profiled
        self.reports.pop(path := profiled.path.resolve(), None)
        self.reports = dict([*self.reports.items(), (path, profiled)][-MOST_REPORTS:])

    def entry(self, document: Document, kernel: Runnable) -> ShownRuns | None:
        """The kernel's latest runs, on any target."""
        return max(self.on_all_targets(document, kernel), key=_order, default=None)

    def foremost(self, document: Document, kernel: Runnable) -> ShownRuns | None:
        """Of the current results on the lens, the gravest if it has a problem, and otherwise the latest."""
        latest, shown = self.entry(document, kernel), self.shown(document, kernel)
        current = [each for each in shown if len(shown) > 1 and not self.staleness(document, kernel, each)]
        return max([latest, *current], key=lambda each: gravity(each.results)) if latest else None

    def on_all_targets(self, document: Document, kernel: Runnable) -> list[ShownRuns]:
        return [entry for key, entry in self.entries.get(document.path, {}).items() if key[0] == kernel.id]

    def chosen_targets(self, document: Document) -> list[str]:
        return [target.name for target, _ in self.places.get(document.path, ())] or [LOCAL]

    def targets_for(self, path: Path) -> list[str]:
        """A file that is not open is taken to run where the last one that was opened does."""
        places = self.places.get(path) or next(reversed(self.places.values()), [])
        return [target.name for target, _ in places] or [LOCAL]

    def shown(self, document: Document, kernel: Runnable) -> list[ShownRuns]:
        """The results to show on the lens: those of the chosen targets, and those of the latest run."""
        latest, chosen = self.entry(document, kernel), self.chosen_targets(document)
        beside = (latest and latest.request and latest.request.target) or []
        every = sorted(self.on_all_targets(document, kernel), key=lambda entry: entry.target)
        return [entry for entry in every if entry is latest or entry.target in (*chosen, *beside)]

    def shared(self, document: Document, kernel: Runnable) -> list[SharedBaseline]:
        team = self._teams.get(document.path)
        return [each for each in team.baselines if each.kernel == kernel.id] if team else []

    def post(self, entry: ShownRuns) -> None:
        first = entry.runs[0]
        self.entries.setdefault(Path(first.point.path), {})[first.point.kernel, entry.target] = entry
        if entry.options and first.result.environment and not first.record.startup_env:
            self.environments[entry.options.place] = first.result.environment

    def restore(self, path: Path, found: StoredFile) -> bool:
        """Loads a file's stored results into this state. Returns whether anything changed."""
        before = self._teams.get(path, SharedBaselines()), self.picked_problems.get(path)
        changed = before != (found.team, found.problem)
        self._teams[path], self.picked_problems[path] = found.team, found.problem
        for stored in (ShownRuns(each.runs, has_palette=self.has_palette) for each in found.runs):
            shown = self.entries.get(path, {}).get((stored.runs[0].point.kernel, stored.target))
            if shown is None or (stored.results != shown.results and _order(stored) >= _order(shown)):
                self.post(replace(shown, runs=stored.runs) if shown and _order(stored) == _order(shown) else stored)
                changed = True
        return changed

    def concerns(self, path: Path) -> bool:
        """Whether a change to this file could make a result stale."""
        used = [each.response.sources for each in self.compilations.values()]
        used += [each.sources for each in self.profiles.values()]
        if any(str(path) in sources for sources in used):
            return True
        entries = (entry for entries in self.entries.values() for entry in entries.values())
        return path in self.entries or any(path in entry.sources or str(path) in entry.stamps for entry in entries)

    def staleness(self, document: Document, kernel: Runnable, entry: ShownRuns) -> str | None:
        """What has changed since the entry was measured, if anything."""
        changed = self.edit_since(document, kernel, entry) or self._move_since(document, entry)
        picked = self.picked_problems.get(document.path) if kernel.own_problem in ("no", "maybe") else None
        if picked and str(picked) != (entry.results[0].problem or str(document.path)):
            changed = "the problem"
        return changed and f"{changed} has changed"

    def edit_since(self, document: Document, kernel: Runnable, entry: ShownRuns) -> str | None:
        return entry.edit_since(document.text, lambda: document.fingerprints.of(kernel), self.current_text)

    def differs(self, texts: dict[str, str]) -> bool:
        return any(has_changed(Path(path), then, self.current_text(Path(path))) for path, then in texts.items())

    def _move_since(self, document: Document, entry: ShownRuns) -> str | None:
        if entry.options_changed:
            return "the interpreter or device"
        chosen = (place for place in self.places.get(document.path, ()) if place[0].name == entry.target)
        place = entry.options.place if entry.options else next(chosen, None)
        run, now = entry.runs[0], self.environments.get(place) if place else None
        then = run.result.environment
        return environment_change(then, now, run.record.startup_env) if then and now else None

    def current_text(self, path: Path) -> str | None:
        return self.documents[path].text if path in self.documents else current_text(path, {})

    def current_line(self, place: Location, document: Document, entry: ShownRuns) -> int | None:
        """Where a line of the code that ran is now, after edits to comments and to other functions."""
        path = Path(place.path)
        then = entry.text if path == document.path else entry.sources.get(path)
        now = self.current_text(path)
        if then is None or now is None or place.line > then.count("\n") + 1:
            return None
        return place.line if then == now else follow_line(then, now, place.line)


def _order(entry: ShownRuns) -> tuple[str, int]:
    last = entry.results[-1]
    return last.measured_at or "", last.run or 0


@lru_cache(maxsize=64)
def follow_line(then: str, now: str, line: int) -> int | None:
    old, new = then.split("\n"), now.split("\n")
    if old[:line] == new[:line]:
        return line
    shift = len(new) - len(old)
    if line + shift > 0 and old[line - 1 :] == new[line + shift - 1 :]:
        return line + shift
    for tag, start, end, new_start, new_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if start < line <= end and tag in ("equal", "replace"):
            return min(new_start + line - start, new_end)
    return None
