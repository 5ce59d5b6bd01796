"""The second step of a benchmark: compares a result with its baseline.

The two versions are interleaved where the old source can run. Otherwise stored figures are compared.
"""

from __future__ import annotations

import asyncio
import os
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from rooflens.analysis import comparison
from rooflens.analysis.changes import changes
from rooflens.analysis.comparison import Figures
from rooflens.discovery.outline import outline
from rooflens.errors import CannotRun
from rooflens.model.results import Baseline, Comparison
from rooflens.service.baselines import history
from rooflens.service.baselines.git import Overlay, Repository
from rooflens.service.baselines.saved_results import NoMatch, SavedResults
from rooflens.service.baselines.shared_files import SharedBaseline, SharedBaselines
from rooflens.service.bench.measure import Measurer, as_run
from rooflens.service.jobs import failures
from rooflens.service.selection import Selection
from rooflens.store.database import Store
from rooflens.store.runs import Run
from rooflens.store.snapshots import Snapshot, absolute, text_digest
from rooflens.worker.common.rounds import BUDGET_FOR_SLOW_CALLS_SECONDS
from rooflens.worker.protocol import BenchJob, CaseSelector, Event, Loaded, Paired, PairJob, SourceTree, Stage

_DISTORTED = (
    "In turns, one version ran several times slower than it did alone, and the other did not. "
    "Other work on the machine does that to threaded code. Measure again when it is quiet."
)


class CannotPair(Exception):
    """The message says why."""


@dataclass
class Candidate:
    run: Run
    points: int  # of its kernel
    needs_name: bool  # to tell it from others that its function defines


@dataclass
class BaselineChoice:
    """With neither, the kernel's own baseline."""

    ref: str | None = None  # in git
    saved: SavedResults | None = None


class Comparer:
    def __init__(
        self, selection: Selection, against: BaselineChoice, team: SharedBaselines, measurer: Measurer, store: Store
    ) -> None:
        self._selection = selection
        self._against = against
        self._options = measurer.runner.options
        self._team = team
        self._measurer = measurer
        self._store = store
        self._repository = Repository.holding(selection.path)
        self._ref: tuple[str, Overlay | None] | None = None
        self._outline = cache(outline)  # every point of a sweep asks about the same two texts

    async def prepare(self) -> None:
        """So that a mistaken ref is refused before anything runs."""
        selection = self._selection
        if self._against.ref is None:
            return
        if self._repository is None:
            raise CannotRun(f"{selection.path} is in no git repository, so there is no {self._against.ref!r}.")
        commit = await asyncio.to_thread(self._repository.commit, self._against.ref)
        self._ref = (
            commit,
            await asyncio.to_thread(self._repository.overlay, commit, selection.path, Path(selection.tree.root)),
        )

    async def compare(self, subject: Candidate) -> None:
        """Fills in the result's `baseline` and `comparison`, or notes why there are none."""
        try:
            if self._against.saved:
                self._with_saved(subject.run, self._against.saved)
            elif self._ref:
                await self._with_ref(subject, *self._ref)
            else:
                await self._with_standing(subject)
        except NoMatch as reason:
            subject.run.result.notes.append(f"Not compared: {reason}")

    def _with_saved(self, run: Run, saved: SavedResults) -> None:
        baseline, figures = saved.match(run.result)
        unknown = " It names no hardware or shapes, so those were not checked." if saved.kernelmeter else ""
        self._by_figures(run, baseline, figures, f"{saved.name} holds figures, not source.{unknown}")

    async def _with_ref(self, subject: Candidate, commit: str, overlay: Overlay | None) -> None:
        ref = self._against.ref
        if overlay is None:
            raise NoMatch(f"{ref} has no file {self._selection.path.name} in that place.")
        try:
            old = await self._measure(subject, Snapshot(str(self._selection.path), overlay.texts), overlay.absent)
            used = [*old.snapshot.texts, *old.snapshot.stamps]
            if lost := next((p for p in used for gone in overlay.lost if f"{p}/".startswith(f"{gone}/")), None):
                raise CannotPair(f"It uses {os.path.basename(lost)}, which has changed and is not a text file.")
        except CannotPair as reason:
            raise NoMatch(f"the version at {ref} cannot serve as a baseline. {reason}") from reason
        old.result.commit, old.result.modified = commit, False
        await self._with_run(subject, old, old.result.as_baseline("git", label=ref), overlay.absent)
        found = subject.run.result.comparison
        if found and (built := [name for name in old.snapshot.relative_stamps if name.endswith((".so", ".dylib"))]):
            found.message = f"{found.message or ''} Both versions used the same build of {built[0]}.".strip()

    async def _with_standing(self, subject: Candidate) -> None:
        run, in_setup = subject.run, comparison.setup(subject.run.result)
        assert in_setup
        now = await asyncio.to_thread(
            self._store.transact, lambda db: history.current_baseline(db, self._team, run.point, in_setup)
        )
        if now.own and now.choice:
            is_current = now.own.snapshot.version == run.snapshot.version
            run.result.baseline = now.own.result.as_baseline(now.choice.kind, is_current=is_current)
            if not is_current:
                await self._with_run(subject, now.own, run.result.baseline, _added(run.snapshot, now.own.snapshot))
        elif now.shared and now.shared.version == run.snapshot.version:
            run.result.baseline = now.shared.baseline(is_current=True)
        elif now.shared:
            await self._with_shared(subject, now.shared)
        elif now.choice and now.choice.kind == "pinned":
            raise NoMatch(f"the pinned baseline, run {now.choice.run}, cannot be read. Pin another run.")
        elif now.other_setup:
            raise NoMatch(f"the baseline {comparison.difference(in_setup, now.other_setup)}.")

    async def _with_shared(self, subject: Candidate, shared: SharedBaseline) -> None:
        run = subject.run
        try:
            source = await asyncio.to_thread(self._find_source, shared, run.snapshot)
            old = await self._measure(subject, source, _added(run.snapshot, source))
        except CannotPair as reason:
            self._by_figures(run, shared.baseline(), shared.figures(), f"The baseline's source cannot run. {reason}")
        else:
            await self._with_run(subject, old, shared.baseline(), _added(run.snapshot, source))

    def _find_source(self, shared: SharedBaseline, current: Snapshot) -> Snapshot:
        """A shared file supplies no code: only digests, which select among the project's own commits."""
        source = Snapshot(current.path, {}, {absolute(current.path, n): stamp for n, stamp in shared.stamps.items()})
        for name, digest in shared.texts.items():
            path = absolute(current.path, name)
            text = current.texts.get(path)
            if text is None or text_digest(text) != digest:
                text = self._repository.find_text(path, digest) if self._repository else None
            if text is None:
                raise CannotPair(f"Its version of {name} is not in this branch's git history.")
            source.texts[path] = text
        return source

    async def _measure(self, subject: Candidate, source: Snapshot, absent: list[str]) -> Run:
        """A version that has not run here is checked like any other before it may be a baseline."""
        old = await self._run_past(self._past(subject, source, absent), subject.run)
        ours, theirs = comparison.setup(subject.run.result), comparison.setup(old.result)
        if ours is None or theirs is None:
            reason = "Its rate is far past the roof." if old.result.is_far_past_roof else old.result.message
            raise CannotPair(f"{'It is wrong: ' if old.result.status == 'wrong' else ''}{reason}")
        if ours != theirs:
            raise CannotPair(f"It {comparison.difference(ours, theirs)}.")
        return old

    async def _run_past(self, job: BenchJob, beside: Run) -> Run:
        def listen(event: Event) -> None:
            self._measurer.runner.listen(
                replace(event, name=f"the baseline, {event.name}") if isinstance(event, Stage) else event
            )

        transcript = await self._measurer.run(job, listen)
        loaded = transcript.last(Loaded)
        if loaded is None:
            raise CannotPair(failures.explain(transcript, self._options.timeout).message)
        if [case.params for case in loaded.cases] != [beside.result.params]:
            raise CannotPair(f"It does not define this kernel{' at this point' if loaded.cases else ''}.")
        return as_run(beside.point, await self._measurer.result(loaded.cases[0], job, transcript), job, transcript)

    async def _with_run(self, subject: Candidate, old: Run, baseline: Baseline, absent: list[str]) -> None:
        run = subject.run
        run.compared, run.result.baseline = old.snapshot, baseline
        try:
            run.result.comparison = await self._in_turns(subject, old, absent)
        except CannotPair as reason:
            why = f"The baseline's source cannot run beside this. {reason}"
            self._by_figures(run, baseline, comparison.figures(old.result), why)
        assert run.result.comparison
        run.result.comparison.changed_files = run.snapshot.changed_since(old.snapshot)

    async def _in_turns(self, subject: Candidate, old: Run, absent: list[str]) -> Comparison:
        run, threshold, risk = subject.run, self._options.threshold / 100, comparison.RISK / subject.points
        assert run.result.device
        new, past = self._job(subject, run.snapshot), self._past(subject, old.snapshot, absent)
        new.tree.startup_env, past.tree.startup_env = run.record.startup_env, old.record.startup_env
        alike = old.record.effects == run.record.effects and past.tree.startup_env == new.tree.startup_env
        job = PairJob(past, new, run.result.device.id, threshold, risk, apart=not (alike and run.record.effects))
        sessions: list[Paired] = []
        while True:
            # Two versions load, and then take turns for up to half a minute.
            transcript = await self._measurer.runner.run(job, 2 * self._options.timeout + BUDGET_FOR_SLOW_CALLS_SECONDS)
            if paired := transcript.last(Paired):
                sessions.append(paired)
                found = comparison.from_turns(sessions, threshold, risk)
                if not comparison.needs_another_process(sessions, found):
                    break
            elif job.apart or transcript.timed_out:
                raise CannotPair(failures.explain(transcript, self._options.timeout).message)
            else:  # they may clash over something that nothing foresaw, such as a library's registry
                job = replace(job, apart=True)
        if comparison.is_distorted(found, run.result, old.result):
            return replace(found, verdict="inconclusive", message=_DISTORTED)
        first = sessions[0]
        if found.verdict in ("slower", "faster") and first.old_activity and first.new_activity:
            found.changes = changes(first.old_activity, first.new_activity)
        if found.verdict == "inconclusive":
            found.message = _why_inconclusive(found, len(sessions))
        return found

    def _by_figures(self, run: Run, baseline: Baseline, figures: Figures, why: str) -> None:
        result = run.result
        on_cpu = result.device is not None and result.device.kind == "cpu"
        result.baseline = baseline
        result.comparison = comparison.from_stored(
            figures, comparison.figures(result), on_cpu, self._options.threshold / 100
        )
        result.comparison.message = f"{why.rstrip('.')}. Stored times were compared, allowing for drift between runs."

    def _past(self, subject: Candidate, source: Snapshot, absent: list[str]) -> BenchJob:
        job = self._job(subject, source)
        return replace(job, tree=replace(job.tree, past=True, absent=absent, stamps=source.stamps))

    def _job(self, subject: Candidate, source: Snapshot) -> BenchJob:
        """Selects the subject's one point in this source, where the kernel may be on other lines."""
        selection, result = self._selection, subject.run.result
        kernel = self._outline(source.texts.get(source.path, "")).kernel(subject.run.point.kernel)
        today = selection.selector
        selector = (
            kernel.selector(source.path) if kernel else CaseSelector(source.path, today.kind, name=result.function)
        )
        selector.name = result.name if subject.needs_name else selector.name
        selector.sweep, selector.problem = {key: [value] for key, value in result.params.items()}, today.problem
        selector.task, selector.ref = today.task, today.ref
        return BenchJob(
            SourceTree(selection.tree.root, selection.tree.cwd, source.texts), selector, self._options.device
        )


def _added(new: Snapshot, old: Snapshot) -> list[str]:
    """Code that the old version did not use is hidden from it, or an optional import would find it."""
    return [path for path in new.texts if path not in old.texts and path.endswith(".py")]


def _why_inconclusive(found: Comparison, processes: int) -> str:
    if found.low is None:
        return "The calls are too slow to give enough rounds for an interval. Use smaller inputs."
    if processes > 1:
        return "The difference did not show in every fresh process, so it may come from where memory lies."
    return "The difference is too near the threshold, or the machine too noisy, to call. Measure again."
