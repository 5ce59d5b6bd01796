"""What the user's code has done to its whole process, and so would do to another version beside it."""

from __future__ import annotations

import gc
import hashlib
import os
import sys
import threading
from collections.abc import Callable

import torch

from rooflens.worker.devices import backend_settings
from rooflens.worker.loading.workspace import Workspace

_SETTINGS: list[Callable[[], object]] = [
    torch.get_num_threads,
    torch.get_num_interop_threads,
    torch.get_default_dtype,
    torch.is_grad_enabled,
    torch.is_inference_mode_enabled,
    torch.is_anomaly_enabled,
    torch.are_deterministic_algorithms_enabled,
    torch._C._is_any_autocast_enabled,
    lambda: sys.float_info.min / 2 == 0,  # torch.set_flush_denormal has no getter
    lambda: sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None,
    gc.isenabled,
    backend_settings,
]
_PATCHABLE = (torch, torch.nn.functional, torch.Tensor, torch.nn.Module)


class Effects:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._settings = _settings()
        self._variables = dict(os.environ)
        self._attributes = [dict(vars(owner)) for owner in _PATCHABLE]
        self._threads = threading.active_count()
        self._ops = _registered_ops()

    def describe(self) -> str | None:
        """None where the code has done something that two versions cannot both do in one process."""
        if (
            _registered_ops() != self._ops
            or self._workspace.reads.loaded_native_code()
            or "torch._dynamo" in sys.modules  # its guards and caches know modules by name
            or threading.active_count() > self._threads
            or torch._C._len_torch_function_stack()
            or torch._C._len_torch_dispatch_stack()
            or self._patched_torch()
        ):
            return None
        settings = [now if now != before else None for now, before in zip(_settings(), self._settings)]
        variables = sorted(os.environ.items() ^ self._variables.items())
        return hashlib.sha256(ascii([settings, variables]).encode()).hexdigest()[:16]

    def _patched_torch(self) -> bool:
        for owner, before in zip(_PATCHABLE, self._attributes):
            now = vars(owner)
            if any(callable(value) and now.get(name) is not value for name, value in before.items()):
                return True
        layers = [layer for layer in vars(torch.nn).values() if isinstance(layer, type)]
        forwards = [getattr(vars(layer).get("forward"), "__code__", None) for layer in layers]
        return any(code and self._workspace.mirror.owns(code.co_filename) for code in forwards)


def _settings() -> list[object]:
    return [read() for read in _SETTINGS]


def _registered_ops() -> int:
    """A custom op has one name in a process, and defining it again replaces the first in silence."""
    return len(torch.library._defs) + len(torch.library._impls)
