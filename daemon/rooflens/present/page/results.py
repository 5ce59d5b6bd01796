"""The main figures: of one result as tiles, and of kernels or a sweep's points as a table."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from rooflens.analysis import units
from rooflens.model.results import Result
from rooflens.present import columns, text
from rooflens.present.page import tables
from rooflens.present.page.markup import Child, Markup, tag
from rooflens.present.page.states import badges, is_problem, point_standing
from rooflens.present.page.subjects import PageSubject
from rooflens.present.page.tables import Cell

_MAIN = ("Time", "Of roofline", "Speed-up")
_SPARE = ("vs baseline", "Memory", "Compute")


def tile(name: str, figure: str | None, about: str | None, pct: float | None = None) -> Markup:
    parts = (
        tag("span", name, class_="dim"),
        tag("strong", figure or text.UNKNOWN),
        None if pct is None else tables.bar(pct),
        tag("span", about, class_="dim"),
    )
    return tag("div", parts, class_="tile")


def tiles(result: Result) -> Child:
    if result.time_us is None:
        return None
    pct, ratio = result.pct_roofline, result.speedup_vs_ref
    spread = "" if result.spread_pct is None else f", ±{result.spread_pct:.1f}%"
    roof = f"{result.bound}-bound" if pct is not None else "no roof is known"
    reference = "torch" if result.reference == "torch" else "reference"
    against = f"{reference}: {units.duration(result.ref_median_us)}" if result.ref_median_us else "no reference timed"
    return tag(
        "div",
        tile("Time", units.duration(result.time_us), "kernel time" if _is_kernel_time(result) else f"median{spread}"),
        tile("Of roofline", None if pct is None else units.percent(pct), roof, pct),
        tile("Speed-up", None if ratio is None else _times(ratio), against),
        class_="tiles",
    )


def which_point(subject: PageSubject) -> str:
    """Says which point of a sweep the kernel's figures are of."""
    result, count = subject.by_interest[0], len(subject.measured.results)
    if count == 1:
        return text.parameters(result)
    is_longest = result.time_us and not is_problem(point_standing(result))
    return f"{subject.point_name(result)} ({'the longest' if is_longest else 'one'} of {count} points)"


def results_table(subjects: Sequence[PageSubject]) -> Child:
    rows = []
    for subject in subjects:
        measured, point = subject.measured, which_point(subject)
        name = subject.name + text.on(measured.target)
        link = tag("a", name, href=f"#{subject.key}") if subject.has_section else subject.to_source(name)
        marks = badges(measured.results, bool(measured.stale))
        lead = tag("div", link, " ", marks, tag("div", point, class_="dim") if point else None)
        rows.append(
            [
                Cell(tag("div", subject.swatch(), lead, class_="named"), name, subject.place),
                *_figures(subject.by_interest[0]),
            ]
        )
    return tables.table(
        "results", tables.headings("Kernel", _MAIN, spare=_SPARE), rows, [each.key for each in subjects]
    )


def points_table(subject: PageSubject, detailed: Collection[str]) -> Child:
    """Problems come first. A point's name opens its details if its key is in `detailed`."""
    results = sorted(subject.measured.results, key=lambda result: not is_problem(point_standing(result)))
    keys, rows = list(map(subject.point_key, results)), []
    is_uniform = len({tuple(badges([result])) for result in results}) == 1  # so the kernel's own badges say it all
    for key, result in zip(keys, results):
        name = subject.point_name(result)
        shown = tag("a", name, href=f"#{key}") if key in detailed else name
        marks = None if is_uniform else badges([result])
        rows.append([Cell([shown, " ", marks], name), *_figures(result)])
    return tables.table(f"{subject.key}-points", tables.headings("Point", _MAIN, spare=_SPARE), rows, keys)


def _figures(result: Result) -> list[Cell]:
    time = tables.number(result.time_us, units.duration)
    time.title = text.latency(result) or time.title
    return [
        time,
        tables.share(result.pct_roofline, result.bound),
        tables.number(result.speedup_vs_ref, _times),
        Cell(columns.change(result), result.comparison.ratio if result.comparison else None),
        tables.number(result.gbps, units.byte_rate),
        tables.number(result.tflops, units.flop_rate),
    ]


def _is_kernel_time(result: Result) -> bool:
    return result.rates_from == "kernel_us"


def _times(ratio: float) -> str:
    return f"{units.figure(ratio)}×"
