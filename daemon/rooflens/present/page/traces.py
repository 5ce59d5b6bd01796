"""A trace: its main figures, its kernels, and the path from the call to them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

from rooflens.analysis import units
from rooflens.model.trace import DispatchStep, Trace
from rooflens.present import comparison, text
from rooflens.present.page.launches import LAUNCH, launch_cells, name_cell
from rooflens.present.page.markup import Child, Markup, facts, notes, section, tag
from rooflens.present.page.results import tile
from rooflens.present.page.subjects import identifier
from rooflens.present.page.tables import headings, number, share, table, whole, words
from rooflens.service.report.contents import TraceGroup

MOST_STEPS = 150
_DEEPEST = 8  # indentation, so that a narrow pane keeps room for the names


def trace_key(traced: TraceGroup) -> str:
    """The same when the trace is repeated."""
    first = next(iter(traced.sides.values()))
    return identifier(traced.title, list(traced.sides), first.inputs, first.device and first.device.identity)


def inputs(traced: TraceGroup) -> str:
    return "; ".join(next(iter(traced.sides.values())).inputs)


def trace_body(traced: TraceGroup) -> Child:
    key, sides = trace_key(traced), traced.sides
    if len(sides) == 1:
        (trace,) = sides.values()
        return _tiles(trace), _side(key, trace)
    rows = [
        [
            words(name),
            number(trace.total_duration_us, units.duration),
            share(trace.roofline.pct_roofline, trace.roofline.bottleneck) if trace.roofline else number(None),
            whole(_launches(trace)),
            words(trace.primary_kernel.library if trace.primary_kernel else None),
        ]
        for name, trace in sides.items()
    ]
    return (
        table(f"{key}-sides", headings("Side by side", ("Time", "Of roofline", "Launches"), ("Mostly",)), rows),
        [section(name, _side(f"{key}-{at}", trace)) for at, (name, trace) in enumerate(sides.items())],
    )


def _launches(trace: Trace) -> int | None:
    return sum(kernel.launches for kernel in trace.kernels) if trace.status == "ok" else None


def _tiles(trace: Trace) -> Markup:
    total, launches, primary = trace.total_duration_us, _launches(trace), trace.primary_kernel
    pct, bound = (trace.roofline.pct_roofline, trace.roofline.bottleneck) if trace.roofline else (None, None)
    return tag(
        "div",
        tile("Time", units.duration(total) if total else None, "a call" if total == trace.call_us else "in kernels"),
        tile("Of roofline", None if pct is None else units.percent(pct), bound and f"{bound}-bound", pct),
        tile(
            "Launches", None if launches is None else f"{launches:,}", f"mostly {primary.library}" if primary else None
        ),
        class_="tiles",
    )


def _side(key: str, trace: Trace) -> Child:
    total = trace.total_duration_us
    rows = [
        [
            name_cell(kernel.name),
            number(kernel.duration_us, units.duration),
            share(100 * kernel.duration_us / total if total and kernel.duration_us is not None else None),
            whole(kernel.launches),
            words(kernel.library),
            words(kernel.op if kernel.op != kernel.name else None),
            words(", ".join(f"{r.library} {r.name} ×{r.calls}" for r in kernel.routines if r.name not in kernel.name)),
            *launch_cells(kernel),
        ]
        for kernel in trace.kernels
    ]
    columns = headings("Kernel", ("Per call", "Share", "Launches"), ("Library", "Op", "Calls", *LAUNCH))
    raw = tag("summary", "The profiler's own table"), tag("pre", trace.raw_table, class_="raw", tabindex="0")
    return (
        notes([trace.message], "note bad"),
        table(f"{key}-kernels", columns, rows, folds=True),
        _path(key, trace.path),
        facts(_facts(trace)),
        notes(trace.notes),
        tag("details", raw, id=f"{key}-raw") if trace.raw_table else None,
    )


def _path(key: str, path: Sequence[DispatchStep]) -> Child:
    steps = _steps(path, 0)
    shown, others = list(islice(steps, MOST_STEPS)), sum(1 for _ in steps)
    more = notes([f"And {units.count(others, 'more step')}."] if others else [])
    body = tag("summary", "Dispatch path"), tag("div", shown, class_="path"), more
    return tag("details", body, id=f"{key}-path", open=True) if shown else None


def _steps(steps: Sequence[DispatchStep], depth: int) -> Iterator[Markup]:
    for step in steps:
        name = step.name if step.kind == "op" else tag("b", f"▸ {text.one_line(step.name, 160)}")
        shapes = tag("span", " ", " ".join(map(str, step.shapes[:6])), class_="dim") if step.shapes else None
        row = tag("span", name, f" ×{step.count}" if step.count > 1 else None, shapes)
        yield tag("div", [tag("i")] * min(depth, _DEEPEST), row)
        # On the CPU an op with no routine is its own kernel.
        yield from _steps([each for each in step.children if each.name != step.name or each.kind == "op"], depth + 1)


def _facts(trace: Trace) -> dict[str, str | None]:
    found: dict[str, str | None] = {}
    if trace.call_us and trace.call_us != trace.total_duration_us:
        found["Whole call"] = f"{units.duration(trace.call_us)}, timed as a benchmark is"
    if rates := trace.roofline:
        if rates.tflops and trace.flops:
            peak = f" of {units.flop_rate(rates.peak_tflops)}" if rates.peak_tflops else ""
            found["Compute"] = f"{units.flop_rate(rates.tflops)}{peak}, for {units.operations(trace.flops)}"
        if rates.gbps and trace.bytes:
            peak = f" of {units.byte_rate(rates.peak_gbps)}" if rates.peak_gbps else ""
            found["Memory"] = f"{units.byte_rate(rates.gbps)}{peak}, for {units.size(trace.bytes)}"
        found["Roofline"] = text.standing(rates.roofs, ", and ")
    measured = (
        comparison.when(trace.measured_at),
        f"{text.device_name(trace.device)}, torch {trace.device.torch}" if trace.device else None,
        f"{trace.cache} cache" if trace.cache else None,
        "shared by the team" if trace.shared else None,
    )
    return {**found, "Measured": ", ".join(filter(None, measured))}
