"""What every case source produces: a function, its inputs and its reference."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rooflens.worker.failures import UsageError, printable
from rooflens.worker.protocol import CacheMode


@dataclass
class Benchmark:
    """The decorator's arguments, unchecked until `validate`, so one mistake stops only one kernel."""

    function: Callable[..., Any]
    line: int
    name: str | None
    args: Callable[..., Any]
    ref: Callable[..., Any] | None
    bytes_per_call: Any
    flops_per_call: Any
    peak_tflops: float | None
    warmup: int | None
    iters: int | None
    sweep: Any
    rtol: float | None
    atol: float | None
    cache: CacheMode | None
    is_one_of_many: bool = False

    @property
    def qualified_name(self) -> str:
        name = getattr(self.function, "__qualname__", None) or type(self.function).__name__
        return str(name).replace("<locals>.", "")

    @property
    def display_name(self) -> str:
        return printable(str(self.name or getattr(self.function, "__name__", self.qualified_name)))

    def validate(self) -> None:
        require(
            callable(self.args),
            "args",
            "a function that returns the arguments, such as lambda: (x,)",
            self.args,
        )
        require(self.ref is None or callable(self.ref), "ref", "a function", self.ref)
        require(self.cache in (None, "cold", "warm"), "cache", '"cold" or "warm"', self.cache)
        for option, least in (("warmup", 0), ("iters", 1)):
            value = getattr(self, option)
            valid = value is None or (isinstance(value, numbers.Integral) and least <= int(value) <= 1_000_000)
            require(valid, option, f"a whole number from {least} to 1,000,000", value)
        for option in ("rtol", "atol", "peak_tflops"):
            value = getattr(self, option)
            valid = value is None or (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf)
            require(valid, option, "a finite number that is not negative", value)
        require(self.peak_tflops != 0, "peak_tflops", "above zero", self.peak_tflops)


def require(valid: bool, option: str, expected: str, value: Any) -> None:
    if not valid:
        shown = repr(value) if len(repr(value)) <= 60 else f"a {type(value).__name__}"
        raise UsageError(f"`{option}` must be {expected}, but it is {shown}.")
