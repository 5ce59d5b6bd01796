"""The interpreter's values: a `tl.tensor` has a handle, which has a NumPy array and an element type."""

from __future__ import annotations

from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from rooflens.worker.interpreter import floats
from rooflens.worker.interpreter.floats import Array


def numbers_of(handle: Any) -> Array:
    return floats.decode(handle.data, handle.dtype.scalar.name)


def make_handle(numbers: Array, dtype: Any, toward_zero: bool = False) -> Any:
    """Rounds `numbers` to the element type of `dtype`."""
    return interpreter.TensorHandle(floats.encode(numbers, dtype.scalar.name, toward_zero), dtype.scalar)


def make_tensor(data: Array, dtype: Any) -> Any:
    """`data` is already in the type's storage format. With no dimensions, it gives a scalar."""
    if data.ndim:
        return tl.tensor(interpreter.TensorHandle(data, dtype), tl.block_type(dtype, list(data.shape)))
    return tl.tensor(interpreter.TensorHandle(data.reshape(1), dtype), dtype)


def make_scalar(number: float, dtype: Any) -> Any:
    return tl.tensor(make_handle(np.array([number]), dtype), dtype)


def unwrap(value: Any) -> Any:
    """What a `tl.constexpr` holds. Any other value is returned as it is."""
    while isinstance(value, tl.constexpr):
        value = value.value
    return value
