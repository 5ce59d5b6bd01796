"""The cases of a `perf_report` function. Calling it for one provider gives that provider's closure."""

from __future__ import annotations

import contextlib
import inspect
import math
import os
import re
import types
from collections.abc import Callable, Collection
from functools import cache, partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from rooflens.worker.counting.work import try_count
from rooflens.worker.devices import Device
from rooflens.worker.failures import Unchecked, UsageError
from rooflens.worker.inputs import Inputs, Keywords, seed_everything
from rooflens.worker.judge.diagnosis import TF32_SIZED
from rooflens.worker.judge.trials import differs_in_form
from rooflens.worker.loading import sweeps
from rooflens.worker.loading.benchmark import Benchmark, LoadedCase
from rooflens.worker.loading.script import providers, settings
from rooflens.worker.loading.script.closures import Closure
from rooflens.worker.loading.script.comparison import ClosurePair, benchmark_of, is_float8
from rooflens.worker.loading.script.points import ReportConfig, ReportPoint, points_of
from rooflens.worker.loading.script.replay import Tape
from rooflens.worker.loading.script.testing import NOMINAL_MS, testing
from rooflens.worker.protocol import LAST_POINT, Case, CaseSelector, Verdict

MOST_TIMERS = 8  # in one call of a report's function
_UNITS = {
    "GB/?s|GBps": ("bytes", 1e9),
    "TB/?s|TBps": ("bytes", 1e12),
    "TFLOP": ("flops", 1e12),
    "GFLOP": ("flops", 1e9),
}
_HOW_TO_COUNT = "Counts come from a plain torch provider, or from the script's own GB/s or TFLOPS."
_IS_REFERENCE = "This is the reference that the other providers are checked against."
_NO_REFERENCE = "No provider here is plain torch, so there is nothing to check against. Name one with --ref."
_INSIST = "If it should give the same result, name it with --ref"


class ScriptState:
    """A report's variables and torch's settings at one moment. A loop may run the report again with others."""

    def __init__(self, function: Any) -> None:
        self.settings = settings.current()
        self._namespace = getattr(function, "__globals__", {})
        self._globals = dict(self._namespace)
        self._cells = []
        for cell in getattr(function, "__closure__", None) or ():
            with contextlib.suppress(ValueError):  # it has no value yet
                self._cells.append((cell, cell.cell_contents))

    def reinstate(self) -> None:
        self._namespace.update(self._globals)
        for cell, value in self._cells:
            cell.cell_contents = value


class Reports:
    """Collects what one site's `perf_report` makes while the script loads."""

    def __init__(self) -> None:
        self._marks: list[Any] = []
        self._runs: list[tuple[Any, dict[str, Any], ScriptState]] = []
        testing().on_run = self._on_run

    def hook(self, perf_report: Callable[..., Any]) -> Callable[..., Any]:
        def decorate(decorator: Callable[[Any], Any], function: Any) -> Any:
            mark = decorator(function)
            self._marks += [mark] if hasattr(mark, "benchmarks") else []
            return mark

        return lambda *args, **kwargs: partial(decorate, perf_report(*args, **kwargs))

    def cases(self, case: Case, selector: CaseSelector) -> list[LoadedCase]:
        never_run = [mark for mark in self._marks if not any(mark is run[0] for run in self._runs)]
        configurations = [
            ReportConfig(source, mark.fn, {**source.args, **keywords}, state)
            for mark, keywords, state in (*self._runs, *((mark, {}, ScriptState(mark.fn)) for mark in never_run))
            for source in ([mark.benchmarks] if hasattr(mark.benchmarks, "x_vals") else mark.benchmarks)
        ]
        if not configurations:
            return []
        names = dict.fromkeys(name for each in configurations for name in each.providers)
        if selector.ref is not None and selector.ref not in names:
            raise UsageError(f"--ref {selector.ref} is no provider of {case.name}. It has: {', '.join(names)}.")
        return [
            LoadedCase(_case(case, point), partial(_build, point, configurations, selector))
            for point in points_of(configurations, selector.sweep, only_last=selector.index == LAST_POINT)
        ]

    def _on_run(self, mark: Any, keywords: dict[str, Any]) -> None:
        if any(mark is each for each in self._marks):
            self._runs.append((mark, keywords, ScriptState(mark.fn)))


def _case(site: Case, point: ReportPoint) -> Case:
    case = Case(site.name, site.function, site.line, point.params, how_to_count=_HOW_TO_COUNT)
    reference = providers.reference_for(point.provider, list(point.configuration.providers))
    case.has_reference = reference not in (None, point.provider)
    shared = {key: value for key, value in point.params.items() if key != point.configuration.source.line_arg}
    defaults = {name: each.default for name, each in inspect.signature(point.configuration.function).parameters.items()}
    case.sizes, case.series = sweeps.sizes_of({**defaults, **point.keywords}), sweeps.series_of(shared)
    case.provider = None if reference == point.provider else point.provider
    return case


class _Provider:
    """One provider at one point."""

    def __init__(self, point: ReportPoint, name: str, value: Any, device: Device) -> None:
        self.name = name
        self._configuration = point.configuration
        self._keywords = {**point.keywords, point.configuration.source.line_arg: value}
        self._device = device
        self._position: int | None = None  # of its own do_bench call, among several

    def closure(self, seed: int) -> Closure:
        seed_everything(seed)
        closures, _ = self._invoke(lambda _: NOMINAL_MS)
        if not closures:
            raise Unchecked(f"For {self.name}, the function returned without calling triton.testing's do_bench.")
        if self._position is None:
            self._position = self._own_position(len(closures))
        closures[self._position].reinstate()
        self._device.synchronize()  # the script may change streams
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

        def on_closure(function: Callable[[], Any], frame: types.FrameType) -> float:
            closures.append(Closure(function, frame))
            return milliseconds(len(closures) - 1)

        state = self._configuration.state
        state.reinstate()
        try:
            with settings.applied(state.settings), testing().running_script(on_closure):
                figure = self._configuration.function(**self._keywords)
            return closures, float(figure[0] if isinstance(figure, (tuple, list)) else figure or 0)
        except (ArithmeticError, TypeError, ValueError):  # its formula may not take nominal times
            if not closures:
                raise
            return closures, math.nan


def _build(point: ReportPoint, configurations: list[ReportConfig], selector: CaseSelector, device: Device) -> Benchmark:
    own = point.configuration.providers
    every = {name: value for each in configurations for name, value in each.providers.items()} | own

    @cache
    def provider(name: str) -> _Provider:
        return _Provider(point, name, every[name], device)

    named = selector.ref or providers.reference_for(point.provider, list(own))
    # A configuration may leave torch out only because its dtype has no torch op to time.
    name = named or providers.reference_for(point.provider, list(every))
    if name is None and len(own) > 1:
        name = next((each for each in own if _is_plain_torch(provider(each), device)), None)
    kernel, reference = (
        provider(point.provider),
        provider(name) if name not in (None, point.provider) and name else None,
    )
    pairs = _Pairs(kernel, reference, is_listed=name in own)
    benchmark = pairs.benchmark
    benchmark.is_reference, benchmark.own_counts = name == point.provider, kernel.own_counts
    benchmark.no_reference = _IS_REFERENCE if benchmark.is_reference else _NO_REFERENCE
    if reference:
        benchmark.ref_name, benchmark.times_ref = reference.name, reference.name in own
        context = [point.configuration.source.plot_name or "", selector.name or "", os.path.basename(selector.path)]
        certainty = "asked" if selector.ref else "named" if named else "guessed"
        benchmark.doubt = partial(pairs.doubt, certainty, context, device)
    return benchmark


class _Pairs:
    """Sets up both providers under each seed that the judge asks for."""

    def __init__(self, kernel: _Provider, reference: _Provider | None, is_listed: bool) -> None:
        self.benchmark = benchmark_of(self._make, has_reference=reference is not None)
        self._kernel = kernel
        self._reference = reference
        self._is_listed = is_listed

    def doubt(
        self, certainty: str, context: list[str], device: Device, verdict: Verdict, written: Collection[str]
    ) -> str | None:
        assert self._reference
        ours, theirs, found = self._kernel.name, self._reference.name, f"{verdict.message}"
        if label := self._latest.difference(written):
            return f"{ours} and {theirs} have different inputs: only one has these values of {label}."
        if certainty == "asked":
            return None
        if certainty == "guessed":
            return f"{theirs} is only a guess at the reference. {_INSIST} {theirs}. {found}"
        is_tf32 = device.asynchronous and TF32_SIZED in found  # tl.dot's default, and a script has no rtol to set
        # The ops in the reference's code say what it computes, unless that code is every provider's.
        words = self._reference_words if self._has_own_code else ()
        if differs_in_form(verdict) or is_tf32 or providers.may_differ(ours, theirs, [*context, *words]):
            return f"{theirs} may compute something else than {ours}. {_INSIST} {theirs}. {found}"
        return None

    def _make(self) -> ClosurePair:
        seed, tape, theirs = torch.initial_seed(), Tape(), None
        ours = self._kernel.closure(seed)
        if self._reference and self.benchmark.ref:
            try:
                with tape:
                    theirs = self._reference.closure(seed)
                self._reference_words, self._has_own_code = theirs.words, theirs.words != ours.words
            except Exception as error:
                self.benchmark.drop_reference(error)
        self._latest = ClosurePair(ours, theirs, tape)
        self._latest.widens_inputs = not self._is_listed and any(map(is_float8, ours.inputs.values()))
        return self._latest


def _is_plain_torch(provider: _Provider, device: Device) -> bool:
    try:
        closure = provider.closure(0)
    except Exception:  # its own point reports this
        return False
    call = settings.under(closure.settings, closure.function)
    return try_count(lambda **_: _NoLaunches().run(call), Inputs(Keywords(closure.tensors)), device).bytes is not None


class _NoLaunches(TorchFunctionMode):
    """Stops a call as it hands a tensor's memory to code outside torch."""

    def run(self, call: Callable[[], Any]) -> Any:
        with self:
            return call()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", None) in ("data_ptr", "untyped_storage"):
            raise RuntimeError("It is not plain torch.")
        return func(*args, **(kwargs or {}))
