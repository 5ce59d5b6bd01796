"""A report for a terminal."""

from __future__ import annotations

import io
import itertools
from collections.abc import Iterator
from dataclasses import replace

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rooflens.analysis import units
from rooflens.model.results import BenchReport, Doubts, GeometricMean, Result
from rooflens.present import columns, comparison, hazards, machine_code, ranking, resources, text, width
from rooflens.present.tally import tally

WIDEST_NAME = 48
_TEXT = ("kernel", "target", "verdict", "vs baseline")
_LESSER = ("GB/s", "TFLOP/s", "vs ref")


def print_report(report: BenchReport, console: Console) -> None:
    def say(lines: str, style: str = "") -> None:
        console.print(Text(width.fitted(lines), style), soft_wrap=True)

    if report.doubts != Doubts() or (report.strict and report.results):
        say(tally(report), "yellow" if report.doubts != Doubts() else "green")
    if ran := [result for result in report.results if not result.skipped]:
        for number, table in enumerate(_tables(ran)):
            if number:
                console.line()
            # rich would cut figures short to fit the width that it assumes for a pipe.
            table.width = console.measure(table, options=console.options.update(max_width=10_000)).maximum
            console.print(table, crop=False, width=max(table.width, console.width))
    for line in _distinct_conditions(report.results):
        say(line, "dim")
    if coverage := hazards.coverage(report.results):
        say(text.one_line(coverage), "dim")
    for mean in report.geometric_means:
        say(text.one_line(geometric_mean(mean)))
    for subject, found in ranking.distinct(report.results):
        say(f"\n{ranking.sentence(subject, found)}", "bold")
        say(text.columns(ranking.rows(found)))
    heading = None
    for (remark, colour), names in remarks(report).items():
        if names != heading:
            heading = names
            shown = ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
            console.print(Text(f"\n{text.one_line(shown)}", colour))
        say(f"  {text.one_line(remark)}")
    if any(r.is_slower and r.baseline and not r.baseline.label for r in report.results):
        say("\nIf a slowdown is meant: rooflens baseline accept FILE::NAME", "dim")


def report_text(report: BenchReport) -> str:
    """The report as uncoloured text, including what the command line prints on standard error."""
    console = Console(file=io.StringIO(), force_terminal=False, force_jupyter=False)
    with console.capture() as captured:
        print_report(report, console)
    return "\n".join(filter(None, [captured.get().rstrip(), text.lines(complaints(report))]))


def complaints(report: BenchReport) -> list[str]:
    return [*(f"warning: {each}" for each in report.warnings), *([f"error: {report.error}"] if report.error else [])]


def geometric_mean(mean: GeometricMean) -> str:
    subject = f"{text.relative(mean.path)}{text.on(mean.target)}"
    counted = f"{mean.benchmarks} benchmark{'s' * (mean.benchmarks > 1)}"
    return f"Geometric mean of {counted} of {subject}: {units.duration(mean.geomean_us)}"


def remarks(report: BenchReport) -> dict[tuple[str, str], list[str]]:
    """Each remark, with its colour, and the kernels that it is about."""
    found: dict[tuple[str, str], list[str]] = {}
    for result in report.results:
        if result.message and not (result.is_reference and result.status == "ok"):
            place = f" ({text.relative(result.frames[-1].path)}:{result.frames[-1].line})" if result.frames else ""
            found.setdefault((result.message + place, _colour(result)), []).append(columns.title(result))
        if result.task_check and (result.fails_task_check or not result.correct):
            colour = "red" if result.fails_task_check else "yellow"
            found.setdefault((text.task_check(result), colour), []).append(columns.title(result))
        if result.baseline and (compared := result.comparison) and (compared.verdict != "same" or compared.message):
            remark = f"{comparison.sentence(result)} Baseline: {comparison.origin(result.baseline)}."
            found.setdefault((remark, _change_colour(result)), []).append(columns.title(result))
        for note in result.notes:
            found.setdefault((note, "yellow"), []).append(columns.title(result))
        for _, problem in filter(None, map(resources.problem, result.resources)):
            found.setdefault((problem, "yellow"), []).append(columns.title(result))
        for finding in machine_code.findings(result.resources):
            remark = machine_code.place(finding.path, finding.line) + finding.message
            found.setdefault((remark, "yellow"), []).append(columns.title(result))
        if shortfall := hazards.shortfall(result):
            found.setdefault((shortfall, "yellow"), []).append(columns.title(result))
    for _, own in itertools.groupby(report.results, key=lambda each: (each.path, each.name, each.target)):
        for result, hazard in hazards.distinct(list(own)):
            colour = "dim" if hazard.is_hint else "yellow"
            found.setdefault((hazards.sentence(hazard), colour), []).append(columns.title(result))
    for skipped in report.skipped:
        found.setdefault((f"Skipped. {skipped.message}", "yellow"), []).append(skipped.name)
    return found


def _tables(results: list[Result]) -> Iterator[Table]:
    """One table, or several where the terminal is too narrow. The first then has the time and the verdicts."""
    cells = _cells(results)
    for part in _split(cells):
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
        for heading, room in part.items():
            if heading == "kernel":
                table.add_column(heading, max_width=room, overflow="fold")
            else:
                table.add_column(heading, justify="left" if heading in _TEXT else "right", no_wrap=True)
        for row in zip(*([_wrapped(cell, heading, room) for cell in cells[heading]] for heading, room in part.items())):
            table.add_row(*row)
        yield table


def _cells(results: list[Result]) -> dict[str, list[Text]]:
    """By heading."""
    cells = {"kernel": [Text(columns.name(result)) for result in results]}
    if any(text.on(result.target) for result in results):
        cells["target"] = [Text(text.one_line(result.target)) for result in results]
    for result in results:
        for heading, cell in zip(columns.HEADINGS, columns.cells(result)):
            cells.setdefault(heading, []).append(Text(cell, _colour(result) if heading == "verdict" else ""))
    if any(result.comparison for result in results):
        cells["vs baseline"] = [Text(columns.change(result), _change_colour(result)) for result in results]
    return cells


def _split(cells: dict[str, list[Text]]) -> list[dict[str, int]]:
    """The width of each column in each table."""
    headings = list(cells)
    widths = [max(len(heading), *(cell.cell_len for cell in cells[heading])) for heading in headings]
    widths[0] = min(widths[0], WIDEST_NAME)
    wrappable = [index for index, heading in enumerate(headings) if heading in _TEXT]
    lesser = [headings.index(heading) for heading in _LESSER]
    parts = width.split_table(widths, wrappable, keys=2 if "target" in cells else 1, lesser=lesser)
    return [{headings[index]: room for index, room in part.items()} for part in parts]


def _wrapped(cell: Text, heading: str, room: int) -> Text:
    is_left_to_rich = heading == "kernel" and room == WIDEST_NAME
    return cell if is_left_to_rich else Text("\n".join(width.wrap(cell.plain, room)), cell.style)


def _distinct_conditions(results: list[Result]) -> list[str]:
    """A result with no roofline needs no line of its own beside one that has."""
    timed = [result for result in results if result.conditions]
    covered = {conditions(replace(result, roof=None)) for result in timed if result.roof and result.pct_roofline}
    return [line for line in dict.fromkeys(map(conditions, timed)) if line not in covered]


def conditions(result: Result) -> str:
    assert result.device and result.conditions
    device = text.device_name(result.device) + text.on(result.target)
    device += f", torch {result.device.torch}, {result.conditions.cache} cache"
    roof = f" The roofline is {text.roof_name(result.roof)}." if result.roof and result.pct_roofline else ""
    by_kernel = "A “kernel” time is from the device's timestamps, and the rates use it."
    clock = by_kernel if result.rates_from == "kernel_us" else "± is half the interquartile range."
    return text.one_line(f"{device}.{roof} {clock}")


def _colour(result: Result) -> str:
    is_clean = result.correct and not hazards.brief([result])
    return "red" if result.status != "ok" or result.fails_task_check else "green" if is_clean else "yellow"


def _change_colour(result: Result) -> str:
    verdict = result.comparison.verdict if result.comparison else ""
    return {"slower": "red", "faster": "green", "inconclusive": "yellow"}.get(verdict, "")
