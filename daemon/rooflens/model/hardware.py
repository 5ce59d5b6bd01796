"""The responses of `rooflens hardware`."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from rooflens.model.response import TargetResponse
from rooflens.worker.protocol import DeviceInfo, DeviceKind, Scalar, Specs


@dataclass
class Suggestion:
    resource: str  # "registers", "shared memory" or "block size"; several are joined by " and "
    value: int  # of the first resource
    blocks_per_sm: int
    occupancy: float
    text: str
    changes: dict[str, int]  # every new value, under "regs", "smem" or "block"


@dataclass
class Occupancy:
    arch: str
    block: int
    regs: int
    smem: int
    blocks_per_sm: int
    warps_per_sm: int
    max_warps_per_sm: int
    occupancy: float  # a fraction
    limited_by: str  # a key of `limits`
    limits: dict[str, int | None]  # the blocks that each resource allows; None where the launch uses none of it
    suggestions: list[Suggestion]


@dataclass
class Peak:
    name: str  # "memory", or a kind of arithmetic
    value: float
    unit: Literal["GB/s", "TFLOP/s"]
    origin: Literal["datasheet", "derived", "user", "measured"]
    source: str
    ridge: float | None = None


@dataclass
class DeviceEntry:
    id: str
    kind: DeviceKind
    name: str
    uuid: str | None
    specs: Specs
    card: str | None
    peaks: list[Peak]
    notes: list[str]
    chosen: bool = False  # kernels would run on it
    attributes: dict[str, Scalar] | None = None


@dataclass
class DevicesResponse(TargetResponse):
    devices: list[DeviceEntry] = field(default_factory=list)


@dataclass
class CardEntry:
    name: str
    arch: str | None
    units: int | None
    peaks: list[Peak]
    absent: list[str]
    notes: list[str]


@dataclass
class CardsResponse(TargetResponse):
    cards: list[CardEntry] = field(default_factory=list)


@dataclass
class OccupancyResponse(TargetResponse):
    found: Occupancy | None = None

    def to_json(self) -> dict[str, Any]:
        fields = asdict(self.found) if self.found else dict.fromkeys(Occupancy.__dataclass_fields__)
        return {name: value for name, value in {**super().to_json(), **fields}.items() if name != "found"}


@dataclass
class Bandwidth:
    level: str
    threads: int | None
    bytes: int
    op: str
    gbps: float
    theoretical_gbps: float | None
    pct_theoretical: float | None


@dataclass
class Matmul:
    dtype: str
    threads: int | None
    tflops: float | None  # None where torch has no such matmul on this device
    theoretical_tflops: float | None
    pct_theoretical: float | None


@dataclass
class MeasureResponse(TargetResponse):
    device: DeviceInfo | None = None
    card: str | None = None
    bandwidth: list[Bandwidth] = field(default_factory=list)
    matmul: list[Matmul] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
