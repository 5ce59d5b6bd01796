"""Reruns the reference in float64 and on perturbed inputs, to estimate its own rounding error.

Both run only when the kernel's error exceeds the base tolerance for its dtype.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from rooflens.worker.devices import Device
from rooflens.worker.dispatch_mode import DispatchMode, eager
from rooflens.worker.inputs import Inputs, seed_everything
from rooflens.worker.judge.blocks import BLOCK_ELEMENTS, Block, as_real, is_coded, sparingly
from rooflens.worker.judge.outcome import Outcome, copy_of, observe
from rooflens.worker.judge.survey import Survey, take_survey
from rooflens.worker.tensors import is_dense, view_of

PERTURBED_RUNS = 4
# The error that a different summation order may cause, in ULPs of the accumulator.
ACCUMULATOR_ULPS = 16
MOST_SLICED_SHARE = 1 / 8  # of large inputs, or a float64 copy of the slice would be large too

_NARROW = (torch.float16, torch.bfloat16)


class Oracle:
    def __init__(
        self,
        reference: Callable[..., Any],
        inputs: Inputs,
        device: Device,
        seed: int,
        is_large: bool = False,
        keep: Callable[[Any], Any] | None = None,
    ) -> None:
        """`keep` takes from each of the reference's results the part that is needed."""
        self.is_costly = is_large  # a float64 run would take several times the memory that the case does
        self._reference = reference
        self._inputs = inputs
        self._device = device
        self._seed = seed
        self._keep = keep
        self._wide: Inputs | None = None
        self._sliced: Oracle | None = None
        self._perturbed: dict[tuple[bool, bool], list[Outcome]] = {}

    def for_block(self, shape: torch.Size, block: Block, agrees: Callable[[Outcome], bool]) -> Oracle:
        """For large inputs, one that needs little memory. It runs on a slice of them, if the reference `agrees`."""
        if not self.is_costly:
            return self
        for sliced in _slices(self._inputs, shape, block) if block else ():
            oracle = Oracle(self._reference, sliced, self._device, self._seed)
            if (outcome := oracle.reseeded(0)) and agrees(outcome):
                self._sliced = oracle
                return oracle

        def keep(value: Any) -> Any:
            if not isinstance(value, torch.Tensor):
                return value
            real = as_real(value.detach() if is_dense(value) else copy_of(value))
            return copy_of(real[block]) if real.shape == shape else None

        return Oracle(self._reference, self._inputs, self._device, self._seed, True, keep)

    @cached_property
    def survey(self) -> Survey:
        return take_survey(self._reference, self._inputs)

    @property
    def cheap_survey(self) -> Survey:
        """It may be of a slice of the inputs, so only its ops apply."""
        return (self._sliced or self).survey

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

    def reseeded(self, offset: int) -> Outcome | None:
        seed_everything(self._seed + offset)
        with contextlib.suppress(Exception):
            return observe(self._reference, self._inputs, self._device, self._keep)
        return None

    def zeroed(self, label: str) -> Outcome | None:
        """The reference's outcome with zeros in one argument."""
        seed_everything(self._seed)
        with contextlib.suppress(Exception):
            self._inputs.arguments[label].region.live.zero_()
            return observe(self._reference, self._inputs, self._device, self._keep)
        return None

    def perturbed(self, wide: bool, as_stored: bool = False) -> list[Outcome]:
        """The reference's outcomes on inputs perturbed by a rounding error; in float64 if `wide`.

        The error is that of a sum in another order, or with `as_stored` that of storing the inputs in their dtype.
        """
        if (wide, as_stored) not in self._perturbed:
            inputs = self._wide if wide and self._wide else self._inputs
            outcomes = self._perturbed[wide, as_stored] = []
            with contextlib.suppress(Exception), self._device.memory_guard():
                for run in range(PERTURBED_RUNS):
                    outcomes.append(self._run_perturbed(inputs, run, as_stored))
            inputs.restore()
        return self._perturbed[wide, as_stored]

    def _run_perturbed(self, inputs: Inputs, run: int, as_stored: bool) -> Outcome:
        seed_everything(self._seed + 1000 + run // 2)  # in opposite pairs, so that one of each crosses any tie
        for region, original in zip(inputs.regions, self._inputs.regions):
            if region.dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
                accumulator = torch.float64 if original.dtype == torch.float64 else torch.float32
                size = max(ACCUMULATOR_ULPS * torch.finfo(accumulator).eps, torch.finfo(region.dtype).eps / 2)
                size = torch.finfo(original.dtype or accumulator).eps if as_stored else size
                parts = region.typed().split(BLOCK_ELEMENTS)
                if not all(torch.equal(each, each.round()) for each in sparingly(parts)):  # labels and masks are exact
                    for values in sparingly(parts):
                        values.addcmul_(torch.randn_like(values), values, value=-size if run % 2 else size)
        return self._run(inputs)

    def _run(self, inputs: Inputs) -> Outcome:
        working = {torch.float32, *(region.dtype for region in self._inputs.regions if region.dtype in _NARROW)}

        def widened(*args: Any, **kwargs: Any) -> Any:
            with eager(), _WidenRefused(), _StayWide(working):
                return self._reference(*args, **kwargs)

        seed_everything(self._seed)
        return observe(self._reference if inputs is self._inputs else widened, inputs, self._device, self._keep)


class _StayWide(DispatchMode):
    """Keeps a float64 run in float64, even if the reference calls `.float()` or closes over narrower weights.

    A cast to a 16-bit type that no input has is kept, since that rounding may be what the reference is for.
    """

    def __init__(self, working: Collection[torch.dtype | None]) -> None:
        super().__init__()
        self._working = working

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if kwargs.get("dtype") in self._working and not func.is_view and "rand" not in func.__name__:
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
    return value.double() if isinstance(value, torch.Tensor) and _can_widen(value.dtype) else value


def _can_widen(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and not is_coded(dtype)


def _slices(inputs: Inputs, shape: torch.Size, block: Block) -> Iterator[Inputs]:
    """The inputs with the block's rows of each argument that begins as `shape` does, and then of only the first."""
    tensors = [argument.tensor for argument in inputs.arguments.values()]
    alike = [each for each in tensors if each.shape[: len(block)] == shape[: len(block)]]
    for chosen in (alike, alike[:1]) if len(alike) > 1 else (alike,):
        replacements: dict[int, Any] = {id(each): each for each in tensors}
        replacements.update({id(each): each.detach()[block] for each in chosen})
        if sum(each.nbytes for each in replacements.values()) <= MOST_SLICED_SHARE * inputs.nbytes:
            for each in chosen:
                replacements[id(each)] = replacements[id(each)].clone().requires_grad_(each.requires_grad)
            with contextlib.suppress(Exception):  # an argument that cannot be copied
                yield Inputs(copy.deepcopy(inputs.named, replacements), inputs.ambient)


def _widen(inputs: Inputs, device: str | None) -> Inputs:
    """Copies the inputs to float64, with the same strides and aliasing."""
    wide_types = {torch.complex64: torch.complex128}
    storages = {}
    for region in inputs.regions:
        if region.dtype is None:
            raise TypeError("one storage holds several dtypes")
        dtype = torch.float64 if _can_widen(region.dtype) else wide_types.get(region.dtype, region.dtype)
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
