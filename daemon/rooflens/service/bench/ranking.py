"""Finds the variants of one op among the cases that were measured, and times them against each other."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rooflens.analysis import comparison
from rooflens.analysis.ranking import Standings, outputs_agree
from rooflens.errors import CannotRun
from rooflens.model.results import Ranking, Result
from rooflens.service.jobs import failures
from rooflens.service.jobs.runner import Runner
from rooflens.store.runs import Run
from rooflens.worker.common.ratios import RISK
from rooflens.worker.common.rounds import BUDGET_FOR_SLOW_CALLS_SECONDS
from rooflens.worker.protocol import BenchJob, Case, OutputSample, Ranked, RankJob

MOST_VARIANTS = 32
MOST_APART = 8  # each of which takes a process
MOST_SLOWDOWN_IN_TURNS = 10  # colder caches cost less; threads that wait for a core cost more

_DISTURBED = (
    f"Not ranked: in turns, a variant took over {MOST_SLOWDOWN_IN_TURNS} times its own median. "
    "Other work may have had the device, so rank them again when it is quiet."
)


@dataclass
class MeasuredCase:
    case: Case
    job: BenchJob
    run: Run
    output_sample: OutputSample | None = None

    @property
    def result(self) -> Result:
        return self.run.result


def groups_of_variants(cases: Sequence[MeasuredCase], across_kernels: bool) -> list[list[MeasuredCase]]:
    """Without `across_kernels`, only the points of one kernel that differ in its tuning keys are variants."""
    groups: list[list[MeasuredCase]] = []
    for each in cases:
        if comparison.setup(each.result) and not each.result.fails_task_check:
            matches = _are_variants if across_kernels else _are_tunings
            if group := next((group for group in groups if any(matches(each, other) for other in group)), None):
                group.append(each)
            else:
                groups.append([each])
    return [group for group in groups if len(group) > 1]


def _are_tunings(one: MeasuredCase, other: MeasuredCase) -> bool:
    is_one_kernel = (one.case.name, one.case.line) == (other.case.name, other.case.line)
    return is_one_kernel and bool(one.case.tuning) and _pose_one_problem(one, other)


def _are_variants(one: MeasuredCase, other: MeasuredCase) -> bool:
    if _pose_one_problem(one, other):
        return True
    is_alike = (
        comparison.setup(one.result) == comparison.setup(other.result) and one.job.tree.root == other.job.tree.root
    )
    is_one_kernel = (one.result.path, one.case.name) == (other.result.path, other.case.name)
    return is_alike and not is_one_kernel and outputs_agree(one.output_sample, other.output_sample)


def _pose_one_problem(one: MeasuredCase, other: MeasuredCase) -> bool:
    """As their file declares it. A script's providers each make their own arguments."""
    if one.case.problem_key is None or (one.result.path, one.case.problem_key) != (
        other.result.path,
        other.case.problem_key,
    ):
        return False
    return one.case.provider is not None or comparison.setup(one.result) == comparison.setup(other.result)


async def rank(group: list[MeasuredCase], runner: Runner) -> None:
    """Fills in each result's `rank` and `ranking`, or notes why it has none."""
    effects = [(each.run.record.effects, each.run.record.startup_env) for each in group]
    apart = effects[0][0] is None or effects.count(effects[0]) < len(effects)
    most = MOST_APART if apart else MOST_VARIANTS
    by_median = sorted(group, key=lambda each: each.result.median_us or 0)
    for each in by_median[most:]:
        each.result.notes.append(f"Not ranked: only the {most} variants with the lowest medians are timed in turns.")
    group = by_median[:most]
    try:
        standings = await _in_turns(group, apart, runner)
    except CannotRun as error:
        for each in group:
            each.result.notes.append(f"Not ranked: the variants cannot run beside each other. {error}")
        return
    ranking: Ranking = standings.ranking(_names(group))
    placed = list(zip(standings.order, ranking.variants))
    if any(variant.median_us > MOST_SLOWDOWN_IN_TURNS * (group[at].result.median_us or 0) for at, variant in placed):
        for each in group:
            each.result.notes.append(_DISTURBED)
        return
    for position, variant in placed:
        group[position].result.rank, group[position].result.ranking = variant.rank, ranking


async def _in_turns(group: list[MeasuredCase], apart: bool, runner: Runner) -> Standings:
    options, device = runner.options, runner.device_for(group[0].result)
    threshold, risk = options.threshold / 100, RISK / (len(group) - 1)
    job = RankJob([_alone(each, options.device) for each in group], device, threshold, risk, apart)
    timeout = len(group) * (options.timeout + BUDGET_FOR_SLOW_CALLS_SECONDS)
    sessions: list[Ranked] = []
    while True:
        step = -1 if len(sessions) % 2 else 1  # the order of loading decides where each variant's weights lie
        transcript = await runner.run(replace(job, variants=job.variants[::step]), timeout)
        if ranked := transcript.last(Ranked):
            sessions.append(replace(ranked, us=ranked.us[::step]))
            standings = Standings(sessions, threshold, risk)
            if not standings.needs_another_process():
                return standings
        elif job.apart or transcript.timed_out or len(group) > MOST_APART:
            raise CannotRun(failures.explain(transcript, timeout).message)
        else:  # they may clash over something that nothing foresaw
            job = replace(job, apart=True)


def _alone(measured: MeasuredCase, device: str | None) -> BenchJob:
    """Selects its one point, in the text that was measured."""
    job, case = measured.job, measured.case
    tree = replace(job.tree, buffers={**job.tree.buffers, **measured.run.snapshot.texts})
    selector = replace(job.selector, index=0, sweep={key: [value] for key, value in case.params.items()})
    if selector.kind == "decorator":
        selector.lines, selector.name = [case.line, case.line], case.name
    elif case.is_one_of_many:
        selector.name = case.name
    return BenchJob(tree, selector, device)


def _names(group: Sequence[MeasuredCase]) -> list[str]:
    """Each says only what tells its variant from the others."""
    folder = os.path.commonpath([os.path.dirname(each.result.path) for each in group])
    described = [
        [os.path.relpath(each.result.path, folder), each.case.name, *(f"{k}={v}" for k, v in each.case.params.items())]
        for each in group
    ]
    shared = set.intersection(*map(set, described))
    names = [" ".join(part for part in parts if part not in shared) for parts in described]
    return [
        name if name and names.count(name) == 1 else f"{name or each.case.name} (line {each.case.line})"
        for name, each in zip(names, group)
    ]
