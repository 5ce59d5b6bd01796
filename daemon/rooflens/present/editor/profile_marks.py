"""A profile in the editor: lenses, hovers and the text of diagnostics."""

from __future__ import annotations

from collections.abc import Sequence

from rooflens.analysis import units
from rooflens.model.profile import Advice, ProfiledKernel
from rooflens.model.profile_responses import ProfileResponse, RecordingResponse
from rooflens.present import text
from rooflens.present.terminal.profile import advice_text, peak_shares, range_rows, short_name, time_text
from rooflens.present.text import markdown
from rooflens.profilers.names.symbols import parse

MOST_ROWS = 6
MOST_ADVICE = 3

_STALE = "**Stale:** the code has changed since it was profiled."


def function_name(kernel_name: str) -> str:
    return parse(kernel_name).function


def headline(found: ProfileResponse) -> str:
    calls = found.calls if isinstance(found, RecordingResponse) else None
    if found.graph_launches and found.graph_ns and found.graph_ns > (found.total_kernel_ns or 0):
        graphs = units.count(found.graph_launches, "graph launch", "es")
        return f"{graphs}, {time_text(found.graph_ns)} · {units.count(len(found.kernels), 'kernel')} named"
    if found.kernels:
        top, total = found.kernels[0], found.total_kernel_ns
        time = f"{time_text(total / calls)} a call" if total and calls else time_text(total)
        share = f"{_share(top.share)} in {short_name(top.name)}" if len(found.kernels) > 1 else short_name(top.name)
        limits = [
            f"{key} {units.percent(top.throughput[key])}" for key in ("memory", "compute") if key in top.throughput
        ]
        return " · ".join([f"{units.count(len(found.kernels), 'kernel')}, {time}", share, *limits])
    if ops := [each for each in found.host_ops if each.total_ns]:
        total = sum(each.total_ns or 0 for each in ops)
        return f"{_share((ops[0].total_ns or 0) / total)} of op time in {text.one_line(ops[0].name, 40)}"
    if own := next((each for each in found.ranges if each.count == calls and each.total_ns), None):
        return f"{time_text((own.total_ns or 0) / own.count)} a call on the host, no GPU kernel recorded"
    return "no GPU kernel recorded"


def lens(found: ProfileResponse, stale: bool) -> str:
    return text.label(f"Profile{' (stale)' * stale}: {headline(found)}{text.on(found.target or '')}", 200)


def top_kernels(found: ProfileResponse, report: str, stale: bool) -> str:
    how = f" by {found.tool}" if isinstance(found, RecordingResponse) else ""
    how += f", of {units.count(found.calls, 'call')}" if isinstance(found, RecordingResponse) and found.calls else ""
    if found.kernels:
        table = _table(found.kernels)
    else:
        rows = range_rows(found.host_ops or found.ranges)
        table = text.aligned([["op" if found.host_ops else "range", "count", "on the host"], *rows[:MOST_ROWS]])
    notes = "  \n".join(f"Note: {markdown(note)}" for note in found.notes)
    heading = f"**Profile**{markdown(how + text.on(found.target or ''))} · {markdown(report)}"
    return "\n\n".join(filter(None, [heading, _STALE * stale, table, notes]))


def on_definition(kernels: Sequence[ProfiledKernel], report: str | None, stale: bool) -> str:
    """The lens text for a GPU function. `report` names a report that was opened, not recorded from this code."""
    launches, times = sum(each.launches for each in kernels), [each.total_ns for each in kernels]
    mean = None if None in times else sum(filter(None, times)) / launches
    parts = ["stale"] * stale + [f"{time_text(mean)} × {launches:,} launch{'es' * (launches != 1)}"]
    if kernels[0].share is not None:
        parts.append(f"{_share(sum(each.share or 0 for each in kernels))} of GPU time")
    parts += [f"{len(kernels)} variants"] * (len(kernels) > 1) + [f"in {report}"] * bool(report)
    return text.label(" · ".join(parts), 200)


def definition_hover(kernels: Sequence[ProfiledKernel], report: str, stale: bool) -> str:
    blocks = [f"**Profile** · {markdown(report)}", _STALE * stale, _table(kernels)]
    blocks.append(markdown(f"{throughput(kernels[0])} of peak.") if kernels[0].throughput else "")
    blocks.append("\n".join(f"- {markdown(advice(each))}" for each in kernels[0].advice[:MOST_ADVICE]))
    return "\n\n".join(filter(None, blocks))


def throughput(kernel: ProfiledKernel) -> str:
    shares = peak_shares(kernel)
    return shares[0].upper() + shares[1:]


def advice(found: Advice) -> str:
    gain = "" if found.speedup_pct is None else f" (ncu estimates a speedup of {units.percent(found.speedup_pct)})"
    return text.one_line(f"{found.rule}{gain}: {advice_text(found)}")


def _table(kernels: Sequence[ProfiledKernel]) -> str:
    rows = [["kernel", "library", "launches", "mean", "share"]]
    for each in kernels[:MOST_ROWS]:
        rows.append(
            [short_name(each.name), each.library, f"{each.launches:,}", time_text(each.mean_ns), _share(each.share)]
        )
    more = f"\n\nAnd {len(kernels) - MOST_ROWS:,} more." * (len(kernels) > MOST_ROWS)
    return text.aligned(rows) + more


def _share(fraction: float | None) -> str:
    return text.UNKNOWN if fraction is None else units.percent(100 * fraction)
