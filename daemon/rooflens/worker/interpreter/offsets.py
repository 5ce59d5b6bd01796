"""Finds 32-bit offsets that grow with a tensor, and so wrap once it is large enough."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from triton.runtime import interpreter

from rooflens.worker.interpreter.accesses import CARD_BYTES, Buffer, Inspector, kernel_frame, stack
from rooflens.worker.patches import Patches
from rooflens.worker.protocol import Hazard, Location
from rooflens.worker.tensors import dtype_name

LEAST_REACH = 0.45  # of a tensor; with two programs, the second starts halfway
_LIMIT = 2**31


@dataclass
class _Site:
    frames: list[Location]
    buffer: Buffer | None  # None for a value that is widened before it meets a pointer
    peaks: set[int] = field(default_factory=set)  # of each time that it ran


class Offsets(Inspector):
    def __init__(self) -> None:
        super().__init__()
        self._sites: dict[tuple[Any, int, int], _Site] = {}

    def install(self, patches: Patches) -> None:
        patches.before(interpreter.InterpreterBuilder, "create_addptr", self._adding)
        patches.before(interpreter.InterpreterBuilder, "cast_impl", self._casting)

    def end_launch(self) -> None:
        sites, self._sites = self._sites.values(), {}
        found = [(max(site.peaks), site, buffer) for site in sites if (buffer := self._grows_with(site))]
        if self.hazards or not found:
            return
        peak, site, buffer = max(found, key=lambda each: each[0])
        if self.launch.nbytes * _LIMIT / peak <= CARD_BYTES:
            size = f"{_LIMIT * buffer.tensor.element_size() / 2**30:g} GiB of {dtype_name(buffer.tensor.dtype)}"
            message = (
                f"In {self.launch.kernel}, the offset into {buffer.name} is computed in 32 bits. It wraps once that "
                f"tensor has more than 2^31 elements ({size}). Convert the index with .to(tl.int64) before multiplying."
            )
            self.hazards.append(Hazard("index_overflow", f"offsets wrap from {size}", message, site.frames))

    def _adding(self, _builder: Any, pointers: Any, offset: Any) -> None:
        if offset.dtype.scalar.name == "int32" and (buffer := self.launch.buffer_at(int(pointers.data.flat[0]))):
            self._record(offset, buffer)

    def _casting(self, _builder: Any, source: Any, dtype: Any, *_: Any) -> None:
        if (source.dtype.scalar.name, dtype.scalar.name) == ("int32", "int64"):
            self._record(source, None)

    def _record(self, value: Any, buffer: Buffer | None) -> None:
        frame = kernel_frame()
        key = frame.f_code, frame.f_lasti, buffer.start if buffer else 0
        if key not in self._sites:
            self._sites[key] = _Site(stack(), buffer)
        self._sites[key].peaks.add(int(value.data.max()))

    def _grows_with(self, site: _Site) -> Buffer | None:
        """The tensor that the offset spans, if it also differs between programs or steps and so is no fixed block."""
        peak = max(site.peaks)
        buffer = site.buffer or max(self.launch.buffers, key=lambda each: each.tensor.numel(), default=None)
        if buffer is None or len(site.peaks) == 1:
            return None
        elements = (buffer.end - buffer.start) // buffer.tensor.element_size()
        return buffer if LEAST_REACH * elements <= peak and (site.buffer or peak <= 2 * elements) else None
