"""Autotuning with no GPU to time on. Each configuration still runs, as it would there, and the first wins."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

from rooflens.worker.failures import cause_of
from rooflens.worker.interpreter.errors import StaticAssertionError
from rooflens.worker.judge.configurations import TunerConfig, name_in_error
from rooflens.worker.patches import Patches

# Triton asks for three quantiles of the time, and takes the first configuration with the lowest.
_RAN = [1.0] * 3
_LEFT_OUT = [math.inf] * 3


def run_untimed(autotuner: Any, patches: Patches, has_time: Callable[[], bool]) -> None:
    """`autotuner` is the module triton.runtime.autotuner. Once `has_time` is false, the rest are left out."""
    tuner_class = autotuner.Autotuner
    # A tuner makes a new `nargs` for each launch, so this tells whether the current one has a winner yet.
    decided_launch = None

    def try_candidate(original: Callable[..., Any], tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        nonlocal decided_launch
        if decided_launch is tuner.nargs and not has_time():
            return _LEFT_OUT
        try:
            timing = original(tuner, *args, **kwargs)
        except Exception as error:
            name_in_error(error, TunerConfig(tuner, kwargs["config"]))
            raise
        if timing == _RAN:
            decided_launch = tuner.nargs
        return timing

    def run(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        nonlocal decided_launch
        try:
            return original(*args, **kwargs)
        finally:
            decided_launch = None  # it holds the launch's tensors

    if "do_bench" in vars(autotuner):  # Triton 3.0 and 3.1
        patches.replace(autotuner, "do_bench", _run_once)
        patches.replace(tuner_class, "use_cuda_graph", _fixed(False))
    elif "do_bench" not in vars(tuner_class):  # Triton 3.2 and 3.3
        patches.around(tuner_class, "__init__", _construct_without_driver)
    patches.replace(tuner_class, "do_bench", _fixed(_run_once))
    patches.replace(tuner_class, "check_disk_cache", lambda _self, _key, _configs, tune: tune())
    patches.around(tuner_class, "_bench", try_candidate)
    patches.around(tuner_class, "run", run)


def _fixed(value: Any) -> property:
    """An attribute that reads as `value`, whatever an instance assigns to it."""
    return property(lambda _: value, lambda *_: None)


def _construct_without_driver(original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    """With no `do_bench`, the constructor would ask the GPU's driver for one."""
    bound = inspect.signature(original).bind(*args, **kwargs)
    bound.arguments["do_bench"] = _run_once
    original(*bound.args, **bound.kwargs)


def _run_once(call: Callable[[], Any], *_: Any, **__: Any) -> list[float]:
    try:
        call()
    except Exception as error:
        if cause_of(error, StaticAssertionError) is None:
            raise
        return _LEFT_OUT
    return _RAN
