"""What every case source produces: a function, its inputs and its reference."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch

from rooflens.worker.devices import Device
from rooflens.worker.failures import UsageError
from rooflens.worker.inputs import Inputs, make_arguments
from rooflens.worker.protocol import CacheMode, Case


@dataclass
class Benchmark:
    """One case, ready to call. Up to `cache`, the fields are the decorator's arguments."""

    function: Callable[..., Any]
    args: Callable[..., Any]
    ref: Callable[..., Any] | None = None
    bytes_per_call: Any = None
    flops_per_call: Any = None
    peak_tflops: float | None = None
    warmup: int | None = None
    iters: int | None = None
    rtol: float | None = None
    atol: float | None = None
    cache: CacheMode | None = None
    notes: list[str] = field(default_factory=list)
    identity: str | None = None  # what tells its problem from another that has the same inputs
    no_reference: str = "There is no `ref` to check against."
    doubt: str | None = None  # why a mismatch would not prove the kernel wrong

    def make_inputs(self, seed: int, ambient: Iterable[torch.Tensor] = ()) -> Inputs:
        return Inputs(make_arguments(self.args, seed, self.function), ambient)

    def signature(self, inputs: Inputs) -> str:
        return f"{inputs.signature()} {self.identity}" if self.identity else inputs.signature()

    def validate(self) -> None:
        require(callable(self.args), "args", "a function that returns the arguments, such as lambda: (x,)", self.args)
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


@dataclass
class LoadedCase:
    """`build` raises what is wrong with this one case, so that a mistake stops no other.

    It is None for a case that needs the file loaded again, with its own index.
    """

    case: Case
    build: Callable[[Device], Benchmark] | None


def require(valid: bool, option: str, expected: str, value: Any) -> None:
    if not valid:
        shown = repr(value) if len(repr(value)) <= 60 else f"a {type(value).__name__}"
        raise UsageError(f"`{option}` must be {expected}, but it is {shown}.")
