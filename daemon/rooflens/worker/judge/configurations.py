"""Runs an autotuned kernel with each of its configurations, since another size or card picks another winner."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from rooflens.worker.failures import OutOfBounds, cause_of
from rooflens.worker.patches import Patches

# Errors for which Triton's tuner leaves a configuration out.
_CANNOT_RUN = ("OutOfResources", "CompileTimeAssertionFailure", "PTXASError", "StaticAssertionError")


@dataclass
class TunerConfig:
    tuner: Any
    config: Any

    def __str__(self) -> str:
        function = self.tuner.fn
        while not hasattr(function, "__code__"):
            function = function.fn
        settings = {**self.config.kwargs, "num_warps": self.config.num_warps, "num_stages": self.config.num_stages}
        return f"{function.__name__}({', '.join(f'{name}={value}' for name, value in settings.items())})"


class Configurations:
    def __init__(self) -> None:
        self.chosen: list[TunerConfig] = []  # by the latest call
        self._allowed: list[TunerConfig] = []
        self._forced: TunerConfig | None = None

    def others(self, is_interpreted: bool) -> list[TunerConfig]:
        """Those that the latest call could have run, and did not."""

        def effect(each: TunerConfig) -> tuple[int, str]:  # the interpreter has no warps or stages
            config = each.config
            return id(each.tuner), ascii([config.kwargs, id(config.pre_hook)]) if is_interpreted else str(config)

        ran = set(map(effect, self.chosen))
        return [each for key, each in {effect(each): each for each in self._allowed}.items() if key not in ran]

    @contextlib.contextmanager
    def watching(self, forced: TunerConfig | None = None) -> Iterator[None]:
        """Around one call of the kernel."""
        self.chosen, self._allowed, self._forced = [], [], forced
        with Patches() as patches:
            if autotuner := sys.modules.get("triton.runtime.autotuner"):
                patches.around(autotuner.Autotuner, "run", self._run)
            yield

    def _run(self, original: Callable[..., Any], tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        if len(tuner.configs) < 2:
            return original(tuner, *args, **kwargs)
        tuner.nargs = dict(zip(tuner.arg_names, args))
        allowed = [TunerConfig(tuner, config) for config in tuner.prune_configs(kwargs)]
        self._allowed += allowed
        with Patches() as patches:
            if self._forced and self._forced.tuner is tuner and str(self._forced) in map(str, allowed):
                patches.replace(tuner, "configs", [self._forced.config])
            result = original(tuner, *args, **kwargs)
        self.chosen.append(TunerConfig(tuner, tuner.best_config))
        return result


def cannot_run(error: BaseException | None) -> bool:
    return error is not None and (type(error).__name__ in _CANNOT_RUN or cannot_run(error.__cause__))


def name_in_error(error: BaseException, configuration: TunerConfig) -> None:
    """A stray access is a verdict, so it says which configuration made it."""
    if stray := cause_of(error, OutOfBounds):
        stray.args = (f"The configuration {configuration} is wrong. {stray}",)
