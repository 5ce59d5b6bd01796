"""Reruns the reference in float64 and on perturbed inputs, to estimate its own rounding error.

Both run only when the kernel's error exceeds the base tolerance for its dtype.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from rooflens.worker.devices import Device
from rooflens.worker.dispatch_mode import DispatchMode, eager
from rooflens.worker.inputs import Inputs, seed_everything
from rooflens.worker.judge.outcome import Outcome, observe
from rooflens.worker.tensors import view_of

PERTURBED_RUNS = 4
# The error that a different summation order may cause, in ULPs of the accumulator.
ACCUMULATOR_ULPS = 16


class Oracle:
    def __init__(self, reference: Callable[..., Any], inputs: Inputs, device: Device, seed: int) -> None:
        self._reference = reference
        self._inputs = inputs
        self._device = device
        self._seed = seed
        self._wide: Inputs | None = None
        self._perturbed: dict[bool, list[Outcome]] = {}

    @cached_property
    def truth(self) -> Outcome | None:
        """The reference's outcome in float64. None if it cannot run in float64, or would not fit in memory."""
        if any(region.dtype == torch.float64 for region in self._inputs.regions):
            return None
        with contextlib.suppress(Exception), self._device.memory_guard():
            self._wide = _widen(self._inputs, None if self._device.has_float64 else "cpu")
            return self._run(self._wide)
        self._wide = None
        return None

    @cached_property
    def reseeded(self) -> Outcome | None:
        seed_everything(self._seed + 1)
        with contextlib.suppress(Exception):
            return observe(self._reference, self._inputs, self._device)
        return None

    def zeroed(self, label: str) -> Outcome | None:
        """The reference's outcome with zeros in one argument."""
        seed_everything(self._seed)
        with contextlib.suppress(Exception):
            self._inputs.arguments[label].region.live.zero_()
            return observe(self._reference, self._inputs, self._device)
        return None

    def perturbed(self, wide: bool) -> list[Outcome]:
        """The reference's outcomes on inputs perturbed by a rounding error; in float64 if `wide`."""
        if wide not in self._perturbed:
            inputs = self._wide if wide and self._wide else self._inputs
            outcomes = self._perturbed[wide] = []
            with contextlib.suppress(Exception), self._device.memory_guard():
                for run in range(PERTURBED_RUNS):
                    outcomes.append(self._run_perturbed(inputs, run))
            inputs.restore()
        return self._perturbed[wide]

    def _run_perturbed(self, inputs: Inputs, run: int) -> Outcome:
        seed_everything(self._seed + 1000 + run // 2)  # in opposite pairs, so that one of each crosses any tie
        for region, original in zip(inputs.regions, self._inputs.regions):
            if region.dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
                accumulator = torch.float64 if original.dtype == torch.float64 else torch.float32
                size = max(ACCUMULATOR_ULPS * torch.finfo(accumulator).eps, torch.finfo(region.dtype).eps / 2)
                values = region.typed()
                if not torch.equal(values, values.round()):  # labels and masks are exact
                    values.addcmul_(torch.randn_like(values), values, value=-size if run % 2 else size)
        return self._run(inputs)

    def _run(self, inputs: Inputs) -> Outcome:
        def widened(*args: Any, **kwargs: Any) -> Any:
            with eager(), _WidenRefused(), _StayWide():
                return self._reference(*args, **kwargs)

        seed_everything(self._seed)
        return observe(self._reference if inputs is self._inputs else widened, inputs, self._device)


class _StayWide(DispatchMode):
    """Keeps a float64 run in float64, even if the reference calls `.float()` or closes over narrower weights."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if kwargs.get("dtype") == torch.float32 and not func.is_view and "rand" not in func.__name__:
            kwargs["dtype"] = torch.float64
        dtypes = {leaf.dtype for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)}
        if torch.float64 in dtypes and not func._schema.is_mutable and not func.is_view:
            args, kwargs = tree_map(_to_float64, (args, kwargs))
        return func(*args, **kwargs)


class _WidenRefused(TorchFunctionMode):
    """Retries a call in float64 if it refuses mixed dtypes before it reaches the dispatcher, as conv2d's bias does."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return func(*args, **(kwargs or {}))
        except (RuntimeError, ValueError):
            if getattr(func, "__name__", "").endswith("_") or "out" in (kwargs or {}):  # it would write into a copy
                raise
            args, kwargs = tree_map(_to_float64, (args, kwargs or {}))
            return func(*args, **kwargs)


def _to_float64(value: Any) -> Any:
    return value.double() if isinstance(value, torch.Tensor) and value.is_floating_point() else value


def _widen(inputs: Inputs, device: str | None) -> Inputs:
    """Copies the inputs to float64, with the same strides and aliasing."""
    wide_types = {torch.complex64: torch.complex128}
    storages = {}
    for region in inputs.regions:
        if region.dtype is None:
            raise TypeError("one storage holds several dtypes")
        dtype = torch.float64 if region.dtype.is_floating_point else wide_types.get(region.dtype, region.dtype)
        storages[id(region)] = region.typed().to(device or region.live.device).to(dtype, copy=True)
    replacements: dict[int, Any] = {}
    for argument in inputs.arguments.values():
        flat, tensor = storages[id(argument.region)], argument.tensor
        view = view_of(flat.untyped_storage(), flat.dtype, *argument.layout).requires_grad_(tensor.requires_grad)
        if isinstance(tensor, torch.nn.Parameter):
            view = torch.nn.Parameter(view, tensor.requires_grad)
        if tensor.is_leaf and tensor.grad is not None:
            view.grad = tensor.grad.to(view.device).to(view.dtype, copy=True)
        replacements[id(tensor)] = view
    return Inputs(copy.deepcopy(inputs.named, replacements), inputs.ambient)
