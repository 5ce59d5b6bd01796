"""Takes over `triton.testing`, so that a script hands over its closures, and neither times nor reports them."""

from __future__ import annotations

import builtins
import contextlib
import importlib
import io
import os
import sys
import time
import traceback
import types
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, Optional

from rooflens.worker.common.script_sites import TIMERS
from rooflens.worker.inputs import seed_everything
from rooflens.worker.loading import on_host
from rooflens.worker.loading.imports import when_imported
from rooflens.worker.patches import Patches

NOMINAL_MS = 1.0
_RESULT_SUFFIXES = (
    *(".csv", ".tsv", ".json", ".jsonl", ".txt", ".log", ".out", ".dat", ".md", ".html", ".xlsx", ".pkl", ".npy"),
    *(".png", ".jpg", ".svg", ".pdf"),
)

# Takes a closure and the frame that passed it, and returns the milliseconds to answer with, or None for a real time.
OnClosure = Callable[[Callable[[], Any], types.FrameType], Optional[float]]


class Testing:
    def __init__(self) -> None:
        self.on_run: Callable[[Any, dict[str, Any]], None] = lambda *_: None
        self._on_closure: OnClosure | None = None
        self._patches: Patches | None = None
        when_imported("triton.testing", self._take_over)

    @contextlib.contextmanager
    def running_script(self, on_closure: OnClosure) -> Iterator[None]:
        """Inside, result files are not written, and nothing is printed once a nominal time has been given out."""
        with Patches() as patches:
            for owner in (builtins, io):
                patches.around(owner, "open", _open)
            self._on_closure, self._patches = on_closure, patches
            try:
                yield
            finally:
                self._on_closure = self._patches = None

    def answer(self, on_closure: OnClosure, frame: types.FrameType, name: str, *args: Any, **kwargs: Any) -> Any:
        """What the timer called `name` would return. None where `on_closure` declines the call."""
        positions = ["fn", *(["rep"] if "cudagraph" in name else ["warmup", "rep"]), "grad_to_none", "quantiles"]
        given = {**dict(zip(positions, args)), **kwargs}
        ms = on_closure(given["fn"], frame)
        if ms is None:
            return None
        if self._patches:
            self._patches.enter_context(contextlib.redirect_stdout(io.StringIO()))
        quantiles = given.get("quantiles") or given.get("percentiles")
        if quantiles and len(quantiles) > 1:
            return [ms] * len(quantiles)
        return [ms] if given.get("return_mode") == "all" and not quantiles else ms

    def _take_over(self, module: Any) -> None:
        def run(mark: Any, *_: Any, **keywords: Any) -> None:
            self.on_run(mark, keywords)

        module.Mark.run = run
        for name in (name for name in TIMERS if hasattr(module, name)):
            setattr(module, name, partial(self._time, name, getattr(module, name)))

    def _time(self, name: str, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(1)
        if self._on_closure and not _is_tuning(caller):
            answer = self.answer(self._on_closure, caller, name, *args, **kwargs)
            if answer is not None:
                return answer
        if on_host.is_active():  # a launcher that tunes itself
            return self.answer(_time_once, caller, name, *args, **kwargs)
        return original(*args, **kwargs)


@cache
def testing() -> Testing:
    return Testing()


def seed_script(seed: int) -> None:
    if "numpy" in sys.modules:
        importlib.import_module("numpy.random")  # NumPy loads it on first use, which would be after the seed
    seed_everything(seed)


def _time_once(closure: Callable[[], Any], _: types.FrameType) -> float:
    started = time.perf_counter()
    closure()
    return (time.perf_counter() - started) * 1e3


def _is_tuning(caller: types.FrameType) -> bool:
    """Triton's autotuner may have been given a `do_bench` that the script wrote."""
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(caller))
    return _is_library(caller) or "triton.runtime.autotuner" in modules


def _is_library(frame: types.FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(("triton.", "torch."))


def _open(original: Callable[..., Any], file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    name = os.fsdecode(file) if isinstance(file, (str, bytes, os.PathLike)) else ""
    is_result = name.lower().endswith(_RESULT_SUFFIXES) and "/.cache/" not in name
    if is_result and set(mode) & set("wax+") and not _is_library(sys._getframe(2)):
        file, mode = os.devnull, mode.replace("x", "w")
    return original(file, mode, *args, **kwargs)
