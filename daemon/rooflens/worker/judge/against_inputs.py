"""Checks that need the inputs: whether a small update is wrong, and whether indices differ only in ties."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import torch

from rooflens.worker.judge.closeness import rms

SMALL_UPDATE = 0.05  # relative to the values it changes; the ordinary check catches a larger update
LEAST_UPDATE_ERROR = 0.02


def is_small_update(before: torch.Tensor, after: torch.Tensor) -> bool:
    before, after = (values.flatten()[:1024].cpu().double() for values in (before, after))
    return len(before) >= 32 and rms(after - before) < SMALL_UPDATE * rms(before)


def wrong_update_share(
    before: torch.Tensor,
    got: torch.Tensor,
    expected: torch.Tensor,
    precision: torch.dtype,
    truth: Callable[[], torch.Tensor | None],
) -> float | None:
    """The share of the reference's update that the kernel applied, if that is clearly not all of it.

    An optimiser's step is far smaller than any tolerance on the weights, so doing nothing would pass.
    """
    rounding = torch.finfo(precision).eps * rms(before)

    def share(values: torch.Tensor, update: torch.Tensor) -> float:
        return float(((values - before) * update).sum() / update.square().sum())

    update = expected - before
    if not abs(share(got, update) - 1) > LEAST_UPDATE_ERROR:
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
        return applied / by_reference
    return None


def differ_only_in_ties(got: torch.Tensor, expected: torch.Tensor, inputs: Iterable[torch.Tensor]) -> bool:
    """Whether both results are indices that rank an input, and select equal values from it."""
    if expected.dtype not in (torch.int32, torch.int64) or min(int(got.min()), int(expected.min())) < 0:
        return False
    for values in (tensor for tensor in inputs if not tensor.is_complex() and tensor.element_size() > 1):
        for dim in range(values.dim()):
            mine, theirs = (side.long().to(values.device) for side in (got, expected))
            if values.dim() == mine.dim() + 1:
                mine, theirs = mine.unsqueeze(dim), theirs.unsqueeze(dim)
            if _same_ranking(values, dim, mine, theirs):
                return True
    return False


def _same_ranking(values: torch.Tensor, dim: int, mine: torch.Tensor, theirs: torch.Tensor) -> bool:
    def others(tensor: torch.Tensor) -> list[int]:
        return [length for axis, length in enumerate(tensor.shape) if axis != dim]

    if values.dim() != mine.dim() or others(values) != others(mine):
        return False
    if max(int(mine.max()), int(theirs.max()), mine.shape[dim] - 1) >= values.shape[dim]:
        return False
    picked = values.gather(dim, theirs)
    ranks = (values.topk(mine.shape[dim], dim, largest).values for largest in (True, False))
    return (
        torch.equal(values.gather(dim, mine), picked)
        and bool(mine.sort(dim).values.diff(dim=dim).all())  # no index twice
        and any(torch.equal(picked, best) for best in ranks)
    )
