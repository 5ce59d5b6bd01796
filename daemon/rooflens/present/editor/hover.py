"""A kernel's results in full, as Markdown that also reads as plain text."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from urllib.parse import quote

from rooflens.analysis import units
from rooflens.analysis.summary import geometric_means
from rooflens.model.results import Baseline, Result
from rooflens.present import columns, comparison, hazards, ranking, resources, text
from rooflens.present.editor import next_steps
from rooflens.present.fitting import fit
from rooflens.present.headline import parts, verdict
from rooflens.present.text import markdown
from rooflens.service.baselines.shared_files import SharedBaseline

MOST_ROWS = 60
MOST_KERNELS = 4
MOST_RANKINGS = 12
MOST_CHARACTERS = 86  # in a row, before VS Code wraps it
ANSWER_COLUMNS = 80
TRACEBACK_LINES = 14
_LEAD_IN = re.compile(r"^(\*\*Hazard .*?:\*\* |At .*?: )")
_NOT_TIMED = re.compile(": (checked, )?not timed")


def hover(
    results: Sequence[Result],
    stale: str | None,
    elsewhere: Sequence[Result] = (),
    links: Sequence[str] = (),
    said_above: Sequence[str] = (),
) -> str:
    """Builds a kernel's hover: the answer, the baseline and the next step, and then the details.

    `stale` says what has changed since the results were measured. `elsewhere` holds results of the same code on other
    targets. `said_above` has the diagnostics that the editor shows in the same box, which are not said again.
    """
    first = results[0]
    names_target = bool(elsewhere or text.on(first.target))
    name = text.one_line(first.name, 60)
    answer = fit(parts(results, stale=False, names_target=names_target, room=ANSWER_COLUMNS), ANSWER_COLUMNS)
    if len(results) == 1 and first.status != "ok":  # its message is below, or in a diagnostic above
        answer = verdict(first) + (f" on {first.target}" if names_target else "")
    advice = next_steps.advice(results)
    step = next_steps.next_step(results, stale) or advice
    opening = [f"**{markdown(name).strip()}** · {markdown(answer)}"]
    opening += [f"**Stale:** {markdown(stale)} since this was measured."] if stale else []
    opening += [f"**Baseline:** {markdown(baseline)}"] if (baseline := _baseline(results)) else []
    opening += [f"**Next:** {markdown(step)}"] if step else []
    opening += [" · ".join(links)] if links else []

    blocks = [_by_target([*results, *elsewhere])] if elsewhere else []
    blocks += _hazards(results, hints=False)
    blocks += _rankings(results)
    blocks += _single(first) if len(results) == 1 else _sweep(results)
    blocks += _hazards(results, hints=True)
    blocks += [markdown(coverage)] if (coverage := hazards.coverage(results)) else []
    blocks += [f"Problem: {markdown(first.problem)}"] if first.problem else []
    notes = dict.fromkeys(note for result in results for note in (*result.notes, hazards.shortfall(result)) if note)
    blocks += ["  \n".join(f"Note: {markdown(note)}" for note in notes)] if notes else []
    measured = next((result for result in results if result.device), None)
    if measured and measured.device:
        device = measured.device
        cache = f", {measured.conditions.cache} cache" if measured.conditions else ""
        blocks.append(markdown(f"On {text.device_name(device)}{text.on(first.target)}, torch {device.torch}{cache}."))
    blocks += [f"**Advice:** {markdown(advice)}"] if advice and advice != step else []
    return "\n\n".join(["  \n".join(opening), *(block for block in blocks if not _repeats(block, said_above))])


def link(title: str, command: str, arguments: object) -> str:
    """Runs a command, in VS Code."""
    return f"[{markdown(title)}](command:{command}?{quote(json.dumps(arguments), safe='')})"


def _repeats(block: str, messages: Sequence[str]) -> bool:
    sentence = _LEAD_IN.sub("", block)
    return any(sentence in markdown(message) for message in messages)


def _baseline(results: Sequence[Result]) -> str | None:
    compared = [(result, result.baseline) for result in results if result.baseline]
    if not compared:
        return None
    _, baseline = compared[0]
    is_own = all(_is_own_baseline(each) for each, _ in compared)
    change, lead = comparison.overall(results), "Against the one before" if is_own else "Now"
    now = f" {lead}: {change}." if change and not any(each.is_slower for each in results) else ""
    if is_own:
        return f"this run ({comparison.kind(baseline)}).{now}"
    origins = "; ".join(list(dict.fromkeys(comparison.origin(each) for _, each in compared))[:3])
    figure = f"{units.duration(baseline.median_us)}, " if len(results) == 1 else ""
    return f"{figure}{origins}{', with the same code' * all(each.is_current for _, each in compared)}.{now}"


def _hazards(results: Sequence[Result], hints: bool) -> list[str]:
    chosen = [(result, each) for result, each in hazards.distinct(results) if each.is_hint == hints]
    if hints:  # their diagnostics have the details
        return ["**Hints:** " + markdown("; ".join(each.summary for _, each in chosen)) + "."] if chosen else []
    return [
        f"**{hazards.label(each)}{markdown(f' at {text.parameters(result)}') * (len(results) > 1)}:** "
        + markdown(each.message)
        for result, each in chosen
    ]


def _rankings(results: Sequence[Result]) -> list[str]:
    found = ranking.distinct(results)
    sentences = "  \n".join(markdown(ranking.sentence(*each)) for each in found[:MOST_RANKINGS])
    return [sentences, text.aligned(ranking.rows(found[0][1]))] if len(found) == 1 else list(filter(None, [sentences]))


def _by_target(results: Sequence[Result]) -> str:
    points = list(dict.fromkeys(map(columns.name, results)))
    rows = [["target", "point", *columns.HEADINGS]]
    for result in sorted(results, key=lambda each: (points.index(columns.name(each)), each.target))[:MOST_ROWS]:
        rows.append([result.target, text.parameters(result), *columns.cells(result)])
    return text.aligned(rows)


def _single(result: Result) -> list[str]:
    blocks = [markdown(result.message)] if result.message else []
    blocks += [markdown(text.task_check(result))] if result.task_check else []
    if result.traceback:
        blocks.append(text.fenced("\n".join(result.traceback.strip().split("\n")[-TRACEBACK_LINES:])))
    if result.baseline and result.median_us and not _is_own_baseline(result):
        blocks.append(_side_by_side(result, result.baseline))
    if result.comparison:
        blocks.append(markdown(comparison.sentence(result)))
    rows = [*_roofline_rows(result), *_time_rows(result)]
    if len(result.trend_us) > 1:
        rows.insert(0, ("History", comparison.trend(result.trend_us)))
    if result.inputs:
        checked = f"; checked on {result.input_sets} set{'s' * (result.input_sets != 1)}" if result.input_sets else ""
        rows.append(("Inputs", ", ".join(result.inputs) + checked))
    blocks += ["\n".join(f"- **{name}:** {markdown(value)}" for name, value in rows)] if rows else []
    return blocks + resources.autotuning(result.autotune)


def _is_own_baseline(result: Result) -> bool:
    return result.baseline is not None and result.run is not None and result.baseline.run == result.run


def _side_by_side(result: Result, baseline: Baseline) -> str:
    found, relation = result.comparison, comparison.kind(baseline) + ", same code" * baseline.is_current
    pct_by_median = result.pct_roofline if result.rates_from == "median_us" else None
    reference_pct = pct_by_median and result.speedup_vs_ref and pct_by_median / result.speedup_vs_ref
    times: dict[str, list[float | None]] = {"median": [result.median_us, baseline.median_us, result.ref_median_us]}
    if found and found.method == "paired":
        times["in turns"] = [found.median_us, found.baseline_median_us, None]
    same_roof = result.roof is None or result.roof.basis == baseline.roof_basis
    is_alike = same_roof and result.rates_from == baseline.rates_from
    percents = (result.pct_roofline, baseline.pct_roofline if is_alike else None, reference_pct)
    rows = [
        ["", "current", f"baseline ({relation})", "PyTorch" if result.reference == "torch" else "reference"],
        *([name, *(units.duration(us) if us else "" for us in row)] for name, row in times.items()),
        ["roofline", *(units.percent(pct) if pct else "" for pct in percents)],
        ["measured", comparison.when(result.measured_at), comparison.when(baseline.measured_at), ""],
        ["commit", *(comparison.commit(side.commit, side.modified) for side in (result, baseline)), ""],
    ]
    return text.aligned([row if result.ref_median_us else row[:3] for row in rows if any(row[1:])])


def shared_hover(baselines: Sequence[SharedBaseline]) -> str:
    """The hover for a kernel that has shared baselines but has not run here."""
    rows = [["point", "median", "on", "measured", "commit"]]
    for each in baselines[:MOST_ROWS]:
        point = text.assignments(each.params) or each.kernel
        origin = comparison.when(each.measured_at), comparison.commit(each.commit, each.modified)
        rows.append([point, units.duration(each.median_us), each.hardware, *origin])
    return f"**The team's baseline.** Benchmark this kernel to compare with it.\n\n{text.aligned(rows)}"


def _time_rows(result: Result) -> Iterator[tuple[str, str]]:
    conditions = result.conditions
    if conditions is None or result.mean_us is None or result.min_us is None:
        return
    others = f"mean {units.duration(result.mean_us)}, minimum {units.duration(result.min_us)}"
    first = f"; first call {units.duration(result.first_call_us)}, not counted" if result.first_call_us else ""
    if result.kernel_us:
        use = ", used for the rates" if result.rates_from == "kernel_us" else ""
        yield "Kernel time", f"{units.duration(result.kernel_us)} by the device's timestamps{use}"
    yield "Median", f"{text.median(result)} ({others}){first}"
    if result.host_us is not None:
        limit = ", so back-to-back calls are launch-bound" if result.launch_bound else ""
        yield "Host launch", units.duration(result.host_us) + limit
    if result.ref_median_us is not None and (not result.baseline or _is_own_baseline(result)):
        yield "Reference", f"{units.duration(result.ref_median_us)}, timed in turns with the kernel"
    if result.speedup_vs_ref and result.speedup_low and result.speedup_high:
        ratio, low, high = map(units.figure, (result.speedup_vs_ref, result.speedup_low, result.speedup_high))
        yield "Speed-up", f"{ratio}× the reference (99% interval {low} to {high})"
    count = f"{len(result.samples_us or ()):,}"
    count += f", each of {conditions.calls_per_sample:,} calls," if conditions.calls_per_sample > 1 else ""
    clock = "device events" if conditions.clock == "events" else "the host's clock"
    restored = ", inputs restored untimed" if conditions.restored_inputs else ""
    yield "Samples", f"{count} by {clock}, after {conditions.warmup_calls:,} warm-up calls{restored}"


def _roofline_rows(result: Result) -> Iterator[tuple[str, str]]:
    roofs = result.roofs or ([replace(result.roof, pct=result.pct_roofline)] if result.roof else [])
    if result.pct_roofline is not None:
        intensity = f" at {units.figure(result.intensity)} FLOP/byte" if result.intensity else ""
        yield "Roofline", f"{text.standing(roofs)}; {result.bound}-bound{intensity}"
    if result.gbps is not None and result.bytes:
        rate = f"{units.figure(result.gbps)} GB/s for {units.size(result.bytes)} ({result.bytes_source})"
        yield "Memory", rate + "".join(_roof(r.gbps, "GB/s", r.basis, r.memory_level) for r in roofs)
    if result.tflops is not None and result.flops:
        rate = f"{units.figure(result.tflops)} TFLOP/s for {units.operations(result.flops)} ({result.flops_source})"
        limits = dict.fromkeys(_roof(r.tflops, "TFLOP/s", r.tflops_source, r.dtype) for r in roofs)
        yield "Compute", rate + "".join(limits)
    for kernel in result.resources[:MOST_KERNELS]:
        yield "Compiled", f"{kernel.name}: {resources.headline([kernel], columns=None)}"


def _roof(rate: float | None, unit: str, *kind: str | None) -> str:
    return f"; {' '.join(filter(None, kind))} roof {units.figure(rate)} {unit}" if rate else ""


def _sweep(every: Sequence[Result]) -> list[str]:
    results, skipped = [each for each in every if not each.skipped], [each for each in every if each.skipped]
    counted = f"{len(skipped)} of {len(every)} points did not run. "
    blocks = [markdown(counted + (skipped[0].message or ""))] if skipped else []
    if tuned := next((each for each in reversed(results) if each.autotune), None):
        blocks += resources.autotuning(tuned.autotune, f" at {text.parameters(tuned)}")
    checks = dict.fromkeys(text.task_check(each) for each in results if each.fails_task_check)
    means = [f"Geometric mean of the benchmarks: {units.duration(each.geomean_us)}." for each in geometric_means(every)]
    return [*(_points(results) if results else []), *map(markdown, [*means, *list(checks)[:3]]), *blocks]


def _points(results: Sequence[Result]) -> list[str]:
    one_name = len({result.name for result in results}) == 1
    names = [(one_name and text.parameters(result)) or columns.name(result) for result in results]
    rows = [["point", *columns.HEADINGS]]
    rows += [[name, *columns.cells(result)] for name, result in zip(names, results[:MOST_ROWS])]
    if any(result.comparison for result in results):
        rows[0][2:4] = "baseline", "change"  # in place of the rates, or a hover is too narrow
        for row, result in zip(rows[1:], results):
            before = units.duration(result.baseline.median_us) if result.baseline else text.UNKNOWN
            row[1:4] = text.median(result) or text.UNKNOWN, before, columns.change(result)  # by one clock
    blocks = [text.aligned(_fitted(rows))]
    if bases := dict.fromkeys(text.roof_name(r.roof) for r in results if r.roof and r.pct_roofline):
        beside = [r.pct_measured for r in results if r.pct_datasheet and r.pct_measured]
        span = " to ".join(dict.fromkeys(map(units.percent, (min(beside), max(beside))))) if beside else ""
        others = f" Those points reach {span} of the measured roof." if span else ""
        blocks.append(markdown(f"The roofline is {' or, for data in the cache, '.join(sorted(bases)[::-1])}.{others}"))
    slower = [(name, result) for name, result in zip(names, results) if result.is_slower]
    remarked = [(name, r) for name, r in zip(names, results) if r.comparison and r.comparison.message]
    blocks += [markdown(f"At {name}: {comparison.sentence(result)}") for name, result in slower[:5] or remarked[:1]]
    name, result = slower[0] if slower else (names[-1], results[-1])
    if len(result.trend_us) > 1:
        blocks.append(markdown(f"History at {name}: {comparison.trend(result.trend_us)}"))
    if len(results) > MOST_ROWS:
        blocks.append(f"And {len(results) - MOST_ROWS} more points, which Show results lists.")
    by_message: dict[str, str] = {}
    for name, result in zip(names, results):
        if result.message and not result.is_reference:
            by_message.setdefault(result.message, f"At {name}: " if result.status != "ok" else "")
    return blocks + [markdown(where + message) for message, where in list(by_message.items())[:5]]


def _fitted(rows: list[list[str]]) -> list[list[str]]:
    """A table that would wrap loses what its dashes already say, and then its rates."""

    def fits(table: list[list[str]]) -> bool:
        return max(map(len, text.columns(table, left=len(table[0])).split("\n"))) <= MOST_CHARACTERS

    if fits(rows):
        return rows
    shortened = [[*row[:-1], _NOT_TIMED.sub("", row[-1])] for row in rows]
    kept = [column for column in zip(*shortened) if set(column[1:]) != {text.UNKNOWN}]
    if not fits([list(row) for row in zip(*kept)]):
        kept = [column for column in kept if column[0] not in ("GB/s", "TFLOP/s")]
    return [list(row) for row in zip(*kept)]
