"""Which installations of Triton can be trusted to interpret a kernel."""

from __future__ import annotations

import re
from typing import Any

# Private parts of the interpreter that the corrections rely on. Triton 3.0 to 3.9 have them all.
_REQUIRED = {
    "": ("TensorHandle", "InterpreterError", "interpreter_builder", "_patch_lang", "_implicit_cvt", "_get_np_dtype"),
    "GridExecutor": ("_init_args_hst", "_restore_args_dev"),
    "InterpreterBuilder": (
        *("cast_impl", "binary_op", "unary_op", "create_fp_to_fp", "create_dot", "create_fma", "create_fabs"),
        *("create_erf", "create_rsqrt", "create_atomic_rmw"),
    ),
}


def find_obstacle(interpreter: Any) -> str | None:
    """Why no launch can be given a verdict, with what to do about it. None if all is well."""
    triton, numpy = interpreter.triton.__version__, interpreter.np.__version__
    if not _has_required_parts(interpreter):
        return (
            f"Rooflens cannot correct the interpreter of Triton {triton}, so its results may differ from a GPU's. "
            "Install a Triton from 3.2 to 3.9, or check it on a GPU."
        )
    # These were built against NumPy 1, and misread the element size of NumPy 2's arrays.
    if _release(triton) < (3, 2) and _release(numpy) >= (2, 0):
        return (
            f"The interpreter of Triton {triton} loads and stores wrong values under NumPy {numpy}. "
            'Install "triton>=3.2" or "numpy<2", or check it on a GPU.'
        )
    return None


def _has_required_parts(interpreter: Any) -> bool:
    return all(
        hasattr(getattr(interpreter, owner, None) if owner else interpreter, name)
        for owner, names in _REQUIRED.items()
        for name in names
    )


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))
