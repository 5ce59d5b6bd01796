"""libdevice in NumPy.

Triton's own wrappers still pick a symbol for the argument types, so a type that would not compile fails here too.
"""

from __future__ import annotations

import functools
import importlib
import math
import re
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from rooflens.worker.interpreter.errors import cannot_interpret
from rooflens.worker.interpreter.floats import Array
from rooflens.worker.interpreter.values import make_handle, numbers_of

_PORTABLE = "triton.language.extra.libdevice"
_BACKENDS = ("triton.language.extra.cuda.libdevice", "triton.language.extra.hip.libdevice")
MODULES = frozenset({_PORTABLE, *_BACKENDS})

_SQRT2 = math.sqrt(2)
_NORMAL = statistics.NormalDist()
_INTEGER_ROUNDING: dict[str, Callable[[Array], Array]] = {"n": np.rint, "z": np.trunc, "u": np.ceil, "d": np.floor}


def implementation_of(function: Any) -> Any:
    """The portable module has only stubs, for which the compiler substitutes a backend's functions."""
    if function.__module__ != _PORTABLE:
        return function
    for backend in _BACKENDS:
        found = getattr(importlib.import_module(backend), function.__name__, None)
        if found is not None:
            return found
    raise cannot_interpret(f"libdevice.{function.__name__}")


def call_checked(function: Callable[..., Any], name: str, *args: Any, **kwargs: Any) -> Any:
    """Explains the bare KeyError with which Triton rejects argument types."""
    try:
        return function(*args, **kwargs)
    except KeyError as error:
        types = ", ".join(map(str, error.args[0]))
        raise TypeError(f"libdevice.{name} does not take ({types}), on a GPU either. Cast with .to() first.") from None


def call_symbol(_builder: Any, _library: str, _path: str, symbol: str, operands: Any, dtype: Any, _pure: bool) -> Any:
    """Stands in for the builder's create_extern_elementwise."""
    function = _find(symbol)
    if function is None:
        raise cannot_interpret(f"the external function {symbol}")
    arrays = [numbers_of(operand) for operand in operands]
    if function not in _BITWISE.values():
        arrays = [array.astype(np.float64) if array.dtype.kind == "f" else array for array in arrays]
    result = function(*arrays)
    if dtype.scalar.is_int() and result.dtype.kind == "f":
        result = _saturate(result, dtype.scalar.name)
    return make_handle(result, dtype)


@functools.cache
def _find(symbol: str) -> Callable[..., Array] | None:
    match = re.fullmatch(r"__(?:nv|ocml|triton_hip)_(?:fast_)?(\w+?)(?:_f16|_f32|_f64)?", symbol)
    if match is None:
        return None
    name = match[1]
    if to_integer := re.fullmatch(r"(?:float|double)2(?:u?int|u?ll)_r([nzud])", name):
        return _INTEGER_ROUNDING[to_integer[1]]
    if re.fullmatch(r"\w+2(?:float|double)_rn", name):
        return np.asarray
    if arithmetic := re.fullmatch(r"[fd](add|sub|mul|div|rcp|r?sqrt)_rn", name):
        name = arithmetic[1]
    # A suffix may give the type: tanhf, isnand, popcll, fmaf_rn.
    for candidate in (name, re.sub(r"(?:f|d|ll|f?_rn)$", "", name)):
        if found := _BITWISE.get(candidate) or _NUMERIC.get(candidate):
            return found
    return None


def _saturate(values: Array, integer_type: str) -> Array:
    limits = np.iinfo(integer_type)
    integers = np.maximum(np.nan_to_num(values), float(limits.min)).astype(integer_type)
    return np.where(values >= float(limits.max), np.array(limits.max, integer_type), integers)


def _elementwise(function: Callable[..., float]) -> Callable[..., Array]:
    return np.vectorize(function, otypes=[np.float64])


def _on_bits(function: Callable[..., int]) -> Callable[..., Array]:
    """`function` takes the width in bits and then Python integers. Its result wraps around."""

    def apply(*arrays: Array) -> Array:
        width = arrays[0].itemsize * 8
        wrapped = np.vectorize(lambda *lane: function(width, *map(int, lane)) % 2**width, otypes=[np.uint64])
        result: Array = wrapped(*arrays)
        return result

    return apply


def _normal_quantile(p: float) -> float:
    if 0 < p < 1:
        return _NORMAL.inv_cdf(p)
    return {0.0: -math.inf, 1.0: math.inf}.get(p, math.nan)


def _erfcinv(x: float) -> float:
    return -_normal_quantile(x / 2) / _SQRT2


def _erfinv(x: float) -> float:
    estimate = math.copysign(_erfcinv(1 - abs(x)), x)
    if abs(x) < 0.5:
        # A Newton step restores the digits that 1 - x lost.
        estimate -= (math.erf(estimate) - x) * math.sqrt(math.pi) / 2 * math.exp(estimate**2)
    return estimate


def _erfcx(x: float) -> float:
    if not x > 25:
        return float(np.exp(x * x)) * math.erfc(x)
    # erfc underflows out here, where its continued fraction converges at once.
    denominator = x
    for term in range(8, 0, -1):
        denominator = x + term / 2 / denominator
    return 1 / (denominator * math.sqrt(math.pi))


def _lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


def _tgamma(x: float) -> float:
    try:
        return math.gamma(x)
    except (ValueError, OverflowError):
        return math.nan if x <= -1 else math.copysign(math.inf, x)


def _remainder(x: float, y: float) -> float:
    return math.nan if math.isinf(x) or y == 0 else math.remainder(x, y)


def _round_half_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _logb(x: Array) -> Array:
    return np.where(np.isfinite(x) & (x != 0), np.frexp(x)[1] - 1, np.log2(np.abs(x)))


def _norm(*components: Array) -> Array:
    return functools.reduce(np.hypot, components)


def _permute_bytes(width: int, low: int, high: int, selector: int) -> int:
    source = (high << width) | low % (1 << width)
    return sum(((source >> 8 * (selector >> 4 * byte & 7)) & 0xFF) << 8 * byte for byte in range(4))


# These see float arguments as float64, and their result is rounded once.
_NUMERIC: dict[str, Callable[..., Array]] = {
    **{
        name: getattr(np, name)
        for name in (
            *("sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
            *("sqrt", "cbrt", "hypot", "floor", "ceil", "trunc", "rint", "fmod", "ldexp", "copysign", "add"),
            *("isnan", "isinf", "isfinite", "signbit"),
        )
    },
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **dict.fromkeys(("abs", "fabs", "llabs", "iabs"), np.abs),
    **dict.fromkeys(("pow", "powi", "pown"), np.power),
    **dict.fromkeys(("div", "fdivide"), np.divide),
    **dict.fromkeys(("nearbyint", "llrint"), np.rint),
    **dict.fromkeys(("round", "llround"), _round_half_away),
    **dict.fromkeys(("logb", "ilogb"), _logb),
    **dict.fromkeys(("norm3d", "norm4d"), _norm),
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), lambda *components: 1 / _norm(*components)),
    **dict.fromkeys(("cyl_bessel_i0", "i0"), np.i0),
    "sub": np.subtract,
    "mul": np.multiply,
    "finite": np.isfinite,
    "scalbn": np.ldexp,
    "fma": lambda x, y, z: x * y + z,
    "rcp": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "exp10": lambda x: 10.0**x,
    "sinpi": lambda x: np.where(x % 1 == 0, 0 * x, np.sin(np.pi * np.fmod(x, 2))),
    "cospi": lambda x: np.where(x % 1 == 0.5, 0, np.cos(np.pi * np.fmod(x, 2))),
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
    "fdim": lambda x, y: np.where(x <= y, 0, x - y),
    "remainder": _elementwise(_remainder),
    "erf": _elementwise(math.erf),
    "erfc": _elementwise(math.erfc),
    "erfcx": _elementwise(_erfcx),
    "erfinv": _elementwise(_erfinv),
    "erfcinv": _elementwise(_erfcinv),
    "normcdf": _elementwise(lambda x: math.erfc(-x / _SQRT2) / 2),
    "normcdfinv": _elementwise(_normal_quantile),
    "lgamma": _elementwise(_lgamma),
    "tgamma": _elementwise(_tgamma),
}

# These depend on the width of their arguments, and see them unchanged.
_BITWISE: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(("float_as_int", "float_as_uint", "double_as_longlong"), lambda x: x.view(f"u{x.itemsize}")),
    **dict.fromkeys(("int_as_float", "uint_as_float", "longlong_as_double"), lambda x: x.view(f"f{x.itemsize}")),
    **dict.fromkeys(("mulhi", "umulhi", "mul64hi", "umul64hi"), _on_bits(lambda width, x, y: x * y >> width)),
    **dict.fromkeys(("hadd", "uhadd"), _on_bits(lambda _, x, y: (x + y) >> 1)),
    **dict.fromkeys(("rhadd", "urhadd"), _on_bits(lambda _, x, y: (x + y + 1) >> 1)),
    **dict.fromkeys(("sad", "usad"), _on_bits(lambda _, x, y, z: abs(x - y) + z)),
    "nextafter": np.nextafter,
    "popc": _on_bits(lambda width, x: bin(x % 2**width).count("1")),
    "clz": _on_bits(lambda width, x: width - (x % 2**width).bit_length()),
    "ffs": _on_bits(lambda _, x: (x & -x).bit_length()),
    "brev": _on_bits(lambda width, x: int(f"{x % 2**width:0{width}b}"[::-1], 2)),
    "byte_perm": _on_bits(_permute_bytes),
}
