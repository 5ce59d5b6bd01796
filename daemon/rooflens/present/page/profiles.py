"""A profile: its timeline, its ops and its kernels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rooflens.analysis import units
from rooflens.model.profile import ProfiledKernel, Range
from rooflens.present import text
from rooflens.present.editor import profile_marks
from rooflens.present.page import operations
from rooflens.present.page.launches import LAUNCH, launch_cells, name_cell
from rooflens.present.page.markup import Child, notes, tag
from rooflens.present.page.overview import overview
from rooflens.present.page.subjects import identifier
from rooflens.present.page.tables import Cell, headings, number, share, table, whole, words
from rooflens.present.terminal.profile import MOST_ADVICE, MOST_ADVISED_KERNELS, short_name, time_text
from rooflens.service.report.contents import ProfileEntry

MOST_ADVICE_ABOVE = 2  # more would push the table off the screen
_PEAKS = {"compute": "Compute", "memory": "Memory", "occupancy": "Occupancy"}


def origin(opened: ProfileEntry) -> str:
    found = opened.analysis
    return ", ".join(filter(None, [found.format, *found.devices])) + text.on(found.target or "")


def profile_body(opened: ProfileEntry, can_extract: bool) -> Child:
    found, key = opened.analysis, profile_key(opened)
    transfers = [
        [words(each.name), whole(each.count), number(each.total_ns, time_text), number(each.bytes, units.size)]
        for each in found.transfers
    ]
    kernels = [
        notes([profile_marks.headline(found)]) if found.kernels else None,
        _kernel_table(found.kernels, key),
        notes(_advice(found.kernels)),
    ]
    return (
        tag("p", found.summary, class_="headline summary"),
        overview(found, key),
        notes([each.message for each in found.advice[:MOST_ADVICE_ABOVE]], "note warn"),
        operations.op_table(found, key, can_extract),
        notes([each.message for each in found.advice[MOST_ADVICE_ABOVE:]], "note warn"),
        notes(found.notes) if found.operations else None,
        operations.op_roofline(found, key),
        kernels,
        table(f"{key}-transfers", headings("Transfer", ("Count", "Total", "Bytes")), transfers, folds=True),
        table(f"{key}-ranges", headings("NVTX range", ("Count", "On the host")), _ranges(found.ranges), folds=True),
        None if found.operations else notes(found.notes),
    )


def profile_key(opened: ProfileEntry) -> str:
    return identifier(opened.name, opened.analysis.total_kernel_ns)


def _kernel_table(kernels: Sequence[ProfiledKernel], key: str) -> Child:
    rows = [
        [
            name_cell(kernel.name),
            number(kernel.total_ns, time_text),
            share(None if kernel.share is None else 100 * kernel.share),
            number(kernel.mean_ns, time_text),
            whole(kernel.launches),
            words(kernel.library),
            *(number(kernel.throughput.get(name), units.percent) for name in _PEAKS),
            *(*launch_cells(kernel), whole(kernel.vgprs), whole(kernel.sgprs)),
        ]
        for kernel in kernels
    ]
    extra = ("Launches", "Library", *_PEAKS.values(), *LAUNCH, "VGPRs", "SGPRs")
    return table(f"{key}-kernels", headings("Kernel", ("Total", "Share", "Mean"), extra), rows, folds=True)


def _ranges(ranges: Sequence[Range]) -> list[list[Cell]]:
    return [
        [words(text.one_line(each.name, 80)), whole(each.count), number(each.total_ns, time_text)] for each in ranges
    ]


def _advice(kernels: Sequence[ProfiledKernel]) -> Iterator[str]:
    for kernel in kernels[:MOST_ADVISED_KERNELS]:
        yield from (f"{short_name(kernel.name)}: {profile_marks.advice(each)}" for each in kernel.advice[:MOST_ADVICE])
