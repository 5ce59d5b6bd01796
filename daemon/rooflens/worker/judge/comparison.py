"""Compares one call of the kernel with one of the reference, rerunning the reference only when needed."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from typing import Any

import torch

from rooflens.worker.inputs import Inputs
from rooflens.worker.judge.against_inputs import differ_only_in_ties, is_small_update, wrong_update_share
from rooflens.worker.judge.closeness import (
    Evidence,
    difference,
    find_errors,
    floors,
    outside_tolerance,
    rms,
    spread,
    weights,
)
from rooflens.worker.judge.diagnosis import explain
from rooflens.worker.judge.oracle import Oracle
from rooflens.worker.judge.outcome import DifferentForm, Outcome, OutputPair, is_scalar, pair_up
from rooflens.worker.protocol import WIDE_TOLERANCE, Verdict
from rooflens.worker.tensors import same_bits

# A float64 run that differs from the reference by more than this computed something else, as a native op may.
BELIEVABLE_OWN_ERROR = 0.05
WIDE_SLACK_FACTOR = 4.0
NATIVE_SLACK_FACTOR = 2.0

_NOTHING = "The reference gave nothing to compare."
_VARIES = (
    "The reference gives another result each time: it draws random numbers or keeps state. "
    "Pass those as tensor arguments."
)


@dataclass
class Comparator:
    inputs: Inputs
    oracle: Oracle
    rtol: float | None
    atol: float | None
    notes: list[str]

    def verdict(self, kernel: Outcome, reference: Outcome) -> Verdict:
        try:
            pairs = pair_up(kernel, reference, self.inputs)
        except DifferentForm as problem:
            return Verdict(False, str(problem))
        verdicts = []
        for pair in pairs:
            verdicts.append(self._judge(pair))
            if verdicts[-1].correct is False:
                return verdicts[-1]
        compared = {kernel.aliases.get(pair.kernel_label, pair.kernel_label) for pair in pairs}
        for label in kernel.written.keys() - compared - reference.written.keys():
            if not self.inputs.arguments[label].region.is_output:
                self.notes.append(f"The kernel overwrites its argument {label}, which the reference leaves alone.")
        unchecked = [verdict.message for verdict in verdicts if verdict.message]
        if any(verdict.correct for verdict in verdicts) and _VARIES not in unchecked:
            self.notes += unchecked
            return Verdict(True)
        return Verdict(None, _VARIES if _VARIES in unchecked else next(iter(unchecked), _NOTHING))

    def _judge(self, pair: OutputPair) -> Verdict:
        if not isinstance(pair.expected, torch.Tensor) and not (is_scalar(pair.got) and is_scalar(pair.expected)):
            return _judge_object(pair)
        precision = self._precision(pair)
        expected = _comparable(pair.expected, precision)
        got = _comparable(pair.got, precision).to(expected.device).reshape(expected.shape)
        if expected.numel() == 0:
            return Verdict(None)
        if got.dtype != expected.dtype:  # Python numbers of different kinds
            got, expected = got.double(), expected.double()
        if expected.is_floating_point() and expected.flatten()[0].isnan() and (expected.isnan() & got.isnan()).all():
            return Verdict(None, f"The reference gives only NaN for {pair.label}. Is an input from torch.empty?")

        is_users_rule = self.rtol is not None or self.atol is not None
        if is_users_rule:
            wrong = outside_tolerance(got, expected, precision, self.rtol, self.atol)
            zeros = torch.zeros_like(expected)
            if expected.any() and outside_tolerance(zeros, expected, precision, self.rtol, self.atol) is None:
                self.notes.append(f"{WIDE_TOLERANCE} for {pair.label}.")
        elif same_bits(got, expected):
            return Verdict(True)
        else:
            wrong = find_errors(got, expected, precision, Evidence())
        if wrong is not None and self._reference_varies(expected, pair, precision) and not got[wrong].isnan().any():
            return Verdict(None, _VARIES)
        if wrong is not None and not is_users_rule:
            truth = self._like(expected, self.oracle.truth, pair, precision)
            if truth is not None and _is_rounding_noise(expected, truth, got):
                return Verdict(None, f"In float64 {pair.label} is zero, so the reference gives only rounding noise.")
            wrong = self._look_closer(got, expected, truth, pair, precision)
        if wrong is None:
            return Verdict(True) if is_users_rule else self._judge_update(got, expected, pair, precision)
        if differ_only_in_ties(got, expected, (argument.original() for argument in self.inputs.arguments.values())):
            self.notes.append(f"In {pair.label}, the kernel breaks ties between equal values another way.")
            return Verdict(True)
        return explain(pair.kernel_label, got, expected, wrong, precision)

    def _reference_varies(self, expected: torch.Tensor, pair: OutputPair, precision: torch.dtype) -> bool:
        """Whether the reference's result changes under another seed, by more than atomics would explain."""
        again = self._like(expected, self.oracle.reseeded, pair, precision)
        if again is None or same_bits(again, expected):
            return False
        if not expected.is_floating_point():
            return True
        change = difference(again, expected).div_(weights(expected, None, precision))
        return not rms(change) <= 10 * floors(precision).rms

    def _judge_update(
        self, got: torch.Tensor, expected: torch.Tensor, pair: OutputPair, precision: torch.dtype
    ) -> Verdict:
        for label, argument in self.inputs.arguments.items():
            before = argument.original()
            if before.is_floating_point() and expected.is_floating_point() and before.shape == expected.shape:
                if not is_small_update(before, expected):
                    continue
                before = before.to(expected.device, expected.dtype)
                share = wrong_update_share(
                    before, got, expected, precision, lambda: self._like(expected, self.oracle.truth, pair, precision)
                )
                if share is not None and self._reference_reads(label, expected, pair, precision):
                    verdict = explain(pair.kernel_label, got, expected, got != expected, precision, diagnose=False)
                    cause = f"The kernel applies {round(share, 2) + 0:g} times the reference's update to {label}."
                    return replace(verdict, message=f"{verdict.message} {cause}")
        return Verdict(True)

    def _reference_reads(self, label: str, expected: torch.Tensor, pair: OutputPair, precision: torch.dtype) -> bool:
        """An argument may resemble the result only because it holds the kernel's earlier one."""
        without = self._like(expected, self.oracle.zeroed(label), pair, precision)
        return without is None or not is_small_update(expected, without)

    def _look_closer(
        self,
        got: torch.Tensor,
        expected: torch.Tensor,
        truth: torch.Tensor | None,
        pair: OutputPair,
        precision: torch.dtype,
    ) -> torch.Tensor | None:
        if truth is not None and not _is_believable(truth, expected, precision):
            truth = None
        wide = truth is not None
        wrong = find_errors(got, expected, precision, Evidence(truth))
        if wrong is None:
            return None
        outcomes = [self._like(expected, outcome, pair, precision) for outcome in self.oracle.perturbed(wide)]
        moved = [values for values in outcomes if values is not None]
        if not moved:
            return wrong
        slack = spread(expected if truth is None else truth, moved)
        if expected.is_floating_point():
            slack *= WIDE_SLACK_FACTOR if wide else NATIVE_SLACK_FACTOR
        # Report every element that differed, including those that the perturbed runs would allow.
        return None if find_errors(got, expected, precision, Evidence(truth, slack)) is None else wrong

    @staticmethod
    def _like(
        expected: torch.Tensor, outcome: Outcome | None, pair: OutputPair, precision: torch.dtype
    ) -> torch.Tensor | None:
        value = outcome.value(pair.label) if outcome else None
        if not (isinstance(value, torch.Tensor) or is_scalar(value)):
            return None
        values = _comparable(value, precision)
        return values.to(expected.dtype).to(expected.device) if values.shape == expected.shape else None

    def _precision(self, pair: OutputPair) -> torch.dtype:
        """The float dtype whose rounding error applies. For a Python float, it is the inputs' dtype."""
        tensors = [side for side in (pair.expected, pair.got) if isinstance(side, torch.Tensor)]
        tensors = tensors or [argument.tensor for argument in self.inputs.arguments.values()]
        dtypes = [tensor.real.dtype if tensor.is_complex() else tensor.dtype for tensor in tensors]
        floats = [dtype for dtype in dtypes if dtype.is_floating_point]
        return max(floats, key=lambda dtype: torch.finfo(dtype).eps, default=torch.float64)


def _comparable(value: Any, precision: torch.dtype) -> torch.Tensor:
    """Converts a value for comparison: integers unchanged, other numbers to reals wide enough to subtract."""
    if not isinstance(value, torch.Tensor):
        number = value.item() if hasattr(value, "item") else value
        exact = isinstance(number, int) and abs(number) < 2**63
        value = torch.tensor(number) if exact else torch.tensor(complex(number), dtype=torch.complex128, device="cpu")
        value = value.real if value.is_complex() and not isinstance(number, complex) else value
    tensor: torch.Tensor = torch.view_as_real(value.resolve_conj()) if value.is_complex() else value
    if tensor.is_floating_point():
        return tensor.to(torch.float64 if precision == torch.float64 else torch.float32)
    return tensor if tensor.dtype.is_signed or tensor.element_size() == 1 else tensor.long()


def _is_believable(truth: torch.Tensor, expected: torch.Tensor, precision: torch.dtype) -> bool:
    if not expected.is_floating_point():
        return int((truth != expected).sum()) <= max(1, BELIEVABLE_OWN_ERROR * expected.numel())
    own = difference(expected, truth).abs_().div_(weights(expected, truth, precision))
    return float(own.nan_to_num_(1.0, 1.0).clamp_(max=1.0).mean()) <= BELIEVABLE_OWN_ERROR


def _is_rounding_noise(expected: torch.Tensor, truth: torch.Tensor, got: torch.Tensor) -> bool:
    """Whether the reference's result is only rounding noise, like the gradient of softmax(x).sum().

    A kernel that gives different noise can then be called neither right nor wrong.
    """
    return expected.is_floating_point() and rms(truth) < 1e-3 * rms(expected) and rms(got) <= 100 * rms(expected)


def _judge_object(pair: OutputPair) -> Verdict:
    if pair.expected is None and pair.got is None:
        return Verdict(None)
    defines_equality = any("__eq__" in vars(base) for base in type(pair.expected).__mro__[:-1])
    if defines_equality or type(pair.got) is not type(pair.expected):
        with contextlib.suppress(Exception):
            if pair.got == pair.expected:
                return Verdict(True)
            return Verdict(False, f"The kernel gives {pair.got!r:.80} for {pair.label}, not {pair.expected!r:.80}.")
    return Verdict(None, f"Objects of type {type(pair.expected).__name__} cannot be compared. Return tensors.")
