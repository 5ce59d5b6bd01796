"""A report as Markdown, for a pull request."""

from __future__ import annotations

from rooflens.analysis import units
from rooflens.model.results import BenchReport, Result
from rooflens.present import columns, comparison, hazards, text
from rooflens.present.terminal.bench import geometric_mean
from rooflens.present.text import markdown

MOST_ROWS = 200  # a comment on GitHub holds 65,536 characters
MOST_REMARKS = 30


def to_markdown(report: BenchReport) -> str:
    results = sorted(report.results, key=lambda result: result.status == "ok" and not result.is_slower)
    blocks = [f"### Rooflens: {_tally(report)}"]
    blocks += [markdown(f"Error: {report.error}")] if report.error else []
    if results:
        headings = ["kernel", "median", "baseline", "change", "roofline", "vs ref", "verdict"]
        blocks.append(text.table([headings, *map(_row, results[:MOST_ROWS])]))
    if len(results) > MOST_ROWS:
        blocks.append(f"And {len(results) - MOST_ROWS} more.")
    blocks += [markdown(geometric_mean(mean)) for mean in report.geometric_means]
    remarks = [f"- **{markdown(columns.title(r)).strip()}:** {markdown(said)}" for r in results if (said := _remark(r))]
    blocks += ["\n".join(remarks[:MOST_REMARKS])] if remarks else []
    footer = [
        f"On {text.device_name(r.device)}{text.on(r.target)}, torch {r.device.torch}." for r in results if r.device
    ]
    if any(result.comparison and result.comparison.method == "paired" for result in results):
        footer.append("Changes come from running both versions in turns, so they need not match the medians' ratio.")
    blocks += [markdown(" ".join(dict.fromkeys(footer + report.warnings)))] if footer or report.warnings else []
    return "\n\n".join(blocks) + "\n"


def _tally(report: BenchReport) -> str:
    results = report.results
    verdicts = [result.comparison.verdict if result.comparison else result.status for result in results]
    words = {"error": "failed", "timeout": "timed out", "ok": "not compared"}
    order = ("wrong", "error", "timeout", "slower", "faster", "same", "inconclusive", "ok")
    counts = [f"{verdicts.count(each)} {words.get(each, each)}" for each in order if each in verdicts]
    return ", ".join(counts + ["cancelled"] * report.cancelled) or "nothing ran"


def _row(result: Result) -> list[str]:
    median, _, _, roofline, speedup, verdict = columns.cells(result)
    before = units.duration(result.baseline.median_us) if result.baseline and result.comparison else text.UNKNOWN
    return [columns.title(result), median, before, columns.change(result), roofline, speedup, verdict]


def _remark(result: Result) -> str:
    if result.status != "ok" or result.skipped:
        return text.one_line(result.message or "", 400)
    if result.fails_task_check:
        return text.one_line(text.task_check(result), 400)
    if result.comparison and result.comparison.verdict != "same":
        return text.one_line(comparison.sentence(result), 800)
    if warnings := [hazards.sentence(each) for _, each in hazards.distinct([result]) if not each.is_hint]:
        return text.one_line(warnings[0], 400)
    return next((note for note in result.notes if note.startswith("Not compared")), "")
