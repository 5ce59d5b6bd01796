"""Corrects the interpreter's atomics, and its accesses through block pointers and tensor descriptors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from rooflens.worker.interpreter import floats
from rooflens.worker.interpreter.values import make_handle, numbers_of
from rooflens.worker.patches import Patches


def correct_accesses(patches: Patches) -> None:
    builder = interpreter.InterpreterBuilder
    patches.around(builder, "create_atomic_rmw", _atomic)
    if hasattr(interpreter, "BlockPointerHandle"):
        patches.around(interpreter.BlockPointerHandle, "materialize_pointers", _block_pointer_lanes)
        patches.around(builder, "create_tensor_pointer_load", _block_pointer_load)
    if hasattr(interpreter, "TensorDescHandle"):
        patches.around(interpreter.TensorDescHandle, "materialize_pointers", _descriptor_lanes)
        patches.around(builder, "create_descriptor_load", _descriptor_load)


def _atomic(
    original: Callable[..., Any], builder: Any, operation: Any, pointers: Any, operand: Any, mask: Any, *order: Any
) -> Any:
    name = operand.dtype.scalar.name
    if operation.name != "FADD" or name not in ("bf16", "fp16"):
        return original(builder, operation, pointers, operand, mask, *order)
    addresses, addends = pointers.data.ravel(), numbers_of(operand).ravel()
    previous = np.zeros(addresses.shape, operand.data.dtype)
    pending = np.flatnonzero(np.broadcast_to(mask.data, pointers.data.shape))
    # Lanes that share an address take turns, and each addition is rounded.
    while pending.size:
        first = np.unique(addresses[pending], return_index=True)[1]
        lanes, pending = pending[first], np.delete(pending, first)
        active = np.ones(lanes.shape, bool)
        previous[lanes] = interpreter._interpreter.load(addresses[lanes], active, previous[lanes], previous.dtype)
        sums = floats.encode(floats.decode(previous[lanes], name) + addends[lanes], name)
        interpreter._interpreter.store(addresses[lanes], sums, active)
    return interpreter.TensorHandle(previous.reshape(pointers.data.shape), operand.dtype.scalar)


def _as_handle(mask: Any) -> Any:
    """Older versions give these masks as bare arrays, where every other access has a handle."""
    return interpreter.TensorHandle(mask, tl.int1) if isinstance(mask, np.ndarray) else mask


def _block_pointer_lanes(original: Callable[..., Any], block_pointer: Any, checked_axes: Any) -> tuple[Any, Any]:
    pointers, mask = original(block_pointer, checked_axes)
    mask = _as_handle(mask)
    # Older versions check only the upper bound.
    positions = np.indices(mask.data.shape, sparse=True)
    for axis in checked_axes:
        mask.data = mask.data & (positions[axis] + block_pointer.offsets[axis].data >= 0)
    return pointers, mask


def _descriptor_lanes(original: Callable[..., Any], descriptor: Any, indices: Any) -> tuple[Any, Any]:
    pointers, mask = original(descriptor, indices)
    return pointers, _as_handle(mask)


def _block_pointer_load(
    original: Callable[..., Any], builder: Any, block_pointer: Any, checked_axes: Any, padding: Any, *options: Any
) -> Any:
    block = original(builder, block_pointer, checked_axes, padding, *options)
    return _pad(block, padding, lambda: block_pointer.materialize_pointers(checked_axes))


def _descriptor_load(
    original: Callable[..., Any], builder: Any, descriptor: Any, indices: Any, *options: Any, **named_options: Any
) -> Any:
    block = original(builder, descriptor, indices, *options, **named_options)
    return _pad(block, getattr(descriptor, "padding", None), lambda: descriptor.materialize_pointers(indices))


def _pad(block: Any, padding: Any, find_lanes: Callable[[], tuple[Any, Any]]) -> Any:
    """For the emulated types, Triton's NaN is one cast to an integer."""
    if getattr(padding, "name", None) == "PAD_NAN" and block.dtype.name in floats.EMULATED:
        _, inside = find_lanes()
        block.data = np.where(inside.data, block.data, make_handle(np.array([np.nan]), block.dtype).data)
    return block
