"""Collects what the decorator is given while a file loads, and expands it into cases."""

from __future__ import annotations

import collections
import importlib
import inspect
import itertools
import math
import numbers
import sys
import types
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

import rooflens
from rooflens.worker.failures import UsageError, printable
from rooflens.worker.loading.benchmark import Benchmark, require
from rooflens.worker.loading.workspace import Workspace
from rooflens.worker.protocol import BenchJob, Case, Scalar

MAX_SWEEP_POINTS = 1000


@dataclass
class LoadedCase:
    benchmark: Benchmark
    params: dict[str, Any]
    problem: UsageError | None = None

    def describe(self) -> Case:
        params = {key: _plain(value) for key, value in self.params.items()}
        benchmark = self.benchmark
        names = benchmark.display_name, benchmark.qualified_name
        return Case(*names, benchmark.line, params, benchmark.is_one_of_many, benchmark.ref is not None)


def load(request: BenchJob, workspace: Workspace) -> list[LoadedCase]:
    """Import the requested file, and return the points that the request selects."""
    benchmarks: list[Benchmark] = []

    def register(options: dict[str, Any]) -> Callable[[Any], None]:
        line = _calling_line(request.path, workspace)
        return lambda function: benchmarks.append(Benchmark(function, line, **options)) if line else None

    rooflens._register = register
    _stand_in_for_kernelmeter()
    workspace.import_file(request.path)
    rooflens._register = None
    functions = collections.Counter(benchmark.qualified_name for benchmark in benchmarks)
    for benchmark in benchmarks:
        benchmark.is_one_of_many = functions[benchmark.qualified_name] > 1
    selected = [benchmark for benchmark in benchmarks if _selects(request, benchmark)]
    return [point for benchmark in selected for point in _points(benchmark, request.sweep)]


def _calling_line(path: str, workspace: Workspace) -> int | None:
    """The line of `path` that applies the decorator; None when another module's import does."""
    frame: types.FrameType | None = sys._getframe()
    while frame is not None:
        if workspace.mirror.editor_path(frame.f_code.co_filename) == path:
            return frame.f_lineno
        if frame.f_code.co_name == "<module>":
            return None
        frame = frame.f_back
    return None


def _stand_in_for_kernelmeter() -> None:
    for name in ("kernelmeter", "kernelmeter.bench"):
        try:
            module = importlib.import_module(name)
        except ImportError:
            module = sys.modules[name] = types.ModuleType(name)
            module.__path__ = []
        vars(module)["benchmark"] = rooflens.benchmark
    vars(sys.modules["kernelmeter"])["bench"] = sys.modules["kernelmeter.bench"]


def _selects(request: BenchJob, benchmark: Benchmark) -> bool:
    if request.lines and not request.lines[0] <= benchmark.line <= request.lines[1]:
        return False
    if request.name is None:
        return True
    function = benchmark.qualified_name
    # Python stores identifiers in NFKC, so a name typed with a micro sign is kept with a mu.
    identifier = unicodedata.normalize("NFKC", request.name)
    return request.name == benchmark.display_name or identifier in (function, function.rpartition(".")[2])


def _points(benchmark: Benchmark, overrides: dict[str, list[Scalar]]) -> list[LoadedCase]:
    try:
        benchmark.validate()
        axes = _axes(benchmark.sweep)
        for key, values in overrides.items():
            if key in axes or _takes_keyword(benchmark.args, key):
                axes[key] = [_like_declared(value, axes.get(key, [])) for value in values]
        count = math.prod(map(len, axes.values()))
        if count > MAX_SWEEP_POINTS:
            raise UsageError(f"The sweep has more than {MAX_SWEEP_POINTS:,} points. Split it, or use fewer values.")
    except UsageError as problem:
        return [LoadedCase(benchmark, {}, problem)]
    return [LoadedCase(benchmark, dict(zip(axes, values))) for values in itertools.product(*axes.values())]


def _axes(sweep: Any) -> dict[str, list[Any]]:
    if sweep is None:
        return {}
    expected = 'a dict of non-empty lists, such as {"n": [1024, 4096]}'
    require(isinstance(sweep, Mapping), "sweep", expected, sweep)
    axes = {}
    for key, values in sweep.items():
        listed = isinstance(key, str) and isinstance(values, Iterable) and not isinstance(values, str)
        axes[key] = list(itertools.islice(values, MAX_SWEEP_POINTS + 1)) if listed else []
        require(bool(axes[key]), "sweep", expected, sweep)
    return axes


def _takes_keyword(function: Callable[..., Any], keyword: str) -> bool:
    try:
        return keyword in inspect.signature(function).parameters
    except (TypeError, ValueError):
        return False


def _like_declared(value: Scalar, declared: list[Any]) -> Any:
    """A value typed on the command line, as the object that the factory expects."""
    for candidate in declared:
        if _plain(candidate) == value:
            return candidate
    if isinstance(value, str) and not any(isinstance(candidate, str) for candidate in declared):
        dtype = getattr(torch, value.removeprefix("torch."), None)
        if isinstance(dtype, torch.dtype):
            return dtype
    return value


def _plain(value: Any) -> Scalar:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    if isinstance(value, torch.dtype):
        return str(value).removeprefix("torch.")
    return printable(str(getattr(value, "__name__", value)))[:200]
