"""What every case source produces: a function, its inputs and its reference."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch

from rooflens.worker.devices import Device
from rooflens.worker.failures import UsageError, summarize
from rooflens.worker.inputs import Inputs, make_arguments
from rooflens.worker.protocol import HAZARD_KINDS, CacheMode, Case, TaskCheck, Verdict


@dataclass
class Benchmark:
    """One case, ready to call. Up to `assume`, the fields are the decorator's arguments."""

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
    assume: Any = None
    notes: list[str] = field(default_factory=list)
    identity: str | None = None  # what tells its problem from another that has the same inputs
    no_reference: str = "There is no `ref` to check against."
    # Given a verdict of "wrong" and the arguments that the kernel wrote, says why it may be right all the same.
    doubt: Callable[[Verdict, Collection[str]], str | None] | None = None
    task_check: Callable[[], TaskCheck] | None = None
    not_timed: str | None = None  # why not

    # The rest are mostly for closures that were taken from a script.
    is_reference: bool = False
    owns_inputs: bool = False  # the function uses the tensors that `args` made, whatever it is passed
    ref_name: str | None = None  # with this, a reference that raises leaves the kernel unchecked
    times_ref: bool = True
    ref_may_differ: bool = False  # in its inputs or its work, so that its counts are not the kernel's
    # In place of `function` and `ref` for the judge. They may return more, or convert it, since they are not timed.
    judged_function: Callable[..., Any] | None = None
    judged_ref: Callable[..., Any] | None = None
    own_counts: Callable[[], dict[str, int]] | None = None  # "flops" or "bytes" by the script's own formula

    def user_functions(self) -> dict[str, Callable[..., Any]]:
        """The fields that run the user's code."""
        return {name: value for name, value in vars(self).items() if callable(value) and name != "doubt"}

    def drop_reference(self, error: Exception) -> None:
        self.ref = self.judged_ref = None
        self.no_reference = f"The reference, {self.ref_name}, raised {summarize(error):.300}. Name another with --ref."

    def make_inputs(self, seed: int, ambient: Iterable[torch.Tensor] = (), save: bool = True) -> Inputs:
        return Inputs(make_arguments(self.args, seed, self.function), ambient, save)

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
        is_list = isinstance(self.assume, (list, tuple, set, frozenset))
        valid = self.assume is None or (is_list and all(kind in HAZARD_KINDS for kind in self.assume))
        require(valid, "assume", f"a list of kinds of hazard ({', '.join(HAZARD_KINDS)})", self.assume)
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
