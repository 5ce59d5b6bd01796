"""Turns the interpreter on, counts and times its launches, and checks every access against the tensors' bounds."""

from __future__ import annotations

import functools
import inspect
import math
import os
import sys
import time
from typing import Any

import torch

from rooflens.worker.failures import OutOfBounds, Unchecked, cause_of, printable, user_frames
from rooflens.worker.interpreter import autotuning, gaps
from rooflens.worker.loading import on_host
from rooflens.worker.loading.imports import when_imported
from rooflens.worker.patches import Patches
from rooflens.worker.protocol import Verdict
from rooflens.worker.size_limit import SizeLimit
from rooflens.worker.tensors import live_tensors, walk

LEAST_SAMPLED_SECONDS = 0.4
_ACCESSES = {"masked_load": "reads", "masked_store": "writes", "atomic_rmw": "updates", "atomic_cas": "updates"}


def enable() -> None:
    """Before Triton is imported. A user's own choice stands."""
    os.environ["TRITON_INTERPRET"] = os.environ.get("TRITON_INTERPRET") or "1"


def is_enabled() -> bool:
    """As the Triton that is loaded reads the variable."""
    knobs = sys.modules.get("triton.knobs")
    return bool(knobs.runtime.interpret) if knobs else os.environ.get("TRITON_INTERPRET") == "1"


def verdict_of(error: BaseException, scratch: str, root: str) -> Verdict | None:
    """For an error that is itself an answer: "wrong" for a stray access, "unchecked" for what cannot run here."""
    cause = cause_of(error, OutOfBounds) or cause_of(error, Unchecked)
    message = str(cause) if cause else on_host.missing_feature(error)
    if message is None:
        return None
    frames = user_frames(error, scratch, root)
    correct = False if isinstance(cause, OutOfBounds) else None
    return Verdict(correct, printable(message), location=frames[-1] if frames else None)


class Watch:
    """Create it before the user's code loads."""

    def __init__(self, limit: SizeLimit | None = None) -> None:
        self.launches = 0
        self.notes: list[str] = []
        self.checks_bounds = True
        self.limit = limit or SizeLimit()
        self._extents: set[tuple[int, int]] = set()
        self._launch_started = self._second_program_started = 0.0
        self._programs = 0
        self._patches = Patches()
        self._patches.callback(when_imported("triton.runtime.interpreter", self._hook_interpreter))
        self._patches.callback(when_imported("triton.runtime.autotuner", self._hook_autotuner))

    def close(self) -> None:
        """Takes its hooks out of Triton."""
        self._patches.close()

    def _hook_interpreter(self, module: Any) -> None:
        gaps.close(module, self._patches, self.notes.append)
        self._patches.around(module.GridExecutor, "__call__", self._launch)
        self._patches.before(module.InterpreterBuilder, "set_grid_idx", self._starting_program)
        for method, verb in _ACCESSES.items():
            name = f"create_{method}"
            parameters = list(inspect.signature(getattr(module.InterpreterBuilder, name)).parameters)
            mask = parameters.index("mask") if "mask" in parameters else None
            positions = parameters.index("ptrs" if "ptrs" in parameters else "ptr"), mask
            self._patches.before(module.InterpreterBuilder, name, functools.partial(self._check, verb, *positions))

    def _hook_autotuner(self, module: Any) -> None:
        if is_enabled():
            autotuning.run_untimed(module, self._patches, self.limit.has_time_to_tune)

    def _launch(self, original: Any, executor: Any, /, *args: Any, **kwargs: Any) -> Any:
        self.launches += 1
        reachable = walk({"args": args, "kwargs": kwargs})
        self._extents = {_extent(value) for _, value in reachable if isinstance(value, torch.Tensor)}
        self._launch_started, self._programs = time.perf_counter(), 0
        try:
            return original(executor, *args, **kwargs)
        finally:
            self.limit.add_interpreted(time.perf_counter() - self._launch_started)

    def _starting_program(self, builder: Any, *_position: int) -> None:
        """Projects the launch's time. The first program is left out of the rate, since it imports and parses."""
        now, grid, done = time.perf_counter(), builder.grid_dim, self._programs
        self._programs += 1
        if done == 1:
            self._second_program_started = now
        elif done > 1 and (sampled := now - self._second_program_started) > LEAST_SAMPLED_SECONDS:
            self.limit.check_launch(now - self._launch_started + sampled / (done - 1) * (math.prod(grid) - done))

    def _check(self, verb: str, pointers: int, mask: int | None, *args: Any, **_: Any) -> None:
        if not self.checks_bounds:
            return
        addresses, active = args[pointers].data, True if mask is None else args[mask].data.astype(bool)
        addresses = addresses[sys.modules["numpy"].broadcast_to(active, addresses.shape)]
        if not addresses.size:
            return
        low, high = int(addresses.min()), int(addresses.max())
        if any(start <= low and high < end for start, end in self._extents):
            return
        itemsize = max(1, args[pointers].get_element_ty().primitive_bitwidth // 8)
        outside = f"The Triton kernel {verb} outside its tensors"
        if self._is_inside(low + (itemsize << 32)) and not self._is_inside(low):
            raise OutOfBounds(
                f"{outside}: a 32-bit offset has wrapped. Convert the index with .to(tl.int64) before multiplying."
            )
        # Pointers may also be loaded from a table, and lead to tensors that are no arguments.
        extents = self._extents | set(map(_extent, live_tensors()))
        stray = addresses
        for start, end in extents:
            stray = stray[(stray < start) | (stray >= end)]
        if stray.size:
            is_tail = stray.size < addresses.size and any(int(stray.min()) == end for _, end in self._extents)
            cause = ", which runs past a tensor's end: likely a missing tail mask" if is_tail else ""
            raise OutOfBounds(f"{outside}, at {stray.size:,} of {addresses.size:,} addresses in one block{cause}.")
        self._extents |= {(start, end) for start, end in extents if start <= low < end}

    def _is_inside(self, address: int) -> bool:
        return any(start <= address < end for start, end in self._extents)


def _extent(tensor: torch.Tensor) -> tuple[int, int]:
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes()
