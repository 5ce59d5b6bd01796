"""Errors that an interpreted kernel can raise."""

from __future__ import annotations

from rooflens.worker.failures import NeedsGpu


class StaticAssertionError(AssertionError):
    """A `tl.static_assert` failed, so the kernel would not compile."""


class BlockConditionError(TypeError):
    """A kernel branched on a block of several values."""


def cannot_interpret(feature: str) -> NeedsGpu:
    return NeedsGpu(f"This code uses {feature}, which Triton's interpreter cannot run. Check it on a GPU.")
