"""Calls a `perf_report` function for one provider, to get that provider's closure."""

from __future__ import annotations

import math
import re
import types
from collections.abc import Callable
from typing import Any

from rooflens.worker.devices import Device
from rooflens.worker.failures import Unchecked
from rooflens.worker.loading.script import settings
from rooflens.worker.loading.script.closures import Closure
from rooflens.worker.loading.script.editing import Edited
from rooflens.worker.loading.script.pausing import Pause
from rooflens.worker.loading.script.points import ReportPoint
from rooflens.worker.loading.script.testing import NOMINAL_MS, seed_script, testing

MOST_TIMERS = 8  # in one call of a report's function
_UNITS = {
    "GB/?s|GBps": ("bytes", 1e9),
    "TB/?s|TBps": ("bytes", 1e12),
    "TFLOP": ("flops", 1e12),
    "GFLOP": ("flops", 1e9),
}


class ProviderRun:
    """One provider at one point."""

    def __init__(self, point: ReportPoint, name: str, value: Any, device: Device, edited: Edited, pause: Pause) -> None:
        self.name = name
        self._configuration = point.configuration
        self._keywords = {**point.keywords, point.configuration.source.line_arg: value}
        self._device = device
        self._edited = edited
        self._pause = pause
        self._position: int | None = None  # of its own do_bench call, among several
        self._timers = 0

    def closure(self, seed: int, stays_set_up: bool = False) -> Closure:
        """With `stays_set_up`, state that the function sets outside the closure is left as it is at the call."""
        must_stop = stays_set_up and bool(self._edited.state_changes)
        if self._position is None or not must_stop:
            closure = self._set_up(seed, None)
        if must_stop:
            closure = self._set_up(seed, self._position)
        closure.reinstate()
        self._device.synchronize()  # the script may change streams
        return closure

    def line_of_own_state(self) -> int | None:
        """Where the function sets state outside its closures that may differ between providers."""
        changes, provider = self._edited.state_changes, self._configuration.source.line_arg
        if changes and self._position is None:
            self._set_up(0, None)
        return next((each.line for each in changes if provider in each.depends_on or self._timers > 1), None)

    def _set_up(self, seed: int, stops_at: int | None) -> Closure:
        seed_script(seed)
        closures, _ = self._invoke(lambda at: self._pause.stop() if at == stops_at else NOMINAL_MS)
        if not closures:
            raise Unchecked(f"For {self.name}, the function returned without calling triton.testing's do_bench.")
        if self._position is None:
            self._timers, self._position = len(closures), self._own_position(len(closures))
        return closures[self._position]

    def own_counts(self) -> dict[str, int]:
        """From the rate that the function returns, if its label has a unit and it falls as the time rises."""
        label = str(self._configuration.source.ylabel)
        units = [unit for pattern, unit in _UNITS.items() if re.search(pattern, label, re.IGNORECASE)]
        if len(units) != 1:
            return {}
        (name, scale), rate, slower_rate = units[0], self._invoke(lambda _: 1.0)[1], self._invoke(lambda _: 2.0)[1]
        return {name: round(rate * scale / 1e3)} if rate > 0 and math.isclose(rate, 2 * slower_rate) else {}

    def _own_position(self, count: int) -> int:
        """A function may time every provider and return one's figure. That call's time alone can make it NaN."""

        def matters(position: int) -> bool:
            return math.isnan(self._invoke(lambda at: math.nan if at == position else at + 1.0)[1])

        positions = [0] if count == 1 else list(filter(matters, range(count if count <= MOST_TIMERS else 0)))
        if len(positions) != 1:
            raise Unchecked(f"For {self.name}, the function calls do_bench {count} times, and no one call is its own.")
        return positions[0]

    def _invoke(self, milliseconds: Callable[[int], float]) -> tuple[list[Closure], float]:
        """Returns the closures, and the figure that the function made of their nominal times."""
        closures: list[Closure] = []
        state, figure = self._configuration.state, None

        def on_closure(function: Callable[[], Any], frame: types.FrameType) -> float | None:
            if self._edited.has_own_timers and frame.f_globals is not state.namespace:  # a library's tuner
                return None
            closures.append(Closure(function, frame))
            return milliseconds(len(closures) - 1)

        state.reinstate()
        try:
            with settings.applied(state.settings), testing().running_script(on_closure), self._pause.until_stopped():
                figure = self._configuration.function(**self._keywords)
            return closures, float(figure[0] if isinstance(figure, (tuple, list)) else figure or 0)
        except (ArithmeticError, TypeError, ValueError):  # its formula may not take nominal times
            if not closures:
                raise
            return closures, math.nan
