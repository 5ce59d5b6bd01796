"""Says how a wrong result is wrong. A cause is named only where the values or the reference's ops show it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch

from rooflens.worker.judge.blocks import Block
from rooflens.worker.judge.closeness import difference, rms
from rooflens.worker.protocol import Mismatch, Verdict
from rooflens.worker.tensors import dtype_name

SMALL_ERROR = "The error is small,"
TF32_SIZED = (
    "The reference has a matmul, and TF32 or float16 products give that much. If they are meant, "
    'set rtol in the decorator. (On float32, tl.dot uses TF32 unless given input_precision="ieee".)'
)

_NARROWER = {
    torch.float64: (torch.bfloat16, torch.float16, torch.float32),
    torch.float32: (torch.bfloat16, torch.float16),
    torch.float16: (torch.bfloat16,),
}
_SMALL = {torch.float64: 1e-6, torch.float32: 1e-2, torch.float16: 2e-2}


@dataclass
class WrongElements:
    count: int
    first: list[int]
    shown: list[str]  # the first one's value, and the reference's
    largest: float
    relative: float

    @classmethod
    def of(cls, got: torch.Tensor, expected: torch.Tensor, wrong: torch.Tensor, block: Block) -> WrongElements:
        bad, good, floating = got[wrong].cpu(), expected[wrong].cpu(), expected.is_floating_point()
        inside = _unravel(int(wrong.flatten().to(torch.uint8).argmax()), wrong.shape)
        first = [index + (block[dim].start if dim < len(block) else 0) for dim, index in enumerate(inside)]
        error = (difference(bad.double(), good.double()) if floating else (bad.long() - good.long()).double()).abs_()
        relative = (error / good.double().abs()).nan_to_num_(math.inf, math.inf)
        shown = [f"{side[0].item():.7g}" if floating else str(side[0].item()) for side in (bad, good)]
        return cls(bad.numel(), first, shown, float(error.max()), float(relative.max()))

    @classmethod
    def in_all(cls, parts: Sequence[WrongElements]) -> WrongElements:
        largest, relative = max(each.largest for each in parts), max(each.relative for each in parts)
        return replace(parts[0], count=sum(each.count for each in parts), largest=largest, relative=relative)


def explain(label: str, found: WrongElements, wrong: torch.Tensor, cause: str | None) -> Verdict:
    """`wrong` is the mask of the whole output."""
    count, total = found.count, wrong.numel()
    mismatch = Mismatch(label, count, total, found.first, _finite(found.largest), _finite(found.relative))
    verb = "is" if count == 1 else "are"
    subject = f"{count:,} of {total:,} elements of {label} {verb} wrong, the first at {found.first}"
    message = (
        f"{subject if wrong.dim() else f'The value of {label} is wrong'}. "
        f"It is {found.shown[0]} where the reference has {found.shown[1]}."
    )
    if math.isfinite(found.largest):
        message += f" Largest error {found.largest:.3g} absolute, {found.relative:.3g} relative."
    return Verdict(False, " ".join(filter(None, [message, _tail(wrong, found), cause])), mismatch)


def find_pattern(
    got: torch.Tensor,
    expected: torch.Tensor,
    wrong: torch.Tensor,
    precision: torch.dtype,
    has_matmul: Callable[[], bool],
) -> str | None:
    got, expected, wrong = got.cpu(), expected.cpu(), wrong.cpu()
    bad = got[wrong]
    if not expected.is_floating_point():
        return "They are off by one." if bool(((bad.long() - expected[wrong].long()).abs() == 1).all()) else None
    if bad.isnan().any():
        return "The kernel gives NaN."
    if bad.isinf().any():
        return "The kernel gives infinity."
    if not bad.any():
        return "The kernel gives zeros there."
    if got.numel() > 1 and bool((got == got.flatten()[0]).all()):
        return "The kernel gives one constant everywhere."
    finite = expected.isfinite()
    got, expected = got[finite].double(), expected[finite].double()
    if not rms(expected) > 0 or bad.numel() < 0.2 * wrong.numel() or got.numel() < 8:
        return None
    return _throughout(got, expected, precision, has_matmul)


def _throughout(
    got: torch.Tensor, expected: torch.Tensor, precision: torch.dtype, has_matmul: Callable[[], bool]
) -> str | None:
    """For an error that touches most elements."""
    error = got - expected
    share, factor, offset = rms(error) / rms(expected), float(got.dot(expected) / expected.dot(expected)), error.mean()
    may_be_tf32 = precision == torch.float32 and share < 1e-3 and has_matmul()
    small = f"{SMALL_ERROR} {share:.1g} of the values' size."
    if rms(got - factor * expected) < rms(error) / 4:
        scale = f"It is {factor:.5g} times the reference throughout: check a scale or a divisor."
        return f"{scale} {small} {TF32_SIZED}" if may_be_tf32 else scale  # truncation shrinks positive data
    if rms(error - offset) < rms(error) / 4:
        return f"It differs from the reference by about {float(offset):.3g} throughout: check for a missing term."
    if share >= _SMALL.get(precision, 0.0):
        return None
    for dtype in _NARROWER[precision]:
        if torch.equal(got.to(dtype).double(), got):
            return f"{small} Every value has {dtype_name(dtype)} rounding: a step is too narrow."
    return f"{small} {TF32_SIZED if may_be_tf32 else 'If an approximation is meant, set rtol in the decorator.'}"


def _tail(wrong: torch.Tensor, found: WrongElements) -> str | None:
    """Describes errors that fill the end of one dimension, or of the flattened tensor, and occur nowhere else."""
    starts = []
    for dim in range(wrong.dim()) if wrong.dim() > 1 else ():
        along = wrong.view(torch.uint8).amax([other for other in range(wrong.dim()) if other != dim])
        starts.append((f"of dimension {dim}", int(along.argmax()), wrong.shape[dim]))
    position = sum(index * math.prod(wrong.shape[dim + 1 :]) for dim, index in enumerate(found.first))
    for where, start, length in (*starts, ("elements", position, wrong.numel())):
        if start > 0 and start >= length / 2 and found.count >= 0.4 * wrong.numel() * (1 - start / length):
            return f"All lie in the tail, the last {length - start:,} {where}."
    return None


def _unravel(position: int, shape: torch.Size) -> list[int]:
    return [position // math.prod(shape[dim + 1 :]) % length for dim, length in enumerate(shape)]


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
