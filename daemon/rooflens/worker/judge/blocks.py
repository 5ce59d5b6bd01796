"""Tensors as numbers to compare, a block at a time, so that the temporaries stay small."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import torch

from rooflens.worker.devices.cpu import release_free_memory
from rooflens.worker.tensors import dtype_name

BLOCK_ELEMENTS = 1 << 21

Block = tuple[slice, ...]  # one slice for each leading dimension; none for the whole tensor

_Part = TypeVar("_Part")
_BLOCKS_BETWEEN_RELEASES = 4
_FLOAT4 = "float4_e2m1fn_x2"
_FLOAT4_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


def blocks_of(shape: Sequence[int]) -> list[Block]:
    """In order, and of whole rows where a row fits."""
    if math.prod(shape) <= BLOCK_ELEMENTS:
        return [()]
    dim = next(dim for dim in range(len(shape)) if math.prod(shape[dim + 1 :]) <= BLOCK_ELEMENTS)
    count = math.ceil(shape[dim] / (BLOCK_ELEMENTS // math.prod(shape[dim + 1 :])))
    ends = [shape[dim] * number // count for number in range(count + 1)]
    return [
        (*(slice(index, index + 1) for index in leading), slice(start, end))
        for leading in itertools.product(*map(range, shape[:dim]))
        for start, end in zip(ends, ends[1:])
    ]


def sparingly(parts: Iterable[_Part]) -> Iterator[_Part]:
    """For a loop over blocks. It gives their temporaries back to the system as it goes."""
    for number, part in enumerate(parts, 1):
        yield part
        if number % _BLOCKS_BETWEEN_RELEASES == 0:
            release_free_memory()


def is_coded(dtype: torch.dtype) -> bool:
    """Whether it is a block-scaled type. One step of those is so large that they are compared as integers are."""
    return dtype_name(dtype) in (_FLOAT4, "float8_e8m0fnu")


def as_real(value: Any) -> torch.Tensor:
    """A tensor or a Python number, with one real number in each element."""
    if not isinstance(value, torch.Tensor):
        number = value.item() if hasattr(value, "item") else value
        exact = isinstance(number, int) and abs(number) < 2**63
        value = torch.tensor(number) if exact else torch.tensor(complex(number), dtype=torch.complex128, device="cpu")
        value = value.real if value.is_complex() and not isinstance(number, complex) else value
    if dtype_name(value.dtype) == _FLOAT4:
        return _unpack_float4(value)
    return torch.view_as_real(value.resolve_conj()) if value.is_complex() else value


def comparable(values: torch.Tensor, precision: torch.dtype) -> torch.Tensor:
    """Integers unchanged, and floats wide enough to subtract."""
    if values.is_floating_point():
        return values.to(torch.float64 if precision == torch.float64 else torch.float32)
    return values if values.dtype.is_signed or values.element_size() == 1 else values.long()


def _unpack_float4(packed: torch.Tensor) -> torch.Tensor:
    """Each byte holds two values, the first in its low half."""
    signed = [*_FLOAT4_MAGNITUDES, *(-each for each in _FLOAT4_MAGNITUDES)]
    pairs = torch.tensor([(low, high) for high in signed for low in signed], dtype=torch.float16, device=packed.device)
    codes = torch.atleast_1d(packed.view(torch.uint8))
    values = pairs.new_empty((*codes.shape, 2))
    for block in sparingly(blocks_of(codes.shape)):
        values[block] = pairs[codes[block].int()]
    return values.flatten(-2)
