"""Makes Triton's interpreter do what a GPU does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rooflens.worker.patches import Patches


def close(interpreter: Any, patches: Patches, note: Callable[[str], None]) -> None:
    """`interpreter` is the module triton.runtime.interpreter. `note` adds a remark to the result."""
