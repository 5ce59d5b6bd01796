"""A launch under the interpreter: binds the arguments, then runs the grid's programs one after another."""

from __future__ import annotations

import inspect
import itertools
import operator
from typing import Any

import numpy as np
from triton.runtime import interpreter

from rooflens.worker.interpreter import scalars
from rooflens.worker.interpreter.language import Language

GRID_LIMITS = (2**31 - 1, 65_535, 65_535)  # CUDA's
_DEFAULT_WARPS = 4


def launch(language: Language, executor: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """`executor` is Triton's GridExecutor, which holds the kernel and the grid."""
    signature = inspect.signature(executor.fn)
    num_warps = kwargs.get("num_warps") or _DEFAULT_WARPS
    # The others are options for the compiler.
    kwargs = {name: value for name, value in kwargs.items() if name in signature.parameters}
    grid = _grid_sizes(executor.grid, _bind(signature, args, kwargs).arguments)

    host_args, host_kwargs = executor._init_args_hst(args, kwargs)
    for hook in getattr(executor, "pre_run_hooks", ()):
        hook(*host_args, **host_kwargs)
    bound = _bind(signature, host_args, host_kwargs)
    # Masked lanes often divide by zero or overflow, and a GPU says nothing of it.
    with language.interpreted(num_warps), np.errstate(all="ignore"):
        for name, value in bound.arguments.items():
            bound.arguments[name] = scalars.from_argument(value, signature.parameters[name].annotation)
        _run_programs(language.rewrite(executor.fn), bound, grid)
    executor._restore_args_dev(args, host_args, kwargs, host_kwargs)


def _bind(signature: inspect.Signature, args: Any, kwargs: dict[str, Any]) -> inspect.BoundArguments:
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    return bound


def _grid_sizes(grid: Any, arguments: dict[str, Any]) -> list[int]:
    sizes = [operator.index(size) for size in (grid(arguments) if callable(grid) else grid)]
    if not 1 <= len(sizes) <= 3:
        raise ValueError(f"A grid has one to three dimensions, and this one has {len(sizes)}.")
    for axis, (size, most) in enumerate(zip(sizes, GRID_LIMITS)):
        if size > most:
            raise ValueError(
                f"The grid has {size:,} programs on axis {axis}, and CUDA allows {most:,}. "
                "Put the axis that grows first."
            )
    return sizes + [1] * (3 - len(sizes))


def _run_programs(kernel: Any, bound: inspect.BoundArguments, grid: list[int]) -> None:
    builder = interpreter.interpreter_builder
    builder.set_grid_dim(*grid)
    args, kwargs = bound.args, bound.kwargs
    try:
        # The first axis varies fastest, as on a GPU, so a program may wait for those that start before it there.
        for z, y in itertools.product(range(grid[2]), range(grid[1])):
            for x in range(grid[0]):
                builder.set_grid_idx(x, y, z)
                kernel(*args, **kwargs)
    except Exception as error:
        raise interpreter.InterpreterError(repr(error)) from error
