"""Corrects the interpreter's builder, which carries out each operation on arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from rooflens.worker.interpreter import floats, libdevice
from rooflens.worker.interpreter.errors import cannot_interpret
from rooflens.worker.interpreter.values import make_handle, numbers_of
from rooflens.worker.patches import Patches

_COMPARISONS = frozenset({np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal})


def correct_builder(patches: Patches) -> None:
    builder = interpreter.InterpreterBuilder
    replacements = {
        "cast_impl": _cast,
        "create_fp_to_fp": _cast,
        "create_dot": _dot,
        "create_clampf": _clamp,
        "create_minnumf": lambda self, lhs, rhs: self.binary_op(lhs, rhs, np.fmin),
        "create_maxnumf": lambda self, lhs, rhs: self.binary_op(lhs, rhs, np.fmax),
        "get_all_ones_value": lambda _, dtype: make_handle(np.array([-1]), dtype),
        "create_extern_elementwise": libdevice.call_symbol,
        "create_inline_asm": _refuse_inline_assembly,
        "__getattr__": _refuse_missing_operation,
    }
    for name, replacement in replacements.items():
        patches.replace(builder, name, replacement)
    for name in floats.EMULATED:
        patches.replace(builder, f"get_{name}", functools.partialmethod(_constant, name))

    patches.around(builder, "binary_op", _binary)
    patches.around(builder, "create_fma", _fma)
    patches.around(builder, "create_atomic_rmw", _atomic)
    for name in ("unary_op", "create_fabs", "create_erf", "create_rsqrt"):
        patches.around(builder, name, _unary)
    if hasattr(builder, "create_descriptor_load"):
        patches.around(builder, "create_descriptor_load", _descriptor_load)
    if hasattr(interpreter, "_mxfp_value_handle_to_float32"):
        patches.around(interpreter, "_mxfp_value_handle_to_float32", _scaled_dot_operand)
    patches.around(interpreter, "_get_np_dtype", functools.partial(_storage_type, {}))


def _is_emulated(handle: Any) -> bool:
    return handle.dtype.scalar.name in floats.EMULATED


def _widen(handle: Any) -> Any:
    return interpreter.TensorHandle(numbers_of(handle), tl.float32)


def _constant(_builder: Any, name: str, number: float) -> Any:
    return make_handle(np.array([number], np.float32), tl.dtype(name))


def _cast(_builder: Any, source: Any, dtype: Any, rounding: Any = None) -> Any:
    return make_handle(numbers_of(source), dtype, toward_zero=getattr(rounding, "name", None) == "RTZ")


def _unary(original: Callable[..., Any], builder: Any, operand: Any, *rest: Any) -> Any:
    if _is_emulated(operand):
        return make_handle(original(builder, _widen(operand), *rest).data, operand.dtype)
    return original(builder, operand, *rest)


def _binary(original: Callable[..., Any], builder: Any, lhs: Any, rhs: Any, operation: Any) -> Any:
    if operation in _COMPARISONS:
        # Triton labels the result with its operands' type, to which a later broadcast would convert it.
        return interpreter.TensorHandle(operation(numbers_of(lhs), numbers_of(rhs)), tl.int1)
    if _is_emulated(lhs):
        return make_handle(operation(numbers_of(lhs), numbers_of(rhs)), lhs.dtype)
    return original(builder, lhs, rhs, operation)


def _clamp(builder: Any, operand: Any, low: Any, high: Any, propagate_nan: Any) -> Any:
    larger, smaller = (np.maximum, np.minimum) if propagate_nan == tl.PropagateNan.ALL else (np.fmax, np.fmin)
    return builder.binary_op(builder.binary_op(operand, low, larger), high, smaller)


def _fma(original: Callable[..., Any], builder: Any, x: Any, y: Any, z: Any) -> Any:
    if not _is_emulated(z):
        return original(builder, x, y, z)
    exact = numbers_of(x).astype(np.float64) * numbers_of(y) + numbers_of(z)
    return make_handle(floats.round_to_odd(exact), z.dtype)


def _dot(_builder: Any, a: Any, b: Any, accumulator: Any, *_precision: Any) -> Any:
    total = numbers_of(accumulator)
    # Tensor cores do not round each product to float16, even for a float16 accumulator.
    wide = np.float32 if total.dtype == np.float16 else total.dtype
    return make_handle(np.matmul(numbers_of(a).astype(wide), numbers_of(b).astype(wide)) + total, accumulator.dtype)


def _scaled_dot_operand(original: Callable[..., Any], operand: Any) -> Any:
    return numbers_of(operand).astype(np.float32) if operand.dtype.is_floating() else original(operand)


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


def _descriptor_load(
    original: Callable[..., Any], builder: Any, descriptor: Any, indices: Any, *args: Any, **kwargs: Any
) -> Any:
    block = original(builder, descriptor, indices, *args, **kwargs)
    padding = getattr(descriptor, "padding", None)
    if _is_emulated(block) and getattr(padding, "name", None) == "PAD_NAN":
        _, inside = descriptor.materialize_pointers(indices)
        block.data = np.where(inside.data, block.data, make_handle(np.array([np.nan]), block.dtype).data)
    return block


def _storage_type(known: dict[str, Any], original: Callable[[Any], Any], dtype: Any) -> Any:
    """Cached, since Triton builds its table of types anew on every call."""
    name = dtype.scalar.name
    if name not in known:
        known[name] = original(dtype)
    return known[name]


def _refuse_inline_assembly(*_: Any) -> NoReturn:
    raise cannot_interpret("inline assembly")


def _refuse_missing_operation(builder: Any, name: str) -> NoReturn:
    if name.startswith("create_"):
        raise cannot_interpret(f"the operation {name.removeprefix('create_')}")
    raise AttributeError(f"{type(builder).__name__!r} object has no attribute {name!r}")
