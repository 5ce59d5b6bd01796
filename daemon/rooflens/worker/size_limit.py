"""With no GPU, gives up early on a case that is too large to wait for."""

from __future__ import annotations

import contextlib
import math
import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager

from rooflens.worker.devices import Device
from rooflens.worker.loading.memory import Allocations
from rooflens.worker.protocol import BenchJob, Case, Emit, Skipped

# For one call. A script's own sizes are meant for a GPU, and it has many of them.
OWN_SIZES_SECONDS, ASKED_SIZES_SECONDS = 5.0, 30.0
USUAL_TIMEOUT_SECONDS = 300.0
OWN_SIZES_BYTES = 256 << 20
SUGGESTED_BYTES = 1 << 20  # about a second under the interpreter
COPIES_WHILE_CHECKING = 16
TIMED_CALLS = 5  # the fewest that timing takes
DEADLINE_FACTOR = 6
UNKNOWN_EXCESS = 64.0


class TooSlow(BaseException):
    """No Exception, so that neither Triton nor the user's code catches it."""

    def __init__(self, reason: str, excess: float) -> None:
        super().__init__(reason)
        self.excess = excess
        self.sizes: dict[str, int] | None = None  # where they are known before a case is


class SizeLimit:
    """It applies from loading until the first calls have ended. With no job there is no limit."""

    def __init__(self, job: BenchJob | None = None, emit: Emit = lambda _: None) -> None:
        self.sizes: dict[str, int] = {}
        self._emit = emit
        self._timeout = job.timeout if job and job.timeout else math.inf
        self._kind = job.selector.kind if job and job.timeout else "decorator"
        self._is_asked = job is not None and job.selector.asks_for_sizes
        self._interpreted_seconds = 0.0

    @property
    def seconds(self) -> float:
        most = self._timeout / 2  # a verdict takes two calls
        if self._kind == "decorator":
            return most
        usual = OWN_SIZES_SECONDS if self._has_own_sizes else ASKED_SIZES_SECONDS
        return min(usual * max(self._timeout / USUAL_TIMEOUT_SECONDS, 1), most)

    @property
    def _is_written_for_gpu(self) -> bool:
        return self._kind in ("script", "gpumode") and self._timeout < math.inf

    @property
    def _has_own_sizes(self) -> bool:
        return self._is_written_for_gpu and not self._is_asked

    def choose(self, case: Case) -> None:
        self.sizes = case.sizes
        self._is_asked |= case.is_test

    def end(self) -> None:
        self._timeout = math.inf

    def has_time_to_tune(self) -> bool:
        return self._interpreted_seconds < self.seconds / 4

    def add_interpreted(self, seconds: float) -> None:
        self._interpreted_seconds += seconds

    def check_launch(self, projected_seconds: float) -> None:
        total = self._interpreted_seconds + projected_seconds
        if total > self.seconds:
            raise TooSlow(f"Triton's interpreter would take over {self.seconds:g} s for one call", self._excess(total))

    def is_slow_to_time(self, call_seconds: float) -> bool:
        return self._has_own_sizes and call_seconds > self.seconds / TIMED_CALLS

    def check_call(self, seconds: float) -> None:
        if self.is_slow_to_time(seconds):
            raise TooSlow(f"One call takes {seconds:.1f} s on the CPU", self._excess(seconds * TIMED_CALLS))

    def allocations(self, device: Device, in_all: bool = True) -> AbstractContextManager[object]:
        """Limits the tensors that are created inside: together, or each by itself."""
        if not self._is_written_for_gpu:
            return contextlib.nullcontext()
        most = device.free_bytes() // COPIES_WHILE_CHECKING
        most = min(most, OWN_SIZES_BYTES) if self._has_own_sizes else most

        def refuse(total: int) -> BaseException:
            return TooSlow(f"Its tensors take over {most / 1e6:,.0f} MB", total / SUGGESTED_BYTES)

        return Allocations(most, refuse, in_all)

    @contextlib.contextmanager
    def deadline(self) -> Iterator[None]:
        """Ends the job if the time runs out inside one of torch's ops, which nothing can interrupt."""
        if not self._is_written_for_gpu:
            yield
            return
        seconds = min(DEADLINE_FACTOR * self.seconds, self._timeout / 2)

        def give_up() -> None:
            self._emit(
                Skipped(f"Its first calls had not ended after {seconds:g} s on the CPU", self.sizes, UNKNOWN_EXCESS)
            )
            os._exit(0)

        timer = threading.Timer(seconds, give_up)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()

    def _excess(self, seconds: float) -> float:
        """Against a size that takes a second or two: launches that have not begun are not counted."""
        return max(seconds / min(self.seconds / 4, 1.0), 2.0)
