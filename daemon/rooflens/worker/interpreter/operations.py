"""Corrects the arithmetic of the interpreter's builder, which carries out each operation on arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from rooflens.worker.interpreter import floats, libdevice
from rooflens.worker.interpreter.errors import cannot_interpret
from rooflens.worker.interpreter.floats import Array
from rooflens.worker.interpreter.values import make_handle, numbers_of
from rooflens.worker.patches import Patches

_COMPARISONS = frozenset({np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal})


def correct_arithmetic(patches: Patches) -> None:
    builder = interpreter.InterpreterBuilder
    replacements = {
        "cast_impl": _cast,
        "create_fp_to_fp": _cast,
        "create_dot": _dot,
        "create_histogram": _histogram,
        "create_clampf": _clamp,
        "create_minnumf": lambda self, lhs, rhs: self.binary_op(lhs, rhs, np.fmin),
        "create_maxnumf": lambda self, lhs, rhs: self.binary_op(lhs, rhs, np.fmax),
        "get_all_ones_value": lambda _, dtype: make_handle(np.array([-1]), dtype),
        "create_extern_elementwise": libdevice.call_symbol,
        "create_inline_asm": _refuse_inline_assembly,
        "__getattr__": _refuse_missing_operation,
    }
    if hasattr(builder, "create_dot_scaled"):
        replacements["create_dot_scaled"] = _scaled_dot
    for name, replacement in replacements.items():
        patches.replace(builder, name, replacement)
    for name in floats.EMULATED:
        patches.replace(builder, f"get_{name}", functools.partialmethod(_constant, name))

    patches.around(builder, "binary_op", _binary)
    patches.around(builder, "create_fma", _fma)
    for name in ("unary_op", "create_fabs", "create_erf", "create_rsqrt"):
        patches.around(builder, name, _unary)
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
    if _is_emulated(lhs) and operation is not np.bitwise_and:  # Triton takes one type's abs by masking its sign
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


def _scaled_dot(
    _builder: Any,
    lhs: Any,
    lhs_scale: Any,
    _lhs_format: Any,
    rhs: Any,
    rhs_scale: Any,
    _rhs_format: Any,
    _fast_math: bool,
    lhs_packed_along_k: bool,
    rhs_packed_along_k: bool,
    accumulator: Any,
) -> Any:
    a = _apply_scale(_unpack(lhs, axis=-1 if lhs_packed_along_k else -2), lhs_scale)
    # The right operand is K by N, but its scales are N by groups of K.
    b = _apply_scale(_unpack(rhs, axis=-2 if rhs_packed_along_k else -1).swapaxes(-1, -2), rhs_scale)
    return make_handle(np.matmul(a, b.swapaxes(-1, -2)) + numbers_of(accumulator), accumulator.dtype)


def _unpack(operand: Any, axis: int) -> Array:
    """Only 4-bit floats arrive as integers."""
    if operand.dtype.is_int():
        return floats.decode_float4_pairs(operand.data, axis)
    return numbers_of(operand).astype(np.float32)


def _apply_scale(values: Array, scale: Any) -> Array:
    if scale is None:
        return values
    factors = floats.decode_exponents(scale.data) if scale.dtype.is_int() else numbers_of(scale)
    scaled: Array = values * np.repeat(factors, values.shape[-1] // factors.shape[-1], axis=-1)
    return scaled


def _histogram(_builder: Any, operand: Any, bins: int, mask: Any = None) -> Any:
    """Older versions return int64 labelled as int32, so that storing it writes past the output."""
    values = operand.data if mask is None else operand.data[mask.data]
    counted = values[(values >= 0) & (values < bins)].astype(np.int64)
    return make_handle(np.bincount(counted, minlength=bins), tl.int32)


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
