"""Says how a wrong result is wrong, and what usually causes that pattern."""

from __future__ import annotations

import math

import torch

from rooflens.worker.judge.closeness import difference, rms
from rooflens.worker.protocol import Mismatch, Verdict

ROUNDING_SIZED = "The error is the size of"
TF32_SIZED = (
    f"{ROUNDING_SIZED} TF32 or float16 rounding, or of a coarse approximation. If that is meant, "
    'set rtol in the decorator. (On float32, tl.dot uses TF32 unless given input_precision="ieee".)'
)


def explain(
    label: str,
    got: torch.Tensor,
    expected: torch.Tensor,
    wrong: torch.Tensor,
    precision: torch.dtype,
    diagnose: bool = True,
) -> Verdict:
    floating = expected.is_floating_point()
    got, expected, wrong = got.cpu(), expected.cpu(), wrong.cpu()
    bad, good = got[wrong], expected[wrong]
    first = _unravel(int(wrong.flatten().to(torch.uint8).argmax()), wrong.shape)
    error = difference(bad.double(), good.double()).abs_() if floating else (bad.long() - good.long()).abs().double()
    largest = float(error.max())
    relative = float((error / good.double().abs()).nan_to_num_(math.inf, math.inf).max())
    mismatch = Mismatch(label, bad.numel(), wrong.numel(), first, _finite(largest), _finite(relative))

    shown = [f"{side[0].item():.7g}" if floating else str(side[0].item()) for side in (bad, good)]
    verb = "is" if bad.numel() == 1 else "are"
    subject = f"{bad.numel():,} of {wrong.numel():,} elements of {label} {verb} wrong, the first at {first}"
    message = (
        f"{subject if wrong.dim() else f'The value of {label} is wrong'}. "
        f"It is {shown[0]} where the reference has {shown[1]}. "
        f"Largest error {largest:.3g} absolute, {relative:.3g} relative."
    )
    causes = [
        _tail(wrong),
        _value_cause(got, expected, wrong, precision) if floating else _integer_cause(error),
    ]
    return Verdict(False, " ".join([message, *filter(None, causes if diagnose else ())]), mismatch)


def _tail(wrong: torch.Tensor) -> str | None:
    """Describes errors that fill the end of one dimension, or of the flattened tensor, and occur nowhere else."""
    count = int(wrong.sum())
    views = [(f"of dimension {dim}", wrong.movedim(dim, 0)) for dim in range(wrong.dim()) if wrong.dim() > 1]
    for where, view in (*views, ("elements", wrong.flatten())):
        length = view.shape[0]
        start = int(view.reshape(length, -1).any(1).to(torch.uint8).argmax())
        if start > 0 and start >= length / 2 and count >= 0.4 * view[start:].numel():
            return (
                f"All lie in the tail, the last {length - start:,} {where}: "
                "likely a missing tail mask, or a grid that rounds down."
            )
    return None


def _integer_cause(error: torch.Tensor) -> str | None:
    return "They are off by one." if bool((error == 1).all()) else None


def _value_cause(got: torch.Tensor, expected: torch.Tensor, wrong: torch.Tensor, precision: torch.dtype) -> str | None:
    bad = got[wrong]
    if bad.isnan().any():
        return "The kernel gives NaN: an element that it never wrote, or 0/0 or inf − inf after an overflow."
    if bad.isinf().any():
        return "The kernel overflows to infinity."
    if not bad.any():
        return "The kernel gives zeros there, as if it never wrote them."
    if got.numel() > 1 and bool((got == got.flatten()[0]).all()):
        return "The kernel gives one constant everywhere."
    finite = expected.isfinite()
    got, expected = got[finite].double(), expected[finite].double()
    size = rms(expected)
    if not size > 0 or bad.numel() < 0.2 * wrong.numel() or got.numel() < 8:
        return None
    error = rms(got - expected) / size
    factor = float(got.dot(expected) / expected.dot(expected))
    is_scaled = rms(got - factor * expected) / size < error / 4
    scale = f"It is {factor:.5g} times the reference throughout: check a scale or a divisor."
    # TF32 truncates, which on positive data looks like a scale error.
    if precision == torch.float32 and error < 1e-3:
        return f"{scale} {TF32_SIZED}" if is_scaled else TF32_SIZED
    if is_scaled:
        return scale
    coarser = {
        torch.float64: ("float32", 1e-6),
        torch.float32: ("bfloat16", 1e-2),
        torch.float16: ("bfloat16", 2e-2),
    }
    name, limit = coarser.get(precision, ("", 0.0))
    if error < limit:
        return f"{ROUNDING_SIZED} {name} rounding: a step or an accumulator may be too narrow."
    return None


def _unravel(position: int, shape: torch.Size) -> list[int]:
    return [position // math.prod(shape[dim + 1 :]) % length for dim, length in enumerate(shape)]


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
