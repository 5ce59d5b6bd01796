"""Values that Triton leaves undefined: masked lanes with no `other`, and memory that nothing has written."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from triton.runtime import interpreter

from rooflens.worker.inputs import Inputs
from rooflens.worker.interpreter.accesses import Access, Inspector, inspecting, kernel_frame, stack
from rooflens.worker.interpreter.values import make_handle
from rooflens.worker.judge.calls import Judge
from rooflens.worker.patches import Patches
from rooflens.worker.poison import PoisonEmpty
from rooflens.worker.protocol import Location

# Each of a sum, a maximum and a minimum is spoilt by at least one.
_FLOATS = np.array([np.inf, -np.inf, np.nan], np.float32)
_INTEGERS = np.array([101, 1, 113])

Site = tuple[str, int, int]


class MaskedLanes(Inspector):
    """The interpreter gives such lanes zeros. This gives them other values, at the loads that `spoils` picks."""

    def __init__(self, spoils: Callable[[Site], bool]) -> None:
        super().__init__()
        self.loads: dict[Site, list[Location]] = {}  # that had such lanes, each with its stack
        self._spoils = spoils

    def install(self, patches: Patches) -> None:
        patches.around(interpreter.InterpreterBuilder, "create_masked_load", self._load)

    def _load(
        self, original: Callable[..., Any], builder: Any, at: Any, mask: Any, other: Any, /, *rest: Any, **named: Any
    ) -> Any:
        if other is None and not mask.data.all():
            frame, dtype = kernel_frame(), at.get_element_ty()
            site = frame.f_code.co_filename, frame.f_lineno, frame.f_lasti
            if site not in self.loads:
                self.loads[site] = stack()
            if self._spoils(site):
                other = make_handle(np.resize(_FLOATS if dtype.is_floating() else _INTEGERS, at.data.shape), dtype)
        return original(builder, at, mask, other, *rest, **named)


def first_unwritten_read(judge: Judge, inputs: Inputs, fill: Literal["floats", "all"]) -> list[Location]:
    """The stack at the kernel's first read of memory that still holds the poison. Empty if it makes none."""
    poison = PoisonEmpty(fill)
    reads = _UnwrittenReads(poison)
    with inspecting([reads]), contextlib.suppress(Exception):  # a poisoned index may stop the call
        judge.call_kernel(inputs, poison)
    return reads.frames


class _UnwrittenReads(Inspector):
    def __init__(self, poison: PoisonEmpty) -> None:
        super().__init__()
        self.frames: list[Location] = []
        self._poison = poison

    def access(self, access: Access) -> None:
        if self.frames or access.verb == "store":
            return
        address = int(access.addresses[0])
        byte = next((byte for start, end, byte in reversed(self._poison.filled) if start <= address < end), None)
        buffer = self.launch.buffer_at(address)
        is_inside = buffer and buffer.start <= access.addresses.min() and access.addresses.max() < buffer.end
        if byte and is_inside and (access.contents() == int.from_bytes(bytes([byte] * access.itemsize), "big")).any():
            self.frames = stack()
