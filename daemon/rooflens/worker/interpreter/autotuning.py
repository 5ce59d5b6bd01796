"""Autotuning with no GPU to time on. Each configuration still runs, as it would there, and the first wins."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rooflens.worker.patches import Patches


def run_untimed(autotuner: Any, patches: Patches, has_time: Callable[[], bool]) -> None:
    """`autotuner` is the module triton.runtime.autotuner. Once `has_time` is false, the rest are left out."""
    patches.replace(autotuner.Autotuner, "do_bench", property(lambda _: _run_once, lambda *_: None))
    patches.replace(autotuner.Autotuner, "check_disk_cache", lambda _self, _key, _configs, tune: tune())


def _run_once(call: Callable[[], Any], quantiles: Any = (), **_: Any) -> list[float]:
    call()
    return [1.0 for _ in quantiles]
