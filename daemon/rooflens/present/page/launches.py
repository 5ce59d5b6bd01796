"""The cells that a trace's kernels and a profile's have in common."""

from __future__ import annotations

import math

from rooflens.analysis import units
from rooflens.model.profile import ProfiledKernel
from rooflens.model.trace import TracedKernel
from rooflens.present import text
from rooflens.present.page.tables import Cell, number, whole
from rooflens.present.terminal.profile import short_name

LAUNCH = ("Grid", "Block", "Registers", "Shared")
_NAME_WIDTH = 90


def name_cell(name: str) -> Cell:
    shown = text.one_line(name, _NAME_WIDTH) if name.startswith("aten::") else short_name(name, _NAME_WIDTH)
    return Cell(shown, name[:200], name)


def launch_cells(kernel: ProfiledKernel | TracedKernel) -> list[Cell]:
    sizes = [
        Cell("×".join(map(str, each)), math.prod(each)) if each else number(None)
        for each in (kernel.grid, kernel.block)
    ]
    return [*sizes, whole(kernel.registers), number(kernel.shared_bytes, lambda size: units.binary_size(int(size)))]
