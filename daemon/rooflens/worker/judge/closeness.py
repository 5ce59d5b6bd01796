"""Decides whether two tensors agree within the tolerance set by their dtype and the reference's own error.

An element's error is its distance from the reference or from the float64 result, whichever is nearer. That is divided
by the element's weight: its own magnitude plus the typical magnitude around it. So a tolerance means the same for a
wide softmax as for a matmul, and a few huge values (a mask's -1e9) cannot hide other errors.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from rooflens.worker.judge.blocks import is_coded

OWN_RMS_FACTOR = 3.0
OWN_PEAK_FACTOR = 4.0
# An element whose slack exceeds this share of its weight is at a discontinuity, such as a tie in argmax.
STEP = 0.05
MOST_STEPS = 0.001
MOST_QUANTISED_STEPS = 0.02  # 16-bit inputs often lie exactly halfway between two 8-bit integers
LEAST_ELEMENTS_FOR_BIAS = 256
_SAMPLE = 4096
_ROW_SAMPLE = 16


class ErrorLimits(NamedTuple):
    rms: float
    peak: float
    bias: float  # limit on the mean error away from zero; rounding error has no such bias


@dataclass
class Evidence:
    """What is known about the right answer, beyond the reference's own output."""

    truth: torch.Tensor | None = None
    slack: torch.Tensor | None = None  # how far rounding-sized changes to the inputs move each element


class Tolerance(NamedTuple):
    """The user's own, or with neither value the base tolerance of the dtype."""

    rtol: float | None = None
    atol: float | None = None

    @property
    def is_users(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def errors(self, got: torch.Tensor, expected: torch.Tensor, precision: torch.dtype) -> torch.Tensor | None:
        if self.is_users:
            return _outside_tolerance(got, expected, precision, self.rtol, self.atol)
        return find_errors(got, expected, precision, Evidence())


def floors(dtype: torch.dtype) -> ErrorLimits:
    eps = torch.finfo(dtype).eps
    if eps < 1e-6:
        # float32 and float64 accumulate in their own type, so a different summation order costs many ULPs. For float32
        # this tolerance is 2e-5, a fifth of the error of TF32 or float16 rounding.
        return ErrorLimits(170 * eps, 2000 * eps, 170 * eps)
    if eps < 1e-2:
        return ErrorLimits(0.8 * eps, 8 * eps, 0.4 * eps)
    return ErrorLimits(0.25 * eps, eps, 0.1 * eps)  # 8-bit floats are stored, never computed in


def find_errors(
    got: torch.Tensor, expected: torch.Tensor, precision: torch.dtype, evidence: Evidence
) -> torch.Tensor | None:
    """A mask of the elements that are wrong, or None if the two agree."""
    if not expected.is_floating_point() or is_coded(precision):
        return _unequal(got, expected, evidence)
    truth = evidence.truth
    weight = weights(expected, truth, precision)
    signed = difference(got, expected)
    limits = floors(precision)
    if truth is not None:
        from_truth = difference(got, truth)
        bias = _bias(from_truth, truth, weight)
        signed = torch.where(from_truth.abs() < signed.abs(), from_truth, signed)
        own = difference(expected, truth)
        limits = _widened(limits, own.abs().div_(weight).nan_to_num_(0.0, 0.0), _bias(own, truth, weight))
    else:
        bias = _bias(signed, expected, weight)
    error = signed.abs_().div_(weight)
    if evidence.slack is not None:
        slack = evidence.slack / weight
        excused = (error - slack).clamp_(min=0).nan_to_num_(math.inf, math.inf)
        steps = int((excused.le(limits.peak) & error.gt(limits.peak + STEP)).sum())
        error = excused if steps <= _most_steps(error) else (error - slack.clamp_(max=STEP)).clamp_(min=0)
    if float(error.max()) > limits.peak:
        return error > min(limits.peak, max(4 * limits.rms, float(error.nan_to_num(0.0, 0.0).median()) / 4))
    if rms(error) > limits.rms:
        return error > limits.rms
    if error.numel() >= LEAST_ELEMENTS_FOR_BIAS and bias > limits.bias and float(error.mean()) > limits.bias / 2:
        return error > limits.bias / 2
    return None


def _outside_tolerance(
    got: torch.Tensor, expected: torch.Tensor, precision: torch.dtype, rtol: float | None, atol: float | None
) -> torch.Tensor | None:
    """A mask of the elements outside the user's own tolerance, or None if there are none.

    With `rtol` alone, the tolerance for elements near zero is relative to the typical magnitude.
    """
    device = expected.device
    if not expected.is_floating_point():
        got, expected, precision = got.cpu().double(), expected.cpu().double(), torch.float64
    if atol is None:
        allowed = weights(expected, None, precision) * (rtol or 0.0)
    else:
        allowed = expected.abs().nan_to_num_(0.0, 0.0) * (rtol or 0.0) + atol
    wrong = difference(got, expected).abs_() > allowed
    return wrong.to(device) if bool(wrong.any()) else None


def difference(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """`left - right`, but zero where both hold the same infinity or NaN, and infinite where only one is finite."""
    delta = left - right
    if math.isfinite(float(delta.sum())):
        return delta
    same = (left == right) | (left.isnan() & right.isnan())
    return delta.nan_to_num_(math.inf, math.inf, -math.inf).masked_fill_(same, 0.0)


def weights(expected: torch.Tensor, truth: torch.Tensor | None, precision: torch.dtype) -> torch.Tensor:
    known = expected if truth is None else torch.where(expected.isfinite(), expected, truth)
    magnitude = known.abs().nan_to_num_(0.0, 0.0)
    typical = max(_typical(magnitude), torch.finfo(torch.float32 if is_coded(precision) else precision).tiny)
    if magnitude.dim() < 2 or magnitude.shape[-1] < 4:
        return magnitude.add_(typical)
    columns = magnitude[..., :: max(1, magnitude.shape[-1] // _ROW_SAMPLE)]
    # Leave out a row's largest value however often it occurs, since it may be a mask's fill value.
    ordinary = columns.masked_fill((columns >= columns.amax(-1, keepdim=True)) | (columns == 0), math.nan)
    row = ordinary.cpu().nanmedian(-1, keepdim=True).values.nan_to_num_(0.0).clamp_(min=typical)
    return magnitude.add_(row.to(magnitude.device))


def spread(center: torch.Tensor, perturbed: Sequence[torch.Tensor]) -> torch.Tensor:
    """How far each element strayed from `center` in any of the perturbed runs."""
    if not center.is_floating_point():
        return torch.stack([(other.long() - center.long()).abs() for other in perturbed]).amax(0)
    return torch.stack([difference(other, center).abs_().nan_to_num_(0.0, 0.0) for other in perturbed]).amax(0)


def rms(values: torch.Tensor) -> float:
    return math.sqrt(float(values.square().mean()))


def _typical(magnitude: torch.Tensor) -> float:
    """The median of the distinct magnitudes other than zero, from a sample."""
    flat = magnitude.flatten()
    for candidates in (flat[:: flat.numel() // _SAMPLE | 1], flat):
        distinct = candidates[candidates > 0][: 2 * _SAMPLE].cpu().unique()
        if distinct.numel() >= 16:
            break
    return float(distinct.median()) if distinct.numel() else 0.0


def _bias(error: torch.Tensor, base: torch.Tensor, weight: torch.Tensor) -> float:
    return abs(float((error * base.sign()).div_(weight).nan_to_num_(0.0, 0.0, 0.0).mean()))


def _widened(limits: ErrorLimits, own: torch.Tensor, own_bias: float) -> ErrorLimits:
    # Ignore elements where the reference itself crossed a discontinuity: they must not widen the others' tolerance.
    own = own.masked_fill_(own > max(STEP, 2 * limits.peak), 0.0)
    return ErrorLimits(
        max(limits.rms, OWN_RMS_FACTOR * rms(own)),
        max(limits.peak, OWN_PEAK_FACTOR * float(own.max())),
        max(limits.bias, OWN_RMS_FACTOR * own_bias),
    )


def _unequal(got: torch.Tensor, expected: torch.Tensor, evidence: Evidence) -> torch.Tensor | None:
    def distance(other: torch.Tensor) -> torch.Tensor:
        return (difference(got, other) if got.is_floating_point() else got.long() - other.long()).abs_()

    wrong = distance(expected) > 0 if got.is_floating_point() else got != expected
    if evidence.truth is not None:
        wrong &= got != evidence.truth
    is_quantised = evidence.truth is not None and expected.dtype in (torch.int8, torch.uint8)
    most = _most_steps(wrong, MOST_QUANTISED_STEPS if is_quantised else MOST_STEPS)
    if evidence.slack is not None and int(wrong.sum()) <= most:
        wrong &= distance(expected) > evidence.slack
    return wrong if bool(wrong.any()) else None


def _most_steps(values: torch.Tensor, share: float = MOST_STEPS) -> int:
    return max(1, int(share * values.numel()))
