"""A kernel's own part of the page: the whole page where it is the only one, and otherwise a card."""

from __future__ import annotations

from collections.abc import Sequence

from rooflens.analysis import units
from rooflens.analysis.summary import geometric_means
from rooflens.model.results import Result
from rooflens.present import comparison, hazards, text
from rooflens.present.page import results as figures
from rooflens.present.page.compiled import machine_code
from rooflens.present.page.history import history_chart
from rooflens.present.page.markup import Child, Markup, facts, notes, tag
from rooflens.present.page.rankings import rankings
from rooflens.present.page.roofline import rooflines
from rooflens.present.page.roofs import roofs_of
from rooflens.present.page.samples import distribution
from rooflens.present.page.states import badges, is_problem, standing
from rooflens.present.page.subjects import PageSubject, in_brief
from rooflens.present.page.sweep import sweep_charts

MOST_OPEN = 3  # with more kernels, only the first few that have problems begin open
DETAILED_POINTS = 240  # shared among a page's sweeps
LEAST_DETAILED = 4


def alone(subject: PageSubject, widen: Child) -> Markup:
    measured = subject.measured
    heading = tag("h1", subject.name, text.on(measured.target)), badges(measured.results, bool(measured.stale))
    device = next((result.device.name for result in measured.results if result.device), None)
    origin = tag("p", subject.to_source(subject.place), device and f" · {device}", class_="origin")
    body = _body(subject, widen, rooflines([subject]), rankings([subject]), DETAILED_POINTS)
    return tag("article", tag("header", heading), origin, body, id=subject.key)


def cards(subjects: Sequence[PageSubject]) -> Child:
    shown = [each for each in subjects if each.has_section]
    sweeps = sum(len(each.measured.results) > 1 for each in shown)
    allowance = max(DETAILED_POINTS // max(sweeps, 1), LEAST_DETAILED)
    few = len(shown) <= MOST_OPEN
    written = [
        _card(each, allowance, is_open=few or (at < MOST_OPEN and is_problem(standing(each.measured))))
        for at, each in enumerate(shown)
    ]
    more = f"The first {len(shown)} of {len(subjects)} kernels are detailed. Show one file's results for the others."
    return written, notes([more] if len(shown) < len(subjects) else [])


def _card(subject: PageSubject, allowance: int, is_open: bool) -> Markup:
    measured = subject.measured
    name = tag("strong", subject.name, text.on(measured.target))
    summary = tag("summary", subject.swatch(), name, badges(measured.results, bool(measured.stale)))
    origin = tag("p", subject.to_source(subject.place), class_="origin")
    body = _body(subject, subject.action("Show only this", "show"), None, None, allowance)
    return tag("details", summary, origin, body, id=subject.key, class_="card", open=is_open)


def _body(subject: PageSubject, navigation: Child, roofline: Child, ranked: Child, allowance: int) -> Child:
    measured, first = subject.measured, subject.by_interest[0]
    results, point = measured.results, figures.which_point(subject)
    means = [f"Geometric mean of the benchmarks: {units.duration(m.geomean_us)}." for m in geometric_means(results)]
    top = (
        tag("p", f"At {point}", class_="origin") if point else None,
        figures.tiles(first),
        tag("div", _actions(subject), navigation, class_="actions"),
        notes(
            [measured.stale and f"Stale: {measured.stale} since this was measured. Benchmark it again."], "note warn"
        ),
        _outcome(first),
        _hazards(subject, results, hints=False),
        notes(means),
    )
    source = tag(
        "details", tag("summary", "Source, as it ran"), tag("pre", measured.source), id=f"{subject.key}-source"
    )
    if len(results) == 1:
        return top, roofline, _details(subject, first), ranked, source
    detailed = {subject.point_key(result): result for result in subject.by_interest[:allowance]}
    limit = f"Of {len(results)} points, {len(detailed)} have details: those with problems, then the longest."
    return (
        top,
        sweep_charts(subject, detailed),
        figures.points_table(subject, detailed),
        [_point(subject, key, result) for key, result in detailed.items()],
        notes([limit] if len(detailed) < len(results) else []),
        roofline,
        ranked,
        source,
    )


def _actions(subject: PageSubject) -> list[Markup]:
    found = [subject.action("Benchmark again", "bench")]
    slower = [result.baseline for result in subject.measured.results if result.is_slower and result.baseline]
    # A git ref or a saved file is not a baseline that can be replaced.
    if not subject.measured.stale and any(each.kind not in ("git", "file") for each in slower):
        found += [subject.action("Diff", "diff"), subject.action("Accept as baseline", "accept")]
    return found


def _outcome(result: Result) -> Child:
    return (
        notes([result.message], "note" if result.status == "ok" else "note bad"),
        notes([text.task_check(result)], "note bad" if result.fails_task_check else "note"),
        notes([comparison.sentence(result)] if result.comparison else [], "note bad" if result.is_slower else "note"),
    )


def _hazards(subject: PageSubject, results: Sequence[Result], hints: bool) -> Child:
    written = []
    for result, each in hazards.distinct(results):
        if each.is_hint == hints:
            label = hazards.label(each) + (f" at {subject.point_name(result)}" if len(results) > 1 else "")
            place = subject.to_line(each.frames[-1].path, each.frames[-1].line) if each.frames else None
            written.append(
                tag("p", tag("b", f"{label}: "), each.message, place, class_="note" if hints else "note warn")
            )
    return written


def _point(subject: PageSubject, key: str, result: Result) -> Markup:
    """Hidden until its row or its dot is chosen."""
    summary = tag("summary", tag("strong", subject.point_name(result)), tag("div", in_brief(result), class_="dim"))
    body = _outcome(result), _hazards(subject, [result], hints=False), _details(subject, result)
    return tag("details", summary, body, id=key, class_="card chosen")


def _details(subject: PageSubject, result: Result) -> Child:
    index = next(at for at, each in enumerate(subject.measured.results) if each is result)
    past = subject.measured.histories.get(index)
    return (
        tag("div", history_chart(subject, result, past), distribution(result, subject.colour), class_="charts"),
        facts(_facts(result)),
        _hazards(subject, [result], hints=True),
        notes([*result.notes, hazards.shortfall(result)]),
        machine_code(subject, result),
    )


def _facts(result: Result) -> dict[str, str | None]:
    device, conditions, baseline = result.device, result.conditions, result.baseline
    counts = (
        f"{units.operations(result.flops)} ({result.flops_source})" if result.flops is not None else "FLOPs unknown",
        f"{units.size(result.bytes)} ({result.bytes_source})" if result.bytes is not None else "bytes unknown",
    )
    rates = result.tflops and units.flop_rate(result.tflops), result.gbps and units.byte_rate(result.gbps)
    measured = (
        comparison.when(result.measured_at),
        comparison.commit(result.commit, result.modified),
        f"{text.device_name(device)}, torch {device.torch}" if device else None,
        f"{conditions.cache} cache" if conditions else None,
    )
    return {
        "Advice": result.advice,
        "Roofline": text.standing(roofs_of(result), ", and "),
        "Rates": ", ".join(str(each) for each in rates if each),
        "Work": ", ".join(counts) if result.median_us else None,
        "Inputs": ", ".join(result.inputs),
        "Baseline": f"{units.duration(baseline.median_us)}, {comparison.origin(baseline)}" if baseline else None,
        "Measured": ", ".join(filter(None, measured)),
    }
