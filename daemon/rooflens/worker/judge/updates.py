"""Checks a small update by itself. An optimiser's step is far smaller than any tolerance on the weights."""

from __future__ import annotations

from collections.abc import Callable

import torch

from rooflens.worker.judge.closeness import rms

SMALL_UPDATE = 0.05  # relative to the values it changes; the ordinary check catches a larger update
LEAST_UPDATE_ERROR = 0.02
MOST_ROUNDINGS = 8


def is_small_update(before: torch.Tensor, after: torch.Tensor) -> bool:
    before, after = (values.flatten()[:1024].cpu().double() for values in (before, after))
    return len(before) >= 32 and rms(after - before) < SMALL_UPDATE * rms(before)


def describe_wrong_update(
    before: torch.Tensor,
    got: torch.Tensor,
    expected: torch.Tensor,
    precision: torch.dtype,
    truth: Callable[[], torch.Tensor | None],
) -> str | None:
    """If the kernel's update is clearly not the reference's, a sentence that still lacks "to" and the argument."""
    rounding = torch.finfo(precision).eps * rms(before)

    def share(values: torch.Tensor, update: torch.Tensor) -> float:
        return float(((values - before) * update).sum() / update.square().sum())

    update = expected - before
    error = rms(got - expected)
    strays = error > max(LEAST_UPDATE_ERROR * rms(update), MOST_ROUNDINGS * rounding)
    if not (strays or abs(share(got, update) - 1) > LEAST_UPDATE_ERROR):
        return None
    exact = truth()
    if exact is not None:
        update = exact - before
    size = rms(update)
    if not size > (0 if exact is not None else 4 * rounding):
        return None
    applied, by_reference = share(got, update), share(expected, update)
    # Rounding adds noise to the estimate, and loses part of an update that is as small as a rounding error.
    doubt = 4 * rounding / size / update.numel() ** 0.5 + min(rounding / size, 0.4) * by_reference
    if min(abs(applied - 1), abs(applied - by_reference)) > LEAST_UPDATE_ERROR + doubt and by_reference > 0:
        return f"The kernel applies {round(applied / by_reference, 2) + 0:g} times the reference's update"
    if strays and exact is not None and rms(got - exact) > MOST_ROUNDINGS * max(rms(expected - exact), rounding):
        return f"The error is {error / size:.0%} of the reference's update"
    return None
