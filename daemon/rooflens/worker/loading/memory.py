"""Refuses a case that cannot fit, before it takes the memory. Inputs for a GPU run to several gigabytes."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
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
        free = self._device.free_bytes()

        def refuse(total: int) -> TooLarge:
            held = f", and {copies} copies are held" if copies > 1 else ""
            return TooLarge(
                f"The {what} are too large for {self._device.torch_device}: they take at least {total / 1e9:,.1f} GB"
                f"{held}, and {free / 1e9:,.1f} GB is free."
            )

        return Allocations(free // copies, refuse)


class Allocations(TorchFunctionMode):
    """Raises what `refuse` makes of the total, before the tensors that were created inside pass `most` bytes."""

    def __init__(self, most: int, refuse: Callable[[int], BaseException], in_all: bool = True) -> None:
        super().__init__()
        self._most = most
        self._refuse = refuse
        self._in_all = in_all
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
        self._total = self._total + size if self._in_all else size
        if self._total > self._most:
            raise self._refuse(self._total)
