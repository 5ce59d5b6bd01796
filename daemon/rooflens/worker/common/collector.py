"""Pauses Python's garbage collector, and keeps it away from large modules."""

from __future__ import annotations

import contextlib
import gc
import importlib
from collections.abc import Iterator
from types import ModuleType


@contextlib.contextmanager
def paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def import_frozen(name: str) -> ModuleType:
    """Imports a large module, and exempts all that exists by then from later collections.

    Collecting during the import takes a sixth of its time and frees almost nothing. A collection in a fork would copy
    every page of torch's objects.
    """
    with paused():
        module = importlib.import_module(name)
        gc.freeze()
    return module
