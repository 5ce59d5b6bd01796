"""The cases of a bare `do_bench` call: one for each time that the script makes it."""

from __future__ import annotations

import collections
import dataclasses
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from rooflens.worker.devices import Device
from rooflens.worker.failures import UsageError
from rooflens.worker.loading import sweeps
from rooflens.worker.loading.benchmark import Benchmark, LoadedCase
from rooflens.worker.loading.script.closures import Closure
from rooflens.worker.loading.script.comparison import ClosurePair, benchmark_of
from rooflens.worker.loading.script.editing import Edited
from rooflens.worker.loading.script.pausing import Pause
from rooflens.worker.loading.script.testing import NOMINAL_MS, testing
from rooflens.worker.protocol import LAST_POINT, Case, CaseSelector, Scalar

CALL, CLOSURE = "call", "closure"  # the parameters that tell calls apart where no variable does
_NO_REFERENCE = "A bare do_bench call has no reference. For a verdict, use perf_report or @rooflens.benchmark."
_HOW_TO_COUNT = "To declare them, use @rooflens.benchmark."


class TimerCalls:
    """Collects the calls of one site while the script loads. It loads anew for each point of a sweep."""

    def __init__(self, selector: CaseSelector, import_again: Callable[[], None], pause: Pause) -> None:
        self.edited = Edited()
        self._import_again = import_again
        self._pause = pause
        self._stops_at: int | None = None
        self._sweep = selector.sweep
        points = sweeps.points_of(selector.sweep)
        self._position, at = divmod(selector.index, len(points))
        self.point = points[at]
        self._calls: list[dict[str, Scalar]] = []  # the variables that may tell each from the others
        self._sizes: list[dict[str, int]] = []
        self._matches = 0
        self._closure: Closure | None = None

    def hook(self, timer: Any) -> Callable[..., Any]:
        return partial(testing().answer, self._on_closure, sys._getframe(1), timer.args[0])

    def sizes_in(self, frames: list[types.FrameType]) -> dict[str, int]:
        """`frames` are the script's own, outermost first."""
        variables = {name: value for frame in frames for name, value in frame.f_locals.items()}
        return sweeps.sizes_of({name: value for name, value in variables.items() if name in self.edited.constants})

    def cases(self, case: Case) -> list[LoadedCase]:
        calls = self._calls
        varying = [
            key
            for key in dict.fromkeys(k for each in calls for k in each)
            if len({each.get(key) for each in calls}) > 1
        ]
        if len({tuple(each.get(key) for key in varying if key != CLOSURE) for each in calls}) == len(calls):
            varying = [key for key in varying if key != CLOSURE]
        taken = {
            k: v
            for k, v in self._sweep.items()
            if k in (*self.edited.variables, CALL) or any(k in each for each in calls)
        }
        shown = [{key: each[key] for key in varying if key in each} for each in calls]
        totals, seen = collections.Counter(map(ascii, shown)), collections.Counter[str]()
        found = []
        for position, (own, sizes) in enumerate(zip(shown, self._sizes)):
            seen[ascii(own)] += 1
            numbered = {**own, CALL: seen[ascii(own)]} if totals[ascii(own)] > 1 else own
            for point in sweeps.points_of(taken):
                params = {**numbered, **point}
                is_loaded = self._position in (position, position - len(calls)) and point.items() <= self.point.items()
                each = replace(case, params=params, how_to_count=_HOW_TO_COUNT, series=sweeps.series_of(params))
                each.sizes = {**sizes, **sweeps.sizes_of(point)}
                found.append(LoadedCase(each, self._build if is_loaded else None))
        return found

    def _on_closure(self, function: Callable[[], Any], frame: types.FrameType) -> float:
        frames = list(_script_frames(frame))[::-1]
        variables = {name: value for each in frames for name, value in self._variables(each)}
        variables[CLOSURE] = _name_of(function)
        if any(variables.get(key, value) != value for key, value in self.point.items()):
            return NOMINAL_MS
        self._matches += 1
        if self.point.get(CALL, self._matches) != self._matches:
            return NOMINAL_MS
        if len(self._calls) >= sweeps.MAX_SWEEP_POINTS:
            raise UsageError(
                f"This do_bench is called more than {sweeps.MAX_SWEEP_POINTS:,} times. Choose some with --sweep."
            )
        if self._position in (len(self._calls), LAST_POINT):
            self._closure = Closure(function, frame)
        if self._stops_at == len(self._calls):
            self._pause.stop()
        self._calls.append(variables)
        self._sizes.append(self.sizes_in(frames))
        return NOMINAL_MS

    def _variables(self, frame: types.FrameType) -> Iterator[tuple[str, Scalar]]:
        code, values = frame.f_code, frame.f_locals
        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        records = [values[name] for name in parameters if dataclasses.is_dataclass(values.get(name))]
        fields = ((key, value) for record in records for key, value in getattr(record, "__dict__", {}).items())
        yield from ((key, sweeps.to_scalar(value)) for key, value in fields if _is_plain(value))
        for name, value in list(values.items()):
            if (
                (name in parameters or name in self.edited.loop_variables)
                and not name.startswith("_")
                and _is_plain(value)
            ):
                yield name, sweeps.to_scalar(value)

    def _build(self, device: Device) -> Benchmark:
        if self.edited.must_stop:
            self._stops_at = self._position % len(self._calls)
            self._calls, self._matches, self._closure = [], 0, None
            self._import_again()
        closure = self._closure
        assert closure
        closure.reinstate()
        device.synchronize()
        benchmark = benchmark_of(lambda: ClosurePair(closure), has_reference=False)
        benchmark.no_reference = _NO_REFERENCE
        return benchmark


def _script_frames(innermost: types.FrameType) -> Iterator[types.FrameType]:
    frame: types.FrameType | None = innermost
    while frame:
        if frame.f_globals is innermost.f_globals:
            yield frame
        frame = frame.f_back


def _is_plain(value: Any) -> bool:
    parts = value if isinstance(value, tuple) else [value]
    return all(isinstance(part, (int, float, str, torch.dtype, type(None))) for part in parts)


def _name_of(function: Any) -> Scalar:
    """For a lambda, the functions that it calls."""
    function = getattr(function, "func", function)
    if getattr(function, "__name__", None) != "<lambda>":
        return sweeps.to_scalar(getattr(function, "__name__", type(function).__name__))
    values: Mapping[str, Any] = function.__globals__
    return ".".join(name for name in function.__code__.co_names if not torch.is_tensor(values.get(name)))[:200]
