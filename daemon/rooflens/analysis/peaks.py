"""A device's theoretical peaks, each with where it comes from."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

# Dense rates. fp16 and fp8 accumulate in float32; `fp32` and `fp64` are the vector units'.
Rate = Literal[
    "fp64", "fp64_matrix", "fp32", "fp32_matrix", "tf32", "bf16", "fp16", "fp16_acc16", "fp8", "int8", "fp4"
]  # fmt: skip


@dataclass(frozen=True)
class Figure:
    value: float
    origin: Literal["datasheet", "derived", "user"]
    source: str


@dataclass
class Peaks:
    card: str | None = None  # None for a device that is not in the table, whose figures are only derived
    arch: str | None = None
    units: int | None = None
    gbps: Figure | None = None
    tflops: dict[Rate, Figure] = field(default_factory=dict)
    absent: list[Rate] = field(default_factory=list)  # units that the card lacks, as opposed to unknown figures
    notes: list[str] = field(default_factory=list)
