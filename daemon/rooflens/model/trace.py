"""What a trace found. These fields are public JSON and a stored format: add to them, never rename or remove."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from rooflens.model.response import TargetResponse
from rooflens.model.results import Basis, Bound, Roof
from rooflens.worker.protocol import CacheMode, DeviceInfo, Routine, Work

TraceStatus = Literal["ok", "incomplete", "unavailable", "error", "timeout"]


@dataclass
class DispatchStep:
    """On the path from the Python call to the kernels."""

    name: str
    kind: Literal["op", "kernel", "transfer"]
    count: int = 1  # of steps like it, one after another
    shapes: list[list[Any]] | None = None
    children: list[DispatchStep] = field(default_factory=list)


@dataclass
class TracedKernel:
    name: str
    library: str
    launches: int  # in one call
    duration_us: float | None  # of all those
    op: str | None = None
    grid: list[int] | None = None
    block: list[int] | None = None
    registers: int | None = None
    shared_bytes: int | None = None
    routines: list[Routine] = field(default_factory=list)


@dataclass
class Dispatch:
    """All that was measured, which is what the cache and a shared file keep."""

    status: TraceStatus
    message: str | None
    total_duration_us: float | None
    call_us: float
    runs: int
    kernels: list[TracedKernel]
    path: list[DispatchStep]
    work: Work
    device: DeviceInfo
    inputs: list[str]
    cache: CacheMode
    busy: bool
    notes: list[str]
    raw_table: str
    measured_at: str


@dataclass
class Rates:
    tflops: float | None
    gbps: float | None
    intensity: float | None
    peak_tflops: float | None = None
    peak_gbps: float | None = None
    pct_compute: float | None = None
    pct_memory: float | None = None
    pct_roofline: float | None = None
    bottleneck: Bound | None = None
    basis: Basis | None = None
    roofs: list[Roof] = field(default_factory=list)


@dataclass
class Trace:
    """These fields are public JSON."""

    op: str | None = None
    status: TraceStatus | None = None
    message: str | None = None
    hardware: str | None = None  # whose roof it is held to
    from_cache: bool = False
    shared: bool = False  # by the team
    total_duration_us: float | None = None
    call_us: float | None = None
    flops: int | None = None
    bytes: int | None = None
    kernels: list[TracedKernel] = field(default_factory=list)
    primary_kernel: TracedKernel | None = None
    roofline: Rates | None = None
    path: list[DispatchStep] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    device: DeviceInfo | None = None
    cache: CacheMode | None = None
    runs: int | None = None
    measured_at: str | None = None
    notes: list[str] = field(default_factory=list)
    raw_table: str | None = None


@dataclass
class TraceResponse(Trace, TargetResponse):
    compiled: Trace | None = None
    reference: Trace | None = None
    files: list[str] = field(default_factory=list)
    _sources: dict[str, str] = field(default_factory=dict)

    @property
    def sources(self) -> dict[str, str]:
        """A kernel's files, as they ran."""
        return self._sources

    @property
    def exit_status(self) -> int:
        if self.status is None or self.error not in (None, self.message):
            return 2
        return int(
            bool(self.error) or any(each.status != "ok" for each in (self, self.compiled, self.reference) if each)
        )


@dataclass
class ExpressionResponse(TargetResponse):
    expression: str | None = None
    names: list[str] = field(default_factory=list)  # that need a shape or a value
    scalars: list[str] = field(default_factory=list)  # those of them that stand where torch takes no tensor
