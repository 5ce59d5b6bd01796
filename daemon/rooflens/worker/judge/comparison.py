"""Compares one call of the kernel with one of the reference, rerunning the reference only when needed."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

import torch

from rooflens.worker.inputs import Inputs
from rooflens.worker.judge.blocks import Block, blocks_of, sparingly
from rooflens.worker.judge.closeness import Tolerance
from rooflens.worker.judge.diagnosis import WrongElements, explain, find_pattern
from rooflens.worker.judge.oracle import Oracle
from rooflens.worker.judge.outcome import DifferentForm, Outcome, OutputPair, is_scalar, pair_up
from rooflens.worker.judge.output_check import VARIES, BlockCheck, RealOutput, Wrong
from rooflens.worker.protocol import WIDE_TOLERANCE, Verdict
from rooflens.worker.tensors import same_bits

_NOTHING = "The reference gave nothing to compare."


@dataclass
class Comparator:
    inputs: Inputs
    oracle: Oracle
    tolerance: Tolerance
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
        unchecked = [verdict.message for verdict in verdicts if verdict.message]
        if any(verdict.correct for verdict in verdicts) and VARIES not in unchecked:
            self.notes += unchecked
            return Verdict(True)
        return Verdict(None, VARIES if VARIES in unchecked else next(iter(unchecked), _NOTHING))

    def _judge(self, pair: OutputPair) -> Verdict:
        if not isinstance(pair.expected, torch.Tensor) and not (is_scalar(pair.got) and is_scalar(pair.expected)):
            return _judge_object(pair)
        output = RealOutput.of(pair, self.inputs)
        if output.expected.numel() == 0:
            return Verdict(None)
        blocks = blocks_of(output.expected.shape)
        if all(_is_all_nan(output, block) for block in blocks):
            return Verdict(None, f"The reference gives only NaN for {pair.label}. Is an input from torch.empty?")
        if self.tolerance.is_users and self._passes_zeros(output, blocks):
            self.notes.append(f"{WIDE_TOLERANCE} for {pair.label}.")
        differing = [block for block in blocks if not same_bits(output.got[block], output.expected[block])]
        return self._judge_blocks(output, differing) if differing else Verdict(True)

    def _judge_blocks(self, output: RealOutput, blocks: list[Block]) -> Verdict:
        """Every block meets the base tolerance or not. The reference is rerun for the worst of those that do not."""
        mask: torch.Tensor | None = None
        failing: dict[int, WrongElements] = {}
        for number, block in enumerate(sparingly(blocks)):
            got, expected = output.values(block)
            if (wrong := self.tolerance.errors(got, expected, output.precision)) is not None:
                mask = wrong.new_zeros(output.expected.shape) if mask is None else mask
                mask[block], failing[number] = wrong, WrongElements.of(got, expected, wrong, block)
        worst = (
            [max(failing, key=lambda n: failing[n].largest), max(failing, key=lambda n: failing[n].count)]
            if failing
            else [0]
        )
        for number in dict.fromkeys(worst):
            block = blocks[number]
            check = BlockCheck(output, block, self.inputs, self.oracle, self.tolerance)
            found = check.look_closer(mask[block]) if mask is not None else check.judge_update()
            if isinstance(found, Wrong):
                mask = found.mask.new_zeros(output.expected.shape) if mask is None else mask
                mask[block], failing[number] = (
                    found.mask,
                    WrongElements.of(check.got, check.expected, found.mask, block),
                )
                cause = found.cause or find_pattern(
                    check.got, check.expected, found.mask, output.precision, lambda: self.oracle.cheap_survey.has_matmul
                )
                return explain(output.pair.kernel_label, WrongElements.in_all(list(failing.values())), mask, cause)
            if not found.correct:
                return found
        return Verdict(True)

    def _passes_zeros(self, output: RealOutput, blocks: list[Block]) -> bool:
        has_values = False
        for block in sparingly(blocks):
            _, expected = output.values(block)
            has_values |= bool(expected.any())
            if self.tolerance.errors(torch.zeros_like(expected), expected, output.precision) is not None:
                return False
        return has_values


def _is_all_nan(output: RealOutput, block: Block) -> bool:
    expected = output.expected[block]
    if not (expected.is_floating_point() and expected.flatten()[0].float().isnan()):
        return False
    return all(bool(side.isnan().all()) for side in output.values(block))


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
