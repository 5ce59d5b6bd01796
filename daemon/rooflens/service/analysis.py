"""The answer of `rooflens profile analyze`. Its fields are public JSON: add to them, never rename or remove."""

from __future__ import annotations

from dataclasses import dataclass, field

from rooflens.analysis.answers import Answer
from rooflens.profilers.changes import Change, cautions, compare
from rooflens.profilers.kernels import Kernel, Profile, Range, Transfer

_RUNTIME_COPY_FILL = ("__amd_rocclr_copy", "__amd_rocclr_fill")


@dataclass
class Analysis(Answer):
    format: str | None = None
    devices: list[str] = field(default_factory=list)
    kernel_launches: int | None = None
    total_kernel_ns: int | None = None
    kernels: list[Kernel] = field(default_factory=list)
    transfers: list[Transfer] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    ranges: list[Range] = field(default_factory=list)
    host_ops: list[Range] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    compared_with: str | None = None
    # AMD's runtime runs some copies and fills as kernels. They are part of the totals, and these say how much.
    runtime_copy_fill_launches: int | None = None
    runtime_copy_fill_ns: int | None = None


def fill(answer: Analysis, found: Profile, old: Profile | None = None, old_name: str | None = None) -> None:
    answer.format, answer.devices = found.format, found.devices
    answer.kernel_launches, answer.total_kernel_ns = found.kernel_launches, found.total_kernel_ns
    answer.kernels, answer.transfers, answer.ranges = found.kernels, found.transfers, found.ranges
    answer.host_ops = found.host_ops
    answer.notes += found.notes
    if found.is_amd and found.kernels:
        copies = [kernel for kernel in found.kernels if kernel.name.startswith(_RUNTIME_COPY_FILL)]
        times = [kernel.total_ns for kernel in copies]
        answer.runtime_copy_fill_launches = sum(kernel.launches for kernel in copies)
        answer.runtime_copy_fill_ns = None if None in times else sum(filter(None, times))
    if old is not None:
        answer.changes, answer.compared_with = compare(found, old), old_name or "the older profile"
        answer.notes += [f"In {answer.compared_with}: {note}" for note in old.notes if note not in found.notes]
        answer.notes += cautions(found, old, answer.changes)
