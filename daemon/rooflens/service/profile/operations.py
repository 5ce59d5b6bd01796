"""Joins a trace's ops with their counts and their roofs, and ranks them by the time that they lose."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rooflens.analysis.operations import advice
from rooflens.analysis.operations.fusion import find_runs
from rooflens.analysis.operations.rows import MOST_COUNTED, OpRow, find_rows, ops_to_count
from rooflens.errors import CannotRun
from rooflens.model.operations import Operation, OpTree, SourceLine
from rooflens.model.profile import Profile
from rooflens.model.profile_responses import ProfileResponse
from rooflens.model.results import Roof
from rooflens.service.hardware.roofs import Roofs
from rooflens.service.jobs.runner import Runner
from rooflens.service.profile.op_roofs import find_roofs
from rooflens.worker import protocol
from rooflens.worker.protocol import OpCount

MOST_KERNELS = 5
MOST_PLACES = 4

_ABOVE_ROOF = "It is above the roof: its operands may be in the cache or be one tensor, or it may skip work."


async def add_operations(
    answer: ProfileResponse, found: Profile, hardware: str | None, folders: Sequence[Path], runner: Runner, roofs: Roofs
) -> None:
    """`folders` are where a relative path in the trace's stacks may start."""
    tree = found.op_tree
    if tree is None:
        if hardware:
            answer.warnings.append("--hardware has no effect: only a torch.profiler trace has ops and shapes.")
        return
    counts = await _count(tree, runner, answer.notes)
    rows = await asyncio.to_thread(find_rows, tree, counts)
    placed = await find_roofs(tree, rows, hardware, runner, roofs)
    operations = {row: _operation(row, placed.of_row.get(row)) for row in rows}
    rows.sort(key=lambda row: (operations[row].lost_ns is None, -(operations[row].lost_ns or 0), -row.total_ns))
    answer.operations, answer.hardware = [operations[row] for row in rows], placed.hardware
    answer.recorded_ops[:] = [row.op for row in rows]
    answer.notes += placed.notes if counts else []
    answer.advice += advice.of_rows(rows, await asyncio.to_thread(find_runs, tree, rows), placed.peaks, tree.on_host)
    answer.advice.sort(key=lambda each: -each.total_ns)
    await asyncio.to_thread(_resolve_paths, answer.operations, folders)


async def _count(tree: OpTree, runner: Runner, notes: list[str]) -> dict[int, OpCount]:
    wanted = await asyncio.to_thread(ops_to_count, tree)
    if not wanted:
        if any(op.name.startswith("aten::") for op in tree.ops):
            notes.append(
                "No op has counts or a roof, since the trace has no shapes. Record it with record_shapes=True."
            )
        return {}
    if len(wanted) == MOST_COUNTED:
        notes.append(f"Only the {MOST_COUNTED:,} distinct calls with most time are counted.")
    try:
        counted = await runner.ask(protocol.CountOpsJob([tree.ops[op] for op in wanted]), protocol.OpsCounted)
    except CannotRun as error:
        notes.append(f"No op has counts or a roof, since counting needs torch. {error}")
        return {}
    return dict(zip(wanted, counted.counts))


def _operation(row: OpRow, roof: Roof | None) -> Operation:
    found = Operation(row.op.name, row.op.shapes, row.op.dtypes, row.calls, row.total_ns, note=row.note)
    found.kernels = [name for name, _ in row.kernels.most_common(MOST_KERNELS)]
    found.locations = list(dict.fromkeys(line for place, _ in row.places.most_common(MOST_PLACES) for line in place))
    if work := row.count.work:
        found.flops, found.bytes = work.flops, work.bytes
    if roof and roof.pct:
        found.roof, found.pct_roofline = roof, roof.pct
        found.lost_ns = max(round(row.total_ns * (1 - roof.pct / 100)), 0)
        if roof.pct > 100:
            found.note = " ".join(filter(None, [_ABOVE_ROOF, row.note]))
    return found


def _resolve_paths(operations: list[Operation], folders: Sequence[Path]) -> None:
    resolved: dict[SourceLine, SourceLine] = {}
    for line in {line for operation in operations for line in operation.locations}:
        paths = (os.path.normpath(folder / line.path) for folder in folders)
        resolved[line] = replace(line, path=next(filter(os.path.isfile, paths), line.path))
    for operation in operations:
        operation.locations = [resolved[line] for line in operation.locations]
