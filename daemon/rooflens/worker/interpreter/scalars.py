"""Python numbers that are scalar tensors on a GPU: arguments, assigned constants and loop variables."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import triton.language as tl
from triton.runtime import interpreter

from rooflens.worker.interpreter.values import make_scalar, unwrap

_ANNOTATIONS = {
    **{f"i{width}": f"int{width}" for width in (1, 8, 16, 32, 64)},
    **{f"u{width}": f"uint{width}" for width in (8, 16, 32, 64)},
    **{f"fp{width}": f"float{width}" for width in (16, 32, 64)},
    "bf16": "bfloat16",
    "u1": "int1",
    "bool": "int1",
    "float": "float32",
}


def is_constexpr(annotation: Any) -> bool:
    return "constexpr" in str(annotation)


def from_argument(value: Any, annotation: Any = None) -> Any:
    """A launch's argument as the kernel sees it."""
    if isinstance(value, tl.constexpr) or is_constexpr(annotation):
        return unwrap(value)
    if isinstance(value, (int, float)):
        return make_scalar(value, _annotated_type(annotation) or _argument_type(value))
    if isinstance(value, tuple):
        items = [from_argument(item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    return interpreter._implicit_cvt(value)


def from_assignment(value: Any) -> Any:
    """What a variable holds once `value` is assigned to it."""
    value = unwrap(value)
    return tl.core.to_tensor(value) if isinstance(value, (int, float)) else value


def static_range(arg1: Any, arg2: Any = None, step: Any = None) -> range:
    return range(*map(operator.index, _bounds(arg1, arg2, step)))


def dynamic_range(arg1: Any, arg2: Any = None, step: Any = None, *_hints: Any, **_named_hints: Any) -> Iterator[Any]:
    """`range` and `tl.range`. The loop variable has the widest type among the bounds."""
    bounds = _bounds(arg1, arg2, step)
    indices = range(*map(operator.index, bounds))
    types = [from_assignment(bound).dtype for bound in bounds]
    dtype = max(types, key=lambda candidate: (candidate.int_bitwidth, candidate.is_int_unsigned()))
    return (make_scalar(index, dtype) for index in indices)


def _bounds(first: Any, second: Any, step: Any) -> tuple[Any, Any, Any]:
    first, second, step = unwrap(first), unwrap(second), unwrap(step)
    start, stop = (0, first) if second is None else (first, second)
    return start, stop, 1 if step is None else step


def _annotated_type(annotation: Any) -> Any:
    if not isinstance(annotation, tl.dtype):
        name = getattr(annotation, "__name__", str(annotation)).rpartition(".")[2]
        annotation = getattr(tl, _ANNOTATIONS.get(name, name), None)
    return annotation if isinstance(annotation, tl.dtype) and not annotation.is_ptr() else None


def _argument_type(number: float) -> Any:
    if isinstance(number, bool):
        return tl.int1
    if isinstance(number, float):
        return tl.float32
    if -(2**31) <= number < 2**31:
        return tl.int32
    if -(2**63) <= number < 2**64:
        return tl.int64 if number < 2**63 else tl.uint64
    raise OverflowError(f"The integer argument {number} does not fit in 64 bits.")
