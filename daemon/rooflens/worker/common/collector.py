"""Keeps Python's garbage collector away from torch's own objects."""

from __future__ import annotations

import gc
import importlib
from types import ModuleType


def import_frozen(name: str) -> ModuleType:
    """Imports a large module, and exempts all that exists by then from later collections.

    Collecting during the import takes a sixth of its time and frees almost nothing. A collection in a fork would copy
    every page of torch's objects.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        module = importlib.import_module(name)
        gc.freeze()
        return module
    finally:
        if was_enabled:
            gc.enable()
