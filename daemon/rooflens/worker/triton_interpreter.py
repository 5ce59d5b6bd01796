"""Triton with no GPU: its interpreter can show whether a kernel is right, never how fast it is."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any

import torch

from rooflens.worker.failures import user_frames
from rooflens.worker.loading.imports import when_imported
from rooflens.worker.protocol import Verdict
from rooflens.worker.tensors import dtype_name, live_tensors, walk


class OutOfBounds(Exception):
    pass


def enable() -> None:
    """Before Triton is imported. A user's own choice stands."""
    os.environ.setdefault("TRITON_INTERPRET", "1")


def is_enabled() -> bool:
    return os.environ.get("TRITON_INTERPRET", "0") != "0"


def out_of_bounds_verdict(error: BaseException, scratch: str, root: str) -> Verdict | None:
    """The verdict "wrong", if `Watch` raised this error or the one that caused it."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, OutOfBounds):
        cause = cause.__cause__
    if cause is None:
        return None
    frames = user_frames(error, scratch, root)
    return Verdict(False, str(cause), location=frames[-1] if frames else None)


class Watch:
    """Counts interpreted launches, and stops any access outside every tensor before it happens."""

    def __init__(self) -> None:
        self.launches = 0
        self.unfaithful_dtype: str | None = None  # one that the interpreter computes or rounds wrongly
        self._extents: set[tuple[int, int]] = set()
        self._undo = contextlib.ExitStack()
        self._undo.callback(when_imported("triton.runtime.interpreter", self._hook_interpreter))
        self._undo.callback(when_imported("triton.runtime.autotuner", self._hook_autotuner))

    def close(self) -> None:
        """Takes its hooks out of Triton."""
        self._undo.close()

    def _hook_interpreter(self, module: Any) -> None:
        self._before(module.GridExecutor, "__call__", self._launching)
        for method, verb in (("masked_load", "reads"), ("masked_store", "writes"), ("atomic_rmw", "updates")):
            name = f"create_{method}"
            parameters = list(inspect.signature(getattr(module.InterpreterBuilder, name)).parameters)
            positions = parameters.index("ptrs" if "ptrs" in parameters else "ptr"), parameters.index("mask")
            self._before(module.InterpreterBuilder, name, functools.partial(self._check, verb, *positions))

    def _launching(self, _executor: Any, *args: Any, **kwargs: Any) -> None:
        self.launches += 1
        reachable = walk({"args": args, "kwargs": kwargs})
        tensors = [value for _, value in reachable if isinstance(value, torch.Tensor)]
        for name in (dtype_name(tensor.dtype) for tensor in tensors):
            if name.startswith(("bfloat16", "float8")):
                self.unfaithful_dtype = name
        self._extents = set(map(_extent, tensors))

    def _check(self, verb: str, pointers: int, mask: int, *args: Any, **_: Any) -> None:
        addresses, active = args[pointers].data, args[mask].data.astype(bool)
        addresses = addresses[sys.modules["numpy"].broadcast_to(active, addresses.shape)]
        if not addresses.size:
            return
        low, high = int(addresses.min()), int(addresses.max())
        if any(start <= low and high < end for start, end in self._extents):
            return
        # Pointers may also be loaded from a table, and lead to tensors that are no arguments.
        extents = self._extents | set(map(_extent, live_tensors()))
        stray = addresses
        for start, end in extents:
            stray = stray[(stray < start) | (stray >= end)]
        if stray.size:
            raise OutOfBounds(
                f"The Triton kernel {verb} outside its tensors, "
                f"at {stray.size:,} of {addresses.size:,} addresses in one block: likely a missing tail mask."
            )
        self._extents |= {(start, end) for start, end in extents if start <= low < end}

    def _hook_autotuner(self, module: Any) -> None:
        """Tuning needs a GPU to time on. Each configuration still runs, as it would there, and the first wins."""
        if is_enabled():
            self._replace(module.Autotuner, "do_bench", property(lambda _: _run_untimed, lambda *_: None))
            self._replace(module.Autotuner, "check_disk_cache", lambda _self, _key, _configs, tune: tune())

    def _before(self, owner: Any, name: str, hook: Callable[..., None]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def hooked(*args: Any, **kwargs: Any) -> Any:
            hook(*args, **kwargs)
            return original(*args, **kwargs)

        self._replace(owner, name, hooked)

    def _replace(self, owner: Any, name: str, value: Any) -> None:
        if name in vars(owner):
            self._undo.callback(setattr, owner, name, vars(owner)[name])
        else:
            self._undo.callback(delattr, owner, name)
        setattr(owner, name, value)


def _run_untimed(call: Callable[[], Any], quantiles: Any = (), **_: Any) -> list[float]:
    call()
    return [1.0 for _ in quantiles]


def _extent(tensor: torch.Tensor) -> tuple[int, int]:
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes()
