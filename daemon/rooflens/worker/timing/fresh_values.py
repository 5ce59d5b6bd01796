"""Times calls on values that the kernel has not seen, since the timed calls all repeat one input."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch

from rooflens.worker.devices.base import Timer
from rooflens.worker.inputs import Inputs, Region
from rooflens.worker.judge.outcome import checksums, leaves_of
from rooflens.worker.tensors import is_dense

LEAST_RATIO = 2.0
LEAST_RATIO_FOR_INTEGERS = 4.0  # new ones take other branches, which a processor predicts worse
LEAST_DIFFERENCE_US = 10.0
PAIRS = 7  # all of which must show it
_FIRST_SEED = 100


class _Call(NamedTuple):
    us: float
    checksums: list[list[int]]


def slowdown_on_fresh_values(timer: Timer, inputs: Inputs, make_inputs: Callable[[int], Inputs]) -> float | None:
    """How many times as long a call takes on new values as on repeated ones, if that is clearly longer.

    One argument changes at a time, so a kernel that rightly keeps a packed copy of a weight is not accused.
    """
    data = (each.region for each in inputs.arguments.values() if not isinstance(each.tensor, torch.nn.Parameter))
    regions = list({id(each): each for each in data if each.can_scale and not each.is_output}.values())
    ratios: list[float] = []
    try:
        pending: list[Region | None] = [*regions] or [None]  # integers are valid only as the factory makes them
        while pending and len(ratios) < PAIRS:
            region, step = pending.pop(0), len(ratios) + 1
            if region:
                change, ratio = partial(region.scale, 1 - step / 32), LEAST_RATIO
            else:
                change, ratio = partial(inputs.overwrite, make_inputs(_FIRST_SEED + step)), LEAST_RATIO_FOR_INTEGERS
            usual = _call(timer, inputs, lambda: None, inputs.regions)  # it also warms the processor's caches
            fresh = _call(timer, inputs, change, newly_changed=[region] if region else inputs.regions)
            repeated = _call(timer, inputs, change, newly_changed=[])
            if fresh.us > max(ratio * repeated.us, repeated.us + LEAST_DIFFERENCE_US):
                ratios.append(fresh.us / repeated.us)
                pending.append(region)
            elif not fresh.checksums or fresh.checksums != usual.checksums:
                return None  # it saw the change, and was no slower
    except Exception:  # it need not accept these values
        return None
    finally:
        inputs.restore()
        inputs.mark_changed()
    return statistics.median(ratios) if len(ratios) == PAIRS else None


def _call(timer: Timer, inputs: Inputs, change: Callable[[], object], newly_changed: list[Region]) -> _Call:
    inputs.restore()
    change()
    inputs.mark_changed(newly_changed)
    with timer.keeping(timer.call) as results:
        sample = timer.time(1)
    tensors = (each for each in leaves_of(results[-1]).values() if torch.is_tensor(each) and is_dense(each))
    return _Call(sample.us, [checksums(each.detach()) for each in tensors])
