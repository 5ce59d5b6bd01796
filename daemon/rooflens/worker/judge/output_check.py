"""Decides on one block of one output, with whatever reruns of the reference that takes."""

from __future__ import annotations

import statistics
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch

from rooflens.worker.inputs import Inputs
from rooflens.worker.judge.blocks import Block, as_real, comparable, is_coded
from rooflens.worker.judge.closeness import Evidence, Tolerance, difference, find_errors, floors, rms, spread, weights
from rooflens.worker.judge.oracle import Oracle
from rooflens.worker.judge.outcome import GRADIENT, Outcome, OutputPair, is_scalar
from rooflens.worker.judge.updates import describe_wrong_update, is_small_update
from rooflens.worker.protocol import Verdict
from rooflens.worker.tensors import same_bits

# A float64 run that differs from the reference by more than this may have computed something else, as a native op may.
BELIEVABLE_OWN_ERROR = 0.05
WIDE_SLACK_FACTOR = 4.0
NATIVE_SLACK_FACTOR = 2.0
STORED_SLACK_FACTOR = 2.0
LEAST_TERMS = 16
BEYOND_FLOAT32_ROUNDING = 0.01
RANDOM_DRAWS = 8
RANDOM_DEVIATIONS = 12.0  # with eight draws, chance passes this about once in 100,000 times

VARIES = (
    "The reference gives another result each time: it draws random numbers or keeps state. "
    "Pass those as tensor arguments."
)


class Wrong(NamedTuple):
    mask: torch.Tensor
    cause: str | None = None


@dataclass
class RealOutput:
    """A pair of results as real tensors of one shape."""

    pair: OutputPair
    got: torch.Tensor
    expected: torch.Tensor
    precision: torch.dtype  # the float dtype whose rounding error applies

    @classmethod
    def of(cls, pair: OutputPair, inputs: Inputs) -> RealOutput:
        expected = as_real(pair.expected)
        tensors = [side for side in (pair.expected, pair.got) if isinstance(side, torch.Tensor)]
        # For a Python float, it is the inputs' dtype.
        dtypes = [each.dtype.to_real() for each in tensors or (a.tensor for a in inputs.arguments.values())]
        floats = [dtype for dtype in dtypes if dtype.is_floating_point and (tensors or not is_coded(dtype))]
        coarsest = max(floats, key=lambda each: is_coded(each) or torch.finfo(each).eps, default=torch.float64)
        return cls(pair, as_real(pair.got).reshape(expected.shape), expected, coarsest)

    def values(self, block: Block) -> tuple[torch.Tensor, torch.Tensor]:
        expected = comparable(self.expected[block], self.precision)
        got = comparable(self.got[block], self.precision).to(expected.device)
        return (got, expected) if got.dtype == expected.dtype else (got.double(), expected.double())

    def part_of(self, outcome: Outcome | None, block: Block, like: torch.Tensor) -> torch.Tensor | None:
        """This block in a rerun of the reference, which may have computed or kept nothing else."""
        value = outcome.value(self.pair.label) if outcome else None
        if not (isinstance(value, torch.Tensor) or is_scalar(value)):
            return None
        values = as_real(value)
        values = values[block] if values.shape == self.expected.shape else values
        return comparable(values, self.precision).to(like.dtype).to(like.device) if values.shape == like.shape else None


class BlockCheck:
    def __init__(self, output: RealOutput, block: Block, inputs: Inputs, oracle: Oracle, tolerance: Tolerance) -> None:
        self.got, self.expected = output.values(block)
        self._output = output
        self._block = block
        self._inputs = inputs
        self._whole_oracle = oracle
        self._tolerance = tolerance
        self._precision = output.precision
        self._is_exact = not self.expected.is_floating_point() or is_coded(output.precision)

    def look_closer(self, wrong: torch.Tensor) -> Verdict | Wrong:
        """For a block that exceeds the base tolerance at the elements of `wrong`."""
        if self._reference_varies() and not self.got[wrong].isnan().any():
            return self._judge_random(wrong)
        if self._tolerance.is_users:
            return Wrong(wrong)
        if self._oracle.is_costly:
            if self._remaining_errors(None) is None:
                return self.judge_update()
            if self._is_beyond_rounding():
                return Wrong(wrong)
        truth = self._like(self._oracle.truth)
        if truth is not None and self._is_rounding_noise(truth):
            label = self._output.pair.label
            return Verdict(None, f"In float64 {label} is zero, so the reference gives only rounding noise.")
        if truth is not None and not self._is_believable(truth):
            if self._is_nearer(truth):
                return Verdict(True)
            truth = None
        remaining = self._remaining_errors(truth)
        if remaining is None or (truth is not None and self._is_rounded_weight_gradient(truth)):
            return self.judge_update()
        return Wrong(remaining)

    def judge_update(self) -> Verdict | Wrong:
        """For a block within the tolerance: if it is an argument plus a small update, that must be right too."""
        for label, argument in () if self._is_exact or self._tolerance.is_users else self._inputs.arguments.items():
            before = argument.original()
            if (
                before.is_floating_point()
                and not is_coded(before.dtype)
                and before.shape == self._output.expected.shape
            ):
                if not is_small_update(before[self._block], self.expected):
                    continue
                before = before[self._block].to(self.expected.device, self.expected.dtype)
                fault = describe_wrong_update(
                    before, self.got, self.expected, self._precision, lambda: self._like(self._oracle.truth)
                )
                if fault and self._reference_reads(label):
                    return Wrong(self.got != self.expected, f"{fault} to {label}.")
        return Verdict(True)

    @cached_property
    def _oracle(self) -> Oracle:
        def agrees(outcome: Outcome) -> bool:
            values = self._like(outcome)
            return values is not None and find_errors(values, self.expected, self._precision, Evidence()) is None

        return self._whole_oracle.for_block(self._output.expected.shape, self._block, agrees)

    def _like(self, outcome: Outcome | None) -> torch.Tensor | None:
        return self._output.part_of(outcome, self._block, self.expected)

    def _remaining_errors(self, truth: torch.Tensor | None) -> torch.Tensor | None:
        wide = truth is not None
        wrong = find_errors(self.got, self.expected, self._precision, Evidence(truth))
        if wrong is None:
            return None
        moved = [values for values in map(self._like, self._oracle.perturbed(wide)) if values is not None]
        if not moved:
            return wrong
        slack = spread(self.expected if truth is None else truth, moved)
        if not self._is_exact:
            slack *= WIDE_SLACK_FACTOR if wide else NATIVE_SLACK_FACTOR
        # Report every element that differed, including those that the perturbed runs would allow.
        return None if find_errors(self.got, self.expected, self._precision, Evidence(truth, slack)) is None else wrong

    def _is_rounded_weight_gradient(self, truth: torch.Tensor) -> bool:
        """Such a gradient sums many terms that cancel, and kernels often hold the terms in the working 16 bits."""
        largest = max((each.tensor.numel() for each in self._inputs.arguments.values()), default=0)
        is_summed = self._output.pair.label.startswith(GRADIENT) and LEAST_TERMS * truth.numel() <= largest
        if not is_summed or self._precision.itemsize != 2:
            return False
        runs = map(self._like, self._oracle.perturbed(wide=True, as_stored=True))
        moved = [each for each in runs if each is not None]
        slack = (STORED_SLACK_FACTOR * spread(truth, moved).mean()).expand_as(truth) if moved else None
        return find_errors(self.got, self.expected, self._precision, Evidence(truth, slack)) is None

    def _reference_varies(self) -> bool:
        """Whether the reference's result changes under another seed, by more than atomics would explain."""
        again = self._like(self._oracle.reseeded(1))
        if again is None or same_bits(again, self.expected):
            return False
        return self._is_exact or not rms(self._relative(again, self.expected)) <= 10 * floors(self._precision).rms

    def _judge_random(self, wrong: torch.Tensor) -> Verdict | Wrong:
        """A kernel may draw other random numbers than the reference, but its values must be as large on average."""
        repeated = self._like(self._oracle.reseeded(0))
        if repeated is None or not same_bits(repeated, self.expected):
            return Verdict(None, VARIES)
        draws = (self._like(self._oracle.reseeded(seed)) for seed in range(1, RANDOM_DRAWS + 1))
        means = [_mean_magnitude(each) for each in draws if each is not None]
        if len(set(means)) < RANDOM_DRAWS or not 0 < (usual := statistics.fmean(means)) < float("inf"):
            return Verdict(None, VARIES)
        own = _mean_magnitude(self.got)
        if abs(own - usual) <= max(RANDOM_DEVIATIONS * statistics.stdev(means), 0.02 * usual):
            return Verdict(None, VARIES)
        cause = f"The reference is random, but the kernel's values are {own / usual:.3g} times as large on average."
        return Wrong(wrong, cause)

    def _reference_reads(self, label: str) -> bool:
        """An argument may resemble the result only because it holds the kernel's earlier one."""
        without = self._like(self._oracle.zeroed(label))
        return without is None or not is_small_update(self.expected, without)

    def _relative(self, values: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
        return difference(values, other).abs_().div_(weights(self.expected, other, self._precision))

    def _is_believable(self, truth: torch.Tensor) -> bool:
        if self._is_exact:
            return int((truth != self.expected).sum()) <= max(1, BELIEVABLE_OWN_ERROR * truth.numel())
        own = self._relative(self.expected, truth).nan_to_num_(1.0, 1.0).clamp_(max=1.0)
        return float(own.mean()) <= BELIEVABLE_OWN_ERROR

    def _is_nearer(self, truth: torch.Tensor) -> bool:
        """Whether the kernel is nearer to float64 than the reference is, on average and at its worst."""
        if self._is_exact:
            return torch.equal(self.got, truth)
        ours, theirs = self._relative(self.got, truth), self._relative(self.expected, truth)
        if not theirs.isfinite().all():  # an overflow in the reference sets no bound
            return find_errors(self.got, truth, self._precision, Evidence()) is None
        return bool(ours.mean() < theirs.mean() and ours.max() <= theirs.max())

    def _is_beyond_rounding(self) -> bool:
        """Whether no float64 run could excuse the error. A reference in 16 bits can be far off itself."""
        is_narrow = any(r.dtype in (torch.float16, torch.bfloat16) for r in self._inputs.regions)
        limit = 1.0 if is_narrow or self._is_exact or self._precision.itemsize < 4 else BEYOND_FLOAT32_ROUNDING
        return self.expected.is_floating_point() and float(self._relative(self.got, self.expected).max()) > limit

    def _is_rounding_noise(self, truth: torch.Tensor) -> bool:
        """Whether the reference's result is only rounding noise, like the gradient of softmax(x).sum().

        A kernel that gives different noise can then be called neither right nor wrong.
        """
        size = 0.0 if self._is_exact else rms(self.expected)
        return size > 0 and rms(truth) < 1e-3 * size and rms(self.got) <= 100 * size


def _mean_magnitude(values: torch.Tensor) -> float:
    return float(values.cpu().double().abs().mean())
