"""Refuses a problem that cannot fit, before it takes the memory. KernelBench's inputs run to several gigabytes."""

from __future__ import annotations

import contextlib
import math
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from rooflens.worker.devices import Device
from rooflens.worker.failures import TooLarge

_FACTORIES = ("rand", "randn", "randint", "zeros", "ones", "empty", "full")


class MemoryBudget:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._counted: set[str] = set()

    def counting(self, what: str, copies: int) -> AbstractContextManager[object]:
        """Only the first time: by the next, the memory that was allowed for is in use."""
        if what in self._counted:
            return contextlib.nullcontext()
        self._counted.add(what)
        return _Allocations(what, copies, self._device)


class _Allocations(TorchFunctionMode):
    def __init__(self, what: str, copies: int, device: Device) -> None:
        super().__init__()
        self._what = what
        self._copies = copies
        self._place = device.torch_device
        self._free = device.free_bytes()
        self._total = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (name := getattr(func, "__name__", None)) in _FACTORIES:
            shape = kwargs.get("size") or next((each for each in args if isinstance(each, (tuple, list))), args)
            dtype = kwargs.get("dtype") or (torch.int64 if name == "randint" else torch.get_default_dtype())
            if all(isinstance(length, int) for length in shape):
                self._add(math.prod(shape) * dtype.itemsize)
        return func(*args, **kwargs)

    def _add(self, size: int) -> None:
        self._total += size
        if self._total * self._copies > self._free:
            held = f", and {self._copies} copies are held" if self._copies > 1 else ""
            raise TooLarge(
                f"The {self._what} are too large for {self._place}: they take at least {self._total / 1e9:,.1f} GB"
                f"{held}, and {self._free / 1e9:,.1f} GB is free."
            )
