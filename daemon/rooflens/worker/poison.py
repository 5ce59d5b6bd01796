"""Fills what `torch.empty` returns, so that an element which nobody wrote cannot look right by luck."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Literal

import torch
from torch.overrides import TorchFunctionMode

from rooflens.worker.devices.cuda import is_captured
from rooflens.worker.dispatch_mode import backward_methods, has_compiled
from rooflens.worker.patches import Patches
from rooflens.worker.tensors import dtype_name, is_dense, view_of

INTEGER_POISON = 0x01

_ALLOCATORS = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")


class PoisonEmpty(TorchFunctionMode):
    """By default it puts NaN in floats and leaves integers, which may be used as indices."""

    def __init__(self, fill: Literal["floats", "all", "zeros"] = "floats") -> None:
        super().__init__()
        self.filled: list[tuple[int, int, int]] = []  # each allocation's first address, its end and its byte
        self._fill = fill

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if torch.compiler.is_compiling():  # the fill would break its graph
            return result
        if getattr(func, "__name__", None) in _ALLOCATORS and is_dense(result) and not is_captured(result):
            byte = nan_byte(result.dtype) or (INTEGER_POISON if self._fill == "all" else None)
            if byte or self._fill == "zeros":
                storage, byte = result.untyped_storage(), 0 if self._fill == "zeros" else byte or 0
                view_of(storage, torch.uint8).fill_(byte)
                self.filled.append((storage.data_ptr(), storage.data_ptr() + storage.nbytes(), byte))
        return result


def nan_byte(dtype: torch.dtype) -> int | None:
    """The byte that a float is filled with. float4 has no NaN, and reads it as -6."""
    if not (dtype.is_floating_point or dtype.is_complex):
        return None
    return 0x80 if dtype_name(dtype).endswith("fnuz") else 0xFF


def is_poison(storage: torch.UntypedStorage, dtype: torch.dtype) -> bool:
    raw, byte = view_of(storage, torch.uint8), nan_byte(dtype)
    if byte is None or raw.numel() == 0:
        return False
    return all(int(extreme) == byte for part in (raw[:64], raw) for extreme in torch.aminmax(part))


def poisoned(function: Callable[..., Any], poison: PoisonEmpty | None) -> Callable[..., Any]:
    """Compiled code is left alone, since a mode would make it compile again."""
    if poison is None or has_compiled():
        return function

    def within(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with poison:
            return original(*args, **kwargs)

    def call(*args: Any, **kwargs: Any) -> Any:
        with Patches() as patches:
            for owner, name in backward_methods():
                patches.around(owner, name, within)
            return within(function, *args, **kwargs)

    return call


def litter(like: Iterable[torch.Tensor], device: torch.device) -> None:
    """Poisons the blocks that the allocator will reuse for such tensors, whoever asks it."""
    blocks = [(torch.empty(each.nbytes, dtype=torch.uint8, device=device), nan_byte(each.dtype)) for each in like]
    for block, byte in blocks:
        block.fill_(byte or 0)
