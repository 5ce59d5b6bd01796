"""Turns the interpreter on, counts its launches, and checks every access against the tensors' bounds."""

from __future__ import annotations

import functools
import inspect
import os
import sys
from typing import Any

import torch

from rooflens.worker.failures import cause_of, user_frames
from rooflens.worker.interpreter import autotuning, gaps
from rooflens.worker.loading.imports import when_imported
from rooflens.worker.patches import Patches
from rooflens.worker.protocol import Verdict
from rooflens.worker.tensors import live_tensors, walk


class OutOfBounds(Exception):
    pass


def enable() -> None:
    """Before Triton is imported. A user's own choice stands."""
    os.environ["TRITON_INTERPRET"] = os.environ.get("TRITON_INTERPRET") or "1"


def is_enabled() -> bool:
    """As the Triton that is loaded reads the variable."""
    knobs = sys.modules.get("triton.knobs")
    return bool(knobs.runtime.interpret) if knobs else os.environ.get("TRITON_INTERPRET") == "1"


def out_of_bounds_verdict(error: BaseException, scratch: str, root: str) -> Verdict | None:
    """The verdict "wrong", if `Watch` raised this error or the one that caused it."""
    cause = cause_of(error, OutOfBounds)
    if cause is None:
        return None
    frames = user_frames(error, scratch, root)
    return Verdict(False, str(cause), location=frames[-1] if frames else None)


class Watch:
    """Create it before the user's code loads."""

    def __init__(self) -> None:
        self.launches = 0
        self.notes: list[str] = []
        self._extents: set[tuple[int, int]] = set()
        self._patches = Patches()
        self._patches.callback(when_imported("triton.runtime.interpreter", self._hook_interpreter))
        self._patches.callback(when_imported("triton.runtime.autotuner", self._hook_autotuner))

    def close(self) -> None:
        """Takes its hooks out of Triton."""
        self._patches.close()

    def _hook_interpreter(self, module: Any) -> None:
        gaps.close(module, self._patches, self.notes.append)
        self._patches.before(module.GridExecutor, "__call__", self._launching)
        for method, verb in (("masked_load", "reads"), ("masked_store", "writes"), ("atomic_rmw", "updates")):
            name = f"create_{method}"
            parameters = list(inspect.signature(getattr(module.InterpreterBuilder, name)).parameters)
            positions = parameters.index("ptrs" if "ptrs" in parameters else "ptr"), parameters.index("mask")
            self._patches.before(module.InterpreterBuilder, name, functools.partial(self._check, verb, *positions))

    def _hook_autotuner(self, module: Any) -> None:
        if is_enabled():
            autotuning.run_untimed(module, self._patches, lambda: True)

    def _launching(self, _executor: Any, /, *args: Any, **kwargs: Any) -> None:
        self.launches += 1
        reachable = walk({"args": args, "kwargs": kwargs})
        self._extents = {_extent(value) for _, value in reachable if isinstance(value, torch.Tensor)}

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


def _extent(tensor: torch.Tensor) -> tuple[int, int]:
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes()
