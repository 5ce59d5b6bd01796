"""Reductions and scans as trees, as on a GPU.

Rounding errors then grow with the logarithm of the length, and a combine function runs on whole blocks.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl

from rooflens.worker.interpreter import floats
from rooflens.worker.interpreter.errors import BlockConditionError, cannot_interpret
from rooflens.worker.interpreter.floats import Array
from rooflens.worker.interpreter.values import make_tensor, unwrap

_STANDARD_COMBINERS = {
    "_sum_combine": np.add,
    "_prod_combine": np.multiply,
    "_elementwise_max": np.fmax,
    "_elementwise_min": np.fmin,
}


# Kernels may pass these functions' arguments by keyword, so the names are Triton's.
def reduce(input: Any, axis: Any, combine_fn: Any, keep_dims: Any = False, **_: Any) -> Any:
    blocks, axis = _as_list(input), unwrap(axis)
    combine = _combiner(unwrap(combine_fn), blocks)
    arrays = [_axis_first(block, axis) for block in blocks]
    while len(arrays[0]) > 1:
        arrays = combine([array[0::2] for array in arrays], [array[1::2] for array in arrays])
    if not unwrap(keep_dims):
        arrays = [array.reshape(array.shape[1:]) for array in arrays]
    elif axis is None:
        arrays = [array.reshape([1] * len(blocks[0].shape)) for array in arrays]
    else:
        arrays = [np.moveaxis(array, 0, axis) for array in arrays]
    return _shaped_like(input, arrays)


def associative_scan(input: Any, axis: Any, combine_fn: Any, reverse: Any = False, **_: Any) -> Any:
    blocks, axis = _as_list(input), unwrap(axis)
    combine = _combiner(unwrap(combine_fn), blocks)
    direction = -1 if unwrap(reverse) else 1
    arrays = [_axis_first(block, axis)[::direction].copy() for block in blocks]
    positions = np.arange(len(arrays[0]))
    span = 1
    while span < len(positions):
        # Each run of `span` elements is scanned. Every second run now takes in the total of the one before it.
        later = np.flatnonzero(positions & span)
        totals = later - later % span - 1
        combined = combine([array[totals] for array in arrays], [array[later] for array in arrays])
        for array, update in zip(arrays, combined):
            array[later] = update
        span *= 2
    return _shaped_like(input, [np.moveaxis(array[::direction], 0, axis or 0) for array in arrays])


def map_elementwise(scalar_fn: Any, *args: Any, pack: Any = 1, **_: Any) -> Any:
    if unwrap(pack) != 1:
        raise cannot_interpret("tl.map_elementwise with pack above 1")
    arrays = np.broadcast_arrays(*(arg.handle.data for arg in args))
    results = _apply(unwrap(scalar_fn), list(arrays), [arg.dtype for arg in args])
    return results[0] if len(results) == 1 else tuple(results)


def _as_list(values: Any) -> list[Any]:
    return [values] if isinstance(values, tl.tensor) else list(values)


def _shaped_like(operands: Any, arrays: list[Array]) -> Any:
    """A tensor for a tensor, and a tuple for a tuple."""
    tensors = tuple(make_tensor(array.copy(), block.dtype) for array, block in zip(arrays, _as_list(operands)))
    return tensors[0] if isinstance(operands, tl.tensor) else tensors


def _axis_first(block: Any, axis: int | None) -> Array:
    data: Array = block.handle.data
    return data.ravel() if axis is None else np.moveaxis(data, axis, 0)


def _combiner(function: Any, blocks: list[Any]) -> Callable[[list[Array], list[Array]], list[Array]]:
    dtypes = [block.dtype for block in blocks]
    standard = function.fn.__module__ == "triton.language.standard"
    operation = _STANDARD_COMBINERS.get(function.fn.__name__) if standard else None
    name = dtypes[0].name

    def combine(lhs: list[Array], rhs: list[Array]) -> list[Array]:
        if operation is not None and name != "int1":
            return [floats.encode(operation(floats.decode(lhs[0], name), floats.decode(rhs[0], name)), name)]
        results = _apply(function, lhs + rhs, dtypes + dtypes)
        return [np.broadcast_to(result.to(dtype).handle.data, lhs[0].shape) for result, dtype in zip(results, dtypes)]

    return combine


def _apply(function: Any, arrays: list[Array], dtypes: list[Any]) -> list[Any]:
    """Runs a function of scalars on whole blocks, or lane by lane if it branches on its arguments."""

    def call(operands: list[Array]) -> list[Any]:
        result = unwrap(function(*map(make_tensor, operands, dtypes)))
        results = [result] if isinstance(result, (int, float)) else _as_list(result)
        return [tl.core.to_tensor(value) for value in results]

    try:
        return call(arrays)
    except BlockConditionError:
        shape = arrays[0].shape
        lanes = [call([np.asarray(array[index]) for array in arrays]) for index in np.ndindex(shape)]
    return [
        make_tensor(np.concatenate([value.handle.data for value in output]).reshape(shape), output[0].dtype)
        for output in zip(*lanes)
    ]
