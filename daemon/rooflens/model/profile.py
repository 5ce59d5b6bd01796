"""What every profiler's reader gives. These fields are the public JSON: add to them, never rename or remove."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from rooflens.model.operations import OpTree
from rooflens.model.timeline import TimeSummary

# One entry for each argument of an op: its sizes, [] where it is no tensor, and a list of sizes for a list of tensors.
Shapes = list[list[Any]]
NodeKind = Literal["op", "kernel", "transfer"]


@dataclass
class OpUse:
    """The launches of one kernel by one op with one set of shapes."""

    name: str
    shapes: Shapes | None
    dtypes: list[str] | None
    launches: int
    total_ns: int | None


@dataclass
class Advice:
    rule: str
    message: str
    speedup_pct: float | None  # the profiler's estimate for the whole kernel
    path: str | None = None
    line: int | None = None
    source: str | None = None  # that line's text, where the report holds it


@dataclass
class ProfiledKernel:
    name: str
    library: str
    launches: int
    total_ns: int | None  # a sum is unknown if any of its parts is
    mean_ns: float | None  # over the launches that have a duration
    share: float | None  # of the time of all kernels, from 0 to 1
    # Sizes and registers are of the configuration that took most time.
    grid: list[int] | None = None  # in blocks; one number where the report has only the product
    block: list[int] | None = None
    registers: int | None = None
    shared_bytes: int | None = None
    configurations: int | None = None
    ops: list[OpUse] = field(default_factory=list)
    sgprs: int | None = None
    vgprs: int | None = None
    accum_vgprs: int | None = None
    scratch_bytes: int | None = None  # for each thread
    counters: dict[str, float] = field(default_factory=dict)  # the mean over the launches that have each
    throughput: dict[str, float] = field(default_factory=dict)  # percent of peak, launches weighted by their time
    advice: list[Advice] = field(default_factory=list)  # most valuable first


@dataclass
class Transfer:
    name: str
    count: int
    total_ns: int | None
    bytes: int | None


@dataclass
class Range:
    name: str
    count: int
    total_ns: int | None  # on the host


@dataclass
class Node:
    name: str
    kind: NodeKind
    duration_ns: int | None  # on the host for an op, otherwise on the device
    shapes: Shapes | None = None
    dtypes: list[str] | None = None
    children: list[Node] = field(default_factory=list)


@dataclass
class Call:
    host_ns: int
    tree: list[Node] = field(default_factory=list)
    missing: int = 0  # kernel launches for which the device reported nothing


@dataclass
class Profile:
    format: str
    devices: list[str]
    is_amd: bool
    kernel_launches: int | None  # unknown in a format that cannot hold kernels
    total_kernel_ns: int | None
    kernels: list[ProfiledKernel]
    transfers: list[Transfer]
    notes: list[str] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    unplaced: int = 0  # device events whose launch the trace does not show, so that they are in no call
    ranges: list[Range] = field(default_factory=list)
    host_ops: list[Range] = field(default_factory=list)
    time: TimeSummary | None = None  # unknown where the report has no time stamps of an undisturbed run
    graph_launches: int | None = None  # unknown in a format that does not show them
    graph_ns: int | None = None
    op_tree: OpTree | None = None
    waits_after_calls: bool = False  # Rooflens recorded a kernel, and made the idle time between its calls
