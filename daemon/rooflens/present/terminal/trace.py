"""A trace as plain text, for a terminal or an editor, and in brief for a hover."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rooflens.analysis import units
from rooflens.model.trace import DispatchStep, Rates, Trace, TracedKernel, TraceResponse
from rooflens.present import comparison, text
from rooflens.present.text import UNKNOWN, markdown

MOST_STEPS = 150
MOST_KERNELS = 60
LONGEST_NAME = 48  # in a row; longer ones are given in full below the table


def traces(answer: TraceResponse, again: str = "--refresh") -> str:
    sides = {"eager" if answer.compiled and not answer.reference else "kernel": answer}
    sides_beside = {"reference": answer.reference, "torch.compile": answer.compiled}
    every: dict[str, Trace] = {**sides, **{name: each for name, each in sides_beside.items() if each}}
    blocks = [_heading(answer, next((each for each in every.values() if each.device), answer))]
    if len(every) > 1:
        blocks.append(_side_by_side(every))
    for name, trace in every.items():
        blocks += [f"── {name} ──"] * (len(every) > 1) + _one(trace, again)
    blocks.append(text.lines(f"Shared as {text.relative(path)}. Commit it for the team." for path in answer.files))
    return text.paragraphs(blocks)


def summary(answer: TraceResponse) -> str:
    """Summarises a trace in one line, for an editor's message."""
    sides = ((answer.op or "", answer), ("reference", answer.reference), ("torch.compile", answer.compiled))
    return "; ".join(f"{text.one_line(name, 60)}: {_brief(trace)}" for name, trace in sides if trace)


def hover(expression: str, found: Sequence[tuple[Trace, bool]]) -> str:
    """The hover for a traced expression. In `found`, True marks a trace of the compiled version."""
    blocks = [f"**PyTorch baseline** · {markdown(text.one_line(expression, 200))}"]
    for trace, compiled in found:
        assert trace.device
        who = "The team's, on" if trace.shared else "On"
        where = (
            f"{who} {text.device_name(trace.device)}, torch {trace.device.torch}, {comparison.when(trace.measured_at)}"
        )
        title = "; ".join(trace.inputs) + " · torch.compile" * compiled
        blocks.append(f"- {markdown(title or 'No inputs')}  \n  **{markdown(_brief(trace))}**  \n  {markdown(where)}.")
        blocks[-1] += "".join(f"  \n  Note: {markdown(note)}" for note in trace.notes[:2])
    return "\n\n".join(blocks)


def _brief(trace: Trace) -> str:
    primary, roofline = trace.primary_kernel, trace.roofline
    if not (primary and trace.total_duration_us):
        return "no kernels" if trace.status == "ok" else str(trace.status)
    more = f" and {len(trace.kernels) - 1} more" if len(trace.kernels) > 1 else ""
    parts = [units.duration(trace.total_duration_us), f"{text.one_line(primary.name, 70)} ({primary.library}){more}"]
    if roofline and roofline.pct_roofline is not None:
        parts.insert(1, f"{units.percent(roofline.pct_roofline)} of roofline ({roofline.bottleneck})")
    return " · ".join(parts)


def _heading(answer: TraceResponse, trace: Trace) -> str:
    lines = [answer.op or "", *(f"  {each}" for each in trace.inputs)]
    if trace.device:
        lines.append(f"{text.device_name(trace.device)}, torch {trace.device.torch}, {trace.cache} cache")
    return text.lines(lines)


def _side_by_side(every: dict[str, Trace]) -> str:
    def cells(trace: Trace) -> list[str]:
        total, whole = (units.duration(us) if us else UNKNOWN for us in (trace.total_duration_us, trace.call_us))
        times = [total, whole if trace.call_us not in (None, trace.total_duration_us) else ""]
        share = trace.roofline and trace.roofline.pct_roofline
        launches = str(sum(kernel.launches for kernel in trace.kernels)) if trace.status == "ok" else UNKNOWN
        library = trace.primary_kernel.library if trace.primary_kernel else UNKNOWN
        return [*times, launches, units.percent(share) if share else UNKNOWN, library]

    rows = [["side by side", "total", "whole call", "launches", "roofline", "mostly"]]
    return text.columns(rows + [[name, *cells(trace)] for name, trace in every.items()])


def _one(trace: Trace, again: str) -> list[str]:
    steps = list(_steps(trace.path, ""))
    path = text.lines(steps[:MOST_STEPS] + [f"… and {len(steps) - MOST_STEPS} more steps"] * (len(steps) > MOST_STEPS))
    origin = "the team's shared trace" if trace.shared else "the cache"
    remarks = [f"{(trace.status or '').capitalize()}: {trace.message}"] if trace.message else []
    remarks += [
        f"From {origin}, measured {comparison.when(trace.measured_at)}. To trace it again: {again}."
    ] * trace.from_cache
    raw = text.Verbatim(text.lines(trace.raw_table.split("\n"))) if trace.raw_table else ""
    return [path, _kernels(trace), text.lines(_totals(trace)), text.lines(remarks + trace.notes), raw]


def _steps(steps: Sequence[DispatchStep], indent: str) -> Iterator[str]:
    for step in steps:
        last = step is steps[-1]
        name = step.name if step.kind == "op" else f"▸ {text.one_line(step.name, 100)}"
        shapes = f"  {' '.join(map(str, step.shapes[:6]))}" if step.shapes else ""
        yield f"{indent}{'└─' if last else '├─'} {name}{f' ×{step.count}' * (step.count > 1)}{shapes}"
        # On the CPU an op with no routine is its own kernel.
        yield from _steps(
            [each for each in step.children if each.name != step.name or each.kind == "op"],
            indent + ("   " if last else "│  "),
        )


def _kernels(trace: Trace) -> str:
    shown = trace.kernels[:MOST_KERNELS]
    rows = [["kernel", "library", "launches", "per call", "share", "grid", "block", "registers"]]
    footnotes: list[str] = []
    for kernel in shown:
        name = kernel.name
        if len(name) > LONGEST_NAME:
            footnotes.append(f"[{len(footnotes) + 1}] {name}")
            name = f"{text.one_line(name, LONGEST_NAME - 4)} [{len(footnotes)}]"
        launch = text.launch(kernel.grid, kernel.block, kernel.registers)
        rows.append([name, kernel.library, str(kernel.launches), *_times(kernel, trace), *launch])
        if others := [each for each in kernel.routines if each.name not in kernel.name.split(" + ")]:
            called = ", ".join(f"{each.library} {each.name} ×{each.calls}" for each in others)
            footnotes.append(f"{kernel.op} {'also ' * (len(others) < len(kernel.routines))}calls {called}.")
    footnotes += [f"And {len(trace.kernels) - len(shown)} more, which --json lists."] * (
        len(shown) < len(trace.kernels)
    )
    return (
        "\n".join([text.columns(rows, left=2), *(text.one_line(each, 20_000) for each in footnotes)]) if shown else ""
    )


def _times(kernel: TracedKernel, trace: Trace) -> list[str]:
    own, total = kernel.duration_us, trace.total_duration_us
    return [units.duration(own) if own else UNKNOWN, units.percent(100 * own / total) if own and total else ""]


def _totals(trace: Trace) -> Iterator[str]:
    total, calls = trace.total_duration_us, units.count(trace.runs or 0, "call")
    if total and trace.primary_kernel:
        yield f"Primary     {text.one_line(trace.primary_kernel.name, 100)} ({trace.primary_kernel.library})"
        on_cpu = "a call, timed without the profiler"
        yield f"Total       {units.duration(total)} {on_cpu if total == trace.call_us else f'in kernels, over {calls}'}"
    if trace.call_us and trace.call_us != total:
        yield f"Whole call  {units.duration(trace.call_us)}, timed as a benchmark is"
    if found := trace.roofline:
        yield from _rates(found, trace)


def _rates(found: Rates, trace: Trace) -> Iterator[str]:
    def of_peak(share: float | None, peak: float | None) -> str:
        return f", {units.percent(share)} of {units.figure(peak)}" if share and peak else ""

    if found.tflops and trace.flops:
        scale, unit = (1, "TFLOP/s") if found.tflops >= 0.1 else (1000, "GFLOP/s")
        rate = (
            f"{units.figure(scale * found.tflops)} {unit}{of_peak(found.pct_compute, scale * (found.peak_tflops or 0))}"
        )
        yield f"Compute     {rate} ({units.operations(trace.flops)})"
    if found.gbps and trace.bytes:
        rate = f"{units.figure(found.gbps)} GB/s{of_peak(found.pct_memory, found.peak_gbps)}"
        yield f"Memory      {rate} ({units.size(trace.bytes)})"
    if found.pct_roofline is not None:
        yield f"Bottleneck  {found.bottleneck}, at {text.standing(found.roofs, ', and ')}"
