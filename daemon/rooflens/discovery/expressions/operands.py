"""Reads the shapes and dtypes of an expression's tensors: `4K,4K`, `512:int64`, `512:int64:50K`."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Mapping, Sequence

from rooflens.config.sizes import parse_size
from rooflens.errors import CannotRun
from rooflens.worker.protocol import Operand

MOST_DIMENSIONS = 25
MOST_ELEMENTS = 1 << 42

_INTEGERS = ("int64", "int32", "int16", "int8", "uint8")
_DTYPES = (
    *("float16", "bfloat16", "float32", "float64", "bool", "complex64", "complex128", *_INTEGERS),
    *("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"),
)
_OTHER_NAMES = {
    "half": "float16",
    "fp16": "float16",
    "f16": "float16",
    "bf16": "bfloat16",
    "fp8": "float8_e4m3fn",
    "float": "float32",
    "fp32": "float32",
    "f32": "float32",
    "double": "float64",
    "fp64": "float64",
    "long": "int64",
    "i64": "int64",
    "int": "int32",
    "i32": "int32",
    "short": "int16",
    "cfloat": "complex64",
}


def dtype_named(given: str) -> str:
    word = given.strip().lower().removeprefix("torch.")
    if (name := _OTHER_NAMES.get(word, word)) in _DTYPES:
        return name
    close = difflib.get_close_matches(word, _DTYPES, 1)
    advice = f"Did you mean {close[0]}?" if close else f"Use one of {', '.join(_DTYPES)}."
    raise CannotRun(f"{given[:60]!r} is not a dtype. {advice}")


def read_operands(names: Sequence[str], shapes: Mapping[str, str], dtypes: Mapping[str, str]) -> list[Operand]:
    if missing := [name for name in names if name not in shapes]:
        raise CannotRun(
            f"{' and '.join(missing)} {'has' if len(missing) == 1 else 'have'} no shape. Give one, as in "
            f"-s {missing[0]}=4096,4096, or a value if it is no tensor, as in -s {missing[0]}=8:scalar."
        )
    for name in dtypes.keys() - set(names):
        raise CannotRun(f"A dtype is given for {name}, but the expression's tensors are: {', '.join(names) or 'none'}.")
    return [_operand(name, shapes[name], dtypes.get(name)) for name in names]


def size_words(sizes: str) -> list[str]:
    return re.split(r"\s*[,x×*]\s*|\s+", sizes.strip("()[], ")) if sizes.strip("()[] ") else []


def _operand(name: str, given: str, dtype: str | None) -> Operand:
    sizes, *more = (part.strip() for part in given.split(":", 2))
    words = size_words(sizes)
    shape = [size for word in words if (size := parse_size(word)) is not None]
    if not sizes or len(shape) < len(words):
        raise CannotRun(f"{name}={given[:60]} is not a shape. Write whole sizes such as 4096,4096 or 4K,4K, or ().")
    if any(re.fullmatch(r"0\d\d", word) for word in words):
        raise CannotRun(f"{name}={given[:60]} has a thousands separator, but commas part sizes. Leave it out.")
    if len(shape) > MOST_DIMENSIONS or math.prod(filter(None, shape)) > MOST_ELEMENTS:
        raise CannotRun(f"{name} is over the limit of {MOST_DIMENSIONS} dimensions or 2^42 elements. Make it smaller.")
    named = {dtype_named(each) for each in (*more[:1], dtype) if each is not None}
    if len(named) > 1:
        raise CannotRun(f"{name} is given two dtypes, {' and '.join(sorted(named))}. Keep one.")
    operand = Operand(name, shape, next(iter(named), None))
    if len(more) == 2:
        operand.below = parse_size(more[1])
        if not operand.below or operand.dtype not in _INTEGERS:
            raise CannotRun(f"{name}={given[:60]} is not SHAPE:DTYPE:BOUND for integers, as in 512:int64:50K.")
    return operand
