"""What the compiler made of a result's Triton kernels, and the autotuner's times."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rooflens.analysis import units
from rooflens.model.results import Result
from rooflens.present import machine_code as code
from rooflens.present.page.markup import Child, section, tag
from rooflens.present.page.states import badge
from rooflens.present.page.subjects import PageSubject
from rooflens.present.page.tables import Cell, headings, number, table, whole, words
from rooflens.worker.protocol import Resources


def machine_code(subject: PageSubject, result: Result) -> Child:
    key, kernels = subject.point_key(result), result.resources
    columns = headings("Kernel", ("Registers", "Spills", "Occupancy"), ("Shared", "Limited by", "For"))
    rows = [
        [
            Cell([each.name, " ", tag("span", each.config, class_="dim")], code.title(each)),
            *_costs(each),
            number(each.occupancy, "{:.0%}".format),
            number(each.shared_bytes, units.size),
            words(each.limited_by),
            words(each.arch),
        ]
        for each in kernels
    ]
    remarks = [(each, "note warn") for each in code.findings(kernels)]
    remarks += [(each, "note warn" if each.is_regression else "note") for each in code.changes(kernels)]
    return section(
        "Machine code",
        table(f"{key}-code", columns, rows, folds=True),
        [tag("p", each.message, subject.to_line(each.path, each.line), class_=kind) for each, kind in remarks],
        _autotuning(key, result.autotune),
    )


def _costs(kernel: Resources) -> tuple[Cell, Cell]:
    return whole(kernel.registers), number(kernel.spill_bytes, units.size)


def _autotuning(key: str, configurations: Sequence[Resources]) -> Child:
    if not configurations:
        return None
    rows = [
        [
            Cell([code.title(each), " ", badge("chosen", "good") if each.autotune == "chosen" else None], each.config),
            number(each.tuned_us, units.duration),
            *_costs(each),
        ]
        for each in sorted(configurations, key=lambda each: (each.name, each.tuned_us or math.inf))
    ]
    summary = tag("summary", f"Autotuning: {units.count(len(rows), 'configuration')}, by Triton's own timer")
    shown = table(f"{key}-configurations", headings("Configuration", ("Time", "Registers", "Spills")), rows, folds=True)
    return tag("details", summary, shown, id=f"{key}-autotuning")
