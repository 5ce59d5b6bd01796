"""Whether a result on an awkward input is far worse than the kernel's on its own inputs, and than the reference's.

An error is measured against the element's magnitude plus the mean magnitude of its row. That ignores what is too small
to matter beside its neighbours, such as the tail of a sharp softmax.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch

from rooflens.worker.hazards.edits import Rule
from rooflens.worker.inputs import Inputs
from rooflens.worker.judge.blocks import is_coded
from rooflens.worker.judge.closeness import difference, spread
from rooflens.worker.judge.oracle import Oracle
from rooflens.worker.judge.outcome import Outcome, is_scalar, pair_up
from rooflens.worker.judge.output_check import RealOutput

GROSS, GROSS_IN_16_BITS = 0.002, 0.05
GROSS_FACTOR, STRICT_FACTOR = 8.0, 4.0  # times the error on the given inputs
OWN_ERROR_FACTOR = 3.0
SLACK_FACTOR = 4.0
SHRUNK_RESULT = 1e-3


class Usual(NamedTuple):
    """Of one output, on the given inputs."""

    error: float
    magnitude: float
    is_finite: bool


class Deviation:
    def __init__(self, inputs: Inputs, got: Outcome, expected: Outcome, oracle: Oracle | None) -> None:
        self._usual = {}
        for output in _outputs(inputs, got, expected):
            mine, theirs = _values(output)
            error = _largest_error(mine, theirs, output)
            is_large = oracle is not None and GROSS_FACTOR * error > GROSS_IN_16_BITS  # it may be the reference's
            if oracle and is_large and (truth := output.part_of(oracle.truth, (), theirs)) is not None:
                error = min(error, _largest_error(mine, truth, output))
            magnitude = float(theirs.abs().nan_to_num_(0.0, 0.0).mean())
            self._usual[output.pair.label] = Usual(error, magnitude, bool(theirs.isfinite().all()))
        narrow = (torch.float16, torch.bfloat16)
        self._is_narrow = any(region.dtype in narrow for region in inputs.regions)

    def accepts(self, expected: Outcome) -> bool:
        """Whether the reference's result is finite, with room to spare. One with a mask's -inf must have no NaN."""
        for label, usual in self._usual.items():
            value = expected.value(label)
            if isinstance(value, float) and not math.isfinite(value):
                return False
            if torch.is_tensor(value) and value.is_floating_point() and value.numel() and not is_coded(value.dtype):
                low, high = map(float, torch.aminmax(value if value.element_size() > 1 else value.float()))
                most = torch.finfo(value.dtype).max / (4 if value.element_size() > 1 else 1)
                if math.isnan(high) or (usual.is_finite and max(high, -low) > most):
                    return False
        return True

    def is_broken(
        self, inputs: Inputs, got: Outcome, expected: Outcome, rule: Rule, shrinks: bool, oracle: Oracle | None = None
    ) -> bool:
        """With an `oracle`, the reference's own error is allowed too, and what rounding the inputs would change."""
        for output in _outputs(inputs, got, expected):
            usual = self._usual.get(output.pair.label, Usual(0.0, 0.0, True))
            mine, theirs = _values(output)
            error = difference(mine, theirs).abs_()
            if rule == "special":  # torch makes NaN of many an infinity, and a kernel may do better
                error.masked_fill_(~theirs.isfinite() & (~mine.isfinite() | (not _has_nan(inputs))), 0.0)
            if oracle:
                error = self._unexcused(error, mine, theirs, output, oracle)
            least = 0.0 if rule == "strict" else usual.magnitude * (SHRUNK_RESULT if shrinks else 1.0)
            limit, largest = self._limit(output, usual, rule), float(error.max())
            if math.isfinite(largest) and largest <= limit * least:  # spares the scale
                continue
            if not float(error.div_(_scale(theirs, least, output)).max()) <= limit:
                return True
        return False

    def _limit(self, output: RealOutput, usual: Usual, rule: Rule) -> float:
        if rule == "strict":
            return min(STRICT_FACTOR * usual.error, GROSS_IN_16_BITS)
        is_coarse = self._is_narrow or output.precision.itemsize < 4 or not output.expected.is_floating_point()
        return max(min(GROSS_FACTOR * usual.error, 0.25), GROSS_IN_16_BITS if is_coarse else GROSS)

    @staticmethod
    def _unexcused(
        error: torch.Tensor, mine: torch.Tensor, theirs: torch.Tensor, output: RealOutput, oracle: Oracle
    ) -> torch.Tensor:
        truth = output.part_of(oracle.truth, (), theirs)
        allowed = torch.zeros_like(theirs)
        if truth is not None:
            error = torch.minimum(error, difference(mine, truth).abs_())
            allowed += OWN_ERROR_FACTOR * difference(theirs, truth).abs_().nan_to_num_(0.0, 0.0)
        runs = (output.part_of(each, (), theirs) for each in oracle.perturbed(truth is not None, as_stored=True))
        if moved := [each for each in runs if each is not None]:
            allowed += SLACK_FACTOR * spread(theirs if truth is None else truth, moved)
        # A few runs show how far a row can move, and not each of its elements.
        return (error - (allowed.amax(-1, keepdim=True) if allowed.dim() else allowed)).clamp_(min=0)


def _outputs(inputs: Inputs, got: Outcome, expected: Outcome) -> Iterator[RealOutput]:
    for pair in pair_up(got, expected, inputs):
        if isinstance(pair.expected, torch.Tensor) or (is_scalar(pair.got) and is_scalar(pair.expected)):
            output = RealOutput.of(pair, inputs)
            if output.expected.numel():
                yield output


def _values(output: RealOutput) -> tuple[torch.Tensor, torch.Tensor]:
    mine, theirs = output.values(())
    return (mine, theirs) if theirs.is_floating_point() else (mine.float(), theirs.float())


def _largest_error(values: torch.Tensor, expected: torch.Tensor, output: RealOutput) -> float:
    return float(difference(values, expected).abs_().div_(_scale(expected, 0.0, output)).max())


def _scale(expected: torch.Tensor, least: float, output: RealOutput) -> torch.Tensor:
    magnitude = expected.abs().nan_to_num_(0.0, 0.0)
    row = magnitude.mean(-1, keepdim=True) if magnitude.dim() else magnitude
    is_float = output.expected.is_floating_point() and not is_coded(output.precision)
    return magnitude.add_(row + max(least, torch.finfo(output.precision if is_float else torch.float32).tiny))


def _has_nan(inputs: Inputs) -> bool:
    floats = (each for each in inputs.arguments.values() if each.region.can_scale and not each.region.is_output)
    return any(bool(each.tensor.isnan().any()) for each in floats)
