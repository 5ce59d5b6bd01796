"""bfloat16 and the 8-bit floats, which NumPy lacks and the interpreter holds as unsigned integers.

Types go by Triton's names for them, such as "bf16".
"""

from __future__ import annotations

from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

_BFLOAT16_NAN = 0x7FFF
_SIGN = 0x80


class _Float8:
    """One 8-bit format. Codes 0 to `largest` are its non-negative finite values, in rising order."""

    def __init__(self, *, mantissa_bits: int, bias: int, largest: int, nan: int, infinity: int | None = None) -> None:
        self._nan, self._infinity = nan, infinity
        exponent, mantissa = np.divmod(np.arange(largest + 1), 1 << mantissa_bits)
        significand = mantissa / (1 << mantissa_bits) + (exponent > 0)
        self._finite = significand * 2.0 ** (np.maximum(exponent, 1) - bias)
        self._midpoints = (self._finite[:-1] + self._finite[1:]) / 2
        magnitudes = np.full(_SIGN, np.nan, np.float32)
        magnitudes[: largest + 1] = self._finite
        if infinity is not None:
            magnitudes[infinity] = np.inf
        self.values = np.concatenate([magnitudes, -magnitudes])
        self.values[nan] = np.nan

    def encode(self, values: Array, toward_zero: bool) -> Array:
        """Saturates, as NVIDIA's cvt.rn.satfinite does: even infinity becomes the largest finite value."""
        magnitudes = np.abs(values.astype(np.float64))
        if toward_zero:
            codes = np.searchsorted(self._finite, magnitudes, "right") - 1
            if self._infinity is not None:
                codes = np.where(np.isinf(magnitudes), self._infinity, codes)
        else:
            # The two differ only at a tie, where the even code wins.
            below = np.searchsorted(self._midpoints, magnitudes, "left")
            above = np.searchsorted(self._midpoints, magnitudes, "right")
            codes = np.where(below & 1, above, below)
        negative = np.signbit(values)
        if self._nan == _SIGN:
            negative = negative & (codes != 0)
        return np.where(np.isnan(values), self._nan, codes + negative * _SIGN).astype(np.uint8)


_FLOAT8 = {
    "fp8e4nv": _Float8(mantissa_bits=3, bias=7, largest=0x7E, nan=0x7F),
    "fp8e5": _Float8(mantissa_bits=2, bias=15, largest=0x7B, nan=0x7F, infinity=0x7C),
    # The fnuz types have no negative zero: its code is their NaN.
    "fp8e4b8": _Float8(mantissa_bits=3, bias=8, largest=0x7F, nan=_SIGN),
    "fp8e5b16": _Float8(mantissa_bits=2, bias=16, largest=0x7F, nan=_SIGN),
    "fp8e4b15": _Float8(mantissa_bits=3, bias=15, largest=0x7E, nan=0x7F),
}
_FLOAT4 = np.outer([1, -1], [0, 0.5, 1, 1.5, 2, 3, 4, 6]).astype(np.float32).ravel()
_NATIVE = {"fp16": "float16", "fp32": "float32", "fp64": "float64", "int1": "bool"}

EMULATED = frozenset({"bf16", *_FLOAT8})


def decode(data: Array, name: str) -> Array:
    """The numbers that `data` stands for: float32 for an emulated type, and `data` itself for any other."""
    if name == "bf16":
        return (data.astype(np.uint32) << np.uint32(16)).view(np.float32)
    if name in _FLOAT8:
        values: Array = _FLOAT8[name].values[data]
        return values
    return data


def decode_float4_pairs(data: Array, axis: int) -> Array:
    """Each byte holds two E2M1 values, which are neighbours along `axis`. The low half comes first."""
    packed = np.moveaxis(data, axis, -1)
    codes = np.stack([packed & 0xF, packed >> 4], -1).reshape(*packed.shape[:-1], -1)
    return np.moveaxis(_FLOAT4[codes], -1, axis)


def decode_exponents(data: Array) -> Array:
    """E8M0, the powers of two that scale a group of values."""
    codes = data.view(np.uint8).astype(np.int32)
    return np.where(codes == 0xFF, np.nan, np.ldexp(1.0, codes - 127)).astype(np.float32)


def encode(values: Array, name: str, toward_zero: bool = False) -> Array:
    """Converts numbers to the named type. Floats round to nearest even, unless `toward_zero`."""
    if name in _FLOAT8:
        return _FLOAT8[name].encode(values, toward_zero)
    native = "float32" if name == "bf16" else _NATIVE.get(name, name)
    converted = _truncate(values, native) if toward_zero else values.astype(native, copy=False)
    if name != "bf16":
        return converted
    bits: Array = converted.view(np.uint32)
    if not toward_zero:
        bits = bits + (np.uint32(0x7FFF) + ((bits >> np.uint32(16)) & np.uint32(1)))
    return np.where(np.isnan(converted), np.uint16(_BFLOAT16_NAN), (bits >> np.uint32(16)).astype(np.uint16))


def round_to_odd(values: Array) -> Array:
    """float64 as float32, such that rounding it on to a shorter type equals a single rounding."""
    truncated = _truncate(values, "float32")
    marked: Array = truncated.view(np.uint32) | (truncated != values)
    return marked.view(np.float32)


def _truncate(values: Array, native: str) -> Array:
    nearest = values.astype(native)
    return np.where(np.abs(nearest) > np.abs(values), np.nextafter(nearest, np.zeros_like(nearest)), nearest)
