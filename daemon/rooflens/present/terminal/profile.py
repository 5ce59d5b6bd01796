"""A saved profile as plain text."""

from __future__ import annotations

import re
from collections import Counter

from rooflens.analysis import units
from rooflens.model.profile import Advice, ProfiledKernel, Range
from rooflens.model.profile_responses import Change, Difference, ProfileResponse
from rooflens.present import text, width
from rooflens.present.terminal import operations
from rooflens.present.text import UNKNOWN
from rooflens.profilers.names.symbols import parse, split_arguments

MOST_KERNELS = 20
MOST_BESIDE_OPS = 5  # kernels in detail, where the table of ops says most of it
MOST_COUNTERS = 12
MOST_ADVICE = 3
MOST_ADVISED_KERNELS = 5
_NAME_WIDTH = 32
_LABELS = {
    "dram": "DRAM",
    "l1": "L1",
    "l2": "L2",
    "occupancy": "achieved occupancy",
    "shared_bytes": "shared bytes",
    "vgprs": "VGPRs",
    "sgprs": "SGPRs",
    "accum_vgprs": "accumulation VGPRs",
    "scratch_bytes": "scratch bytes",
}


def analysis(answer: ProfileResponse) -> str:
    shown = answer.kernels[:MOST_KERNELS]
    is_comparison = answer.compared_with is not None
    has_shapes = any(each.shapes is not None for each in answer.operations)
    detailed = shown[:MOST_BESIDE_OPS] if has_shapes else shown
    details = [] if is_comparison else [_details(number, each) for number, each in enumerate(detailed, 1)]
    host_ops = [] if answer.operations else answer.host_ops
    transfers = [
        [text.one_line(each.name, 60), f"{each.count:,}", time_text(each.total_ns), _size(each.bytes)]
        for each in answer.transfers
    ]
    return text.paragraphs(
        [
            text.wrapped(answer.summary or ""),
            operations.time_table(answer),
            *(() if is_comparison else (operations.advice(answer), *operations.op_tables(answer))),
            text.wrapped(_heading(answer)),
            _table(_headings(shown), [_cells(n, each) for n, each in enumerate(answer.kernels, 1)], left=3),
            "\n".join(filter(None, details)),
            _table(["transfer", "count", "total", "bytes"], transfers),
            _table(["NVTX range", "count", "on the host"], range_rows(answer.ranges)),
            _table(["op", "count", "its own time on the host"], range_rows(host_ops)),
            *(_changes(answer) if is_comparison else ()),
            text.wrapped_lines(_table_notes(answer) + answer.notes),
        ]
    )


def _heading(answer: ProfileResponse) -> str:
    on = f" on {', '.join(answer.devices)}" if answer.devices else ""
    if answer.kernel_launches is None and not (answer.format or "").endswith(("-csv", "-text")):
        return f"Its kernels are unknown ({answer.format})."
    if answer.kernel_launches is None:
        devices = f" Devices: {', '.join(answer.devices)}." if answer.devices else ""
        return f"This format ({answer.format}) holds no kernels: give the run's kernel trace or summary.{devices}"
    if answer.graph_launches and not answer.kernels:
        return f"It holds no kernels outside its graphs ({answer.format})."
    if not answer.kernels:
        return f"It holds no GPU kernels: none ran, or only the host was profiled ({answer.format})."
    total = "" if answer.total_kernel_ns is None else f", {time_text(answer.total_kernel_ns)} in all"
    kernels = units.count(len(answer.kernels), "kernel")
    return f"{_launches(answer.kernel_launches)} of {kernels}{on}{total} ({answer.format})"


def _table(headings: list[str], rows: list[list[str]], left: int = 1) -> str:
    return text.first_rows(headings, rows[:MOST_KERNELS], len(rows), left)


def _headings(kernels: list[ProfiledKernel]) -> list[str]:
    is_amd = any(kernel.vgprs is not None or kernel.scratch_bytes is not None for kernel in kernels)
    launch = ["grid", "block", "regs", "VGPR", "SGPR", "LDS" if is_amd else "shared", "scratch"]
    return ["#", "kernel", "library", "launches", "total", "mean", "share", *launch]


def _cells(number: int, kernel: ProfiledKernel) -> list[str]:
    share = UNKNOWN if kernel.share is None else units.percent(100 * kernel.share)
    vgprs = "" if kernel.vgprs is None else f"{kernel.vgprs}" + f"+{kernel.accum_vgprs}" * bool(kernel.accum_vgprs)
    memory = ("" if n is None else units.binary_size(n) for n in (kernel.shared_bytes, kernel.scratch_bytes or None))
    return [
        *(str(number), short_name(kernel.name), kernel.library, f"{kernel.launches:,}"),
        *(time_text(kernel.total_ns), time_text(kernel.mean_ns), share),
        *text.launch(kernel.grid, kernel.block, kernel.registers),
        *(vgprs, str(kernel.sgprs or ""), *memory),
    ]


def short_name(name: str, longest: int = _NAME_WIDTH) -> str:
    symbol = parse(name)
    return text.one_line(symbol.function + split_arguments(symbol.arguments)[0] or name, longest)


def _details(number: int, kernel: ProfiledKernel) -> str:
    facts = []
    if kernel.ops:
        shapes = " ".join(str(shape) for shape in kernel.ops[0].shapes or () if shape)
        others = " and others" * (len(kernel.ops) > 1)
        facts.append("Launched by " + text.one_line(f"{kernel.ops[0].name} {shapes}".strip(), 90) + others)
    if kernel.throughput:
        facts.append(f"Of peak: {peak_shares(kernel)}")
    if len(kernel.counters) > MOST_COUNTERS and any(" " in name or "__" in name for name in kernel.counters):
        facts.append(f"{len(kernel.counters):,} metrics, which --json lists.")
    elif kernel.counters:
        counters = [f"{name[:100]}={_figure(value)}" for name, value in kernel.counters.items()]
        more = f", and {len(counters) - MOST_COUNTERS} more in --json" * (len(counters) > MOST_COUNTERS)
        facts.append(f"Mean of a launch: {', '.join(counters[:MOST_COUNTERS])}{more}")
    lines = [text.wrapped(fact, "    ") for fact in facts]
    most = MOST_ADVICE if number <= MOST_ADVISED_KERNELS else 0
    lines += [_advice(each) for each in kernel.advice[:most]]
    if len(kernel.advice) > most:
        lines.append(f"    Further advice, which --json lists: {len(kernel.advice) - most}.")
    if not lines and short_name(kernel.name) == kernel.name:
        return ""
    return "\n".join([text.one_line(f"[{number}] {kernel.name}", width.at_most(text.WIDTH)), *lines])


def _advice(advice: Advice) -> str:
    gain = "" if advice.speedup_pct is None else f", estimated speedup {units.percent(advice.speedup_pct)}"
    place = f"\n      {text.one_line(advice.path, 300)}:{advice.line}" if advice.path else ""
    return f"    {text.one_line(advice.rule, 60)}{gain}{place}\n{text.wrapped(advice_text(advice), '      ')}"


def advice_text(advice: Advice) -> str:
    first, *others = re.split(r"(?<=\.) (?=[A-Z])", text.one_line(advice.message, 1200))
    # The rest points at parts of ncu's own window.
    return text.one_line(" ".join([first, *(s for s in others if not s.startswith(("Check the", "See the")))]), 560)


def peak_shares(kernel: ProfiledKernel) -> str:
    return ", ".join(f"{_LABELS.get(key, key)} {units.percent(value)}" for key, value in kernel.throughput.items())


def range_rows(ranges: list[Range]) -> list[list[str]]:
    return [[text.one_line(each.name, 60), f"{each.count:,}", time_text(each.total_ns)] for each in ranges]


def _changes(answer: ProfileResponse) -> list[str]:
    counts = Counter(change.status for change in answer.changes)
    tally = ", ".join(f"{count} {status}" for status, count in counts.most_common()) or "no kernels in either"
    listed = [each for each in answer.changes if each.status != "same" or each.differences or _recounted(each)]
    has_differences = any(each.differences for each in listed[:MOST_KERNELS])
    headings = ["change", "kernel", "also", "launches", "old mean", "new mean", "new/old"]
    rows = [
        [
            *(
                each.status,
                short_name(each.name, 40 if has_differences else 64),
                ", ".join(map(_difference, each.differences)),
            ),
            f"{each.old_launches:,} → {each.launches:,}"
            if _recounted(each)
            else f"{each.launches or each.old_launches:,}",
            *(time_text(each.old_mean_ns), time_text(each.mean_ns), "" if each.ratio is None else f"{each.ratio:.2f}×"),
        ]
        for each in listed
    ]
    return [text.wrapped(f"Against {answer.compared_with}: {tally}"), _table(headings, rows, left=3)]


def _recounted(change: Change) -> bool:
    return bool(change.launches and change.old_launches and change.launches != change.old_launches)


def _difference(difference: Difference) -> str:
    old, new = ("×".join(map(str, v)) if isinstance(v, list) else str(v) for v in (difference.old, difference.new))
    return f"{_LABELS.get(difference.what, difference.what)} {old} → {new}"


def _table_notes(answer: ProfileResponse) -> list[str]:
    notes = []
    if varied := [str(n) for n, each in enumerate(answer.kernels[:MOST_KERNELS], 1) if (each.configurations or 0) > 1]:
        notes.append(f"Launched in several configurations, of which the costliest is shown: #{', #'.join(varied)}.")
    if answer.runtime_copy_fill_launches:
        time = "" if answer.runtime_copy_fill_ns is None else f", {time_text(answer.runtime_copy_fill_ns)}"
        launches = _launches(answer.runtime_copy_fill_launches)
        notes.append(f"The totals include copies and fills that the HIP runtime ran as kernels: {launches}{time}.")
    return notes


def _launches(count: int) -> str:
    return units.count(count, "launch", "es")


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value == round(value) or abs(value) >= 1000 else units.figure(value)


def _size(count: int | None) -> str:
    return "" if count is None else units.size(count)


def time_text(nanoseconds: float | None) -> str:
    return UNKNOWN if nanoseconds is None else units.nanoseconds(nanoseconds)
