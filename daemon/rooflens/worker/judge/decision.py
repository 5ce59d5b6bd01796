"""Reaches a verdict: on the very first call, on new values after timing, and on every autotune configuration."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace

from rooflens.worker.inputs import Inputs
from rooflens.worker.judge import causes
from rooflens.worker.judge.calls import Judge, is_large
from rooflens.worker.judge.outcome import Digest, Outcome
from rooflens.worker.poison import PoisonEmpty
from rooflens.worker.protocol import CANNOT_TELL, Verdict
from rooflens.worker.tensors import is_constant

INPUT_SETS = 3
SECONDS_FOR_MORE_THAN_TWO_SETS = 2.0

_CONSTANT = (
    f"The reference gives the same result for other values of {{}}, so {CANNOT_TELL}. "
    "Look for weights of zero, or a formula that cancels."
)


def decide(
    judge: Judge, inputs: Inputs, got: Outcome, expected: Outcome, make_inputs: Callable[[int], Inputs]
) -> Verdict:
    """`got` and `expected` are the first calls on `inputs`, and are released.

    `make_inputs` takes a seed, and need not save what it makes.
    """
    started = time.perf_counter()
    verdict = judge.compare(inputs, got, expected)
    if verdict.correct is False:
        return replace(causes.explain_first_call(judge, verdict, inputs, got, expected), input_sets=1)
    sets, large, fixed = 1, is_large(inputs, expected), None
    for seed in range(1, INPUT_SETS):
        if seed > 1 and (large or time.perf_counter() - started > SECONDS_FOR_MORE_THAN_TWO_SETS):
            break
        previous, previously_expected = got.digest(), expected.digest()
        got.release()
        expected.release()
        inputs, changed = _next_set(inputs, make_inputs, seed)
        got, expected = judge.call_again(inputs, got), judge.call_reference(inputs, PoisonEmpty())
        repeated = expected.digest().matches(previously_expected)
        sets += not repeated
        latest = judge.compare(inputs, got, expected)
        if latest.correct is False:
            return replace(causes.explain_later_call(judge, latest, inputs, got, expected, previous), input_sets=sets)
        if seed == 1 and repeated:
            fixed = got.digest()
        if latest.correct is None:
            verdict = latest
    got.release()
    for configuration, found in judge.other_configurations(inputs, got, expected):
        if found.correct is False:
            return replace(
                found, message=f"The configuration {configuration} is wrong. {found.message}", input_sets=sets
            )
    if fixed and sets == 1:
        doubt = _doubt_constant(judge, inputs, changed, expected) if verdict.correct else None
        expected.release()
        is_stale = _ignores_new_values(judge, inputs, fixed, large)
        verdict = Verdict(False, causes.STALE) if is_stale else doubt or verdict
    return replace(verdict, input_sets=sets)


def _next_set(inputs: Inputs, make_inputs: Callable[[int], Inputs], seed: int) -> tuple[Inputs, list[str]]:
    """The second set goes to the first's addresses, which exposes stale output. Also says which arguments changed."""
    inputs.drop_saved()
    try:
        fresh = make_inputs(seed)
        changed = fresh.differing_from(inputs)
        if seed == 1 and inputs.take_values(fresh):
            return inputs, changed
        fresh.save()
        return fresh, changed
    finally:
        inputs.save()


def _doubt_constant(judge: Judge, inputs: Inputs, changed: list[str], expected: Outcome) -> Verdict | None:
    """For a reference that gave one result every time. `changed` has the arguments that differed."""
    results = [each for each in expected.tensors() if each.numel()]
    floats = {label: each.tensor for label, each in inputs.arguments.items() if each.tensor.is_floating_point()}
    if not changed and all(each.numel() > 1 and is_constant(each) for each in results):  # the factory seeds itself
        changed = [label for label, tensor in floats.items() if not is_constant(tensor)]
    oracle = judge.oracle(inputs, expected)
    read = [label for label in changed if results and label in floats and oracle.survey.reads(floats[label])]
    if read and all(each.is_floating_point() and each.numel() > 1 for each in results):
        return Verdict(None, _CONSTANT.format(read[0]))
    judge.notes += [_CONSTANT.format(label) for label in read[:1]]  # a flag or a count may rightly stay the same
    return None


def _ignores_new_values(judge: Judge, inputs: Inputs, previous: Digest, large: bool) -> bool:
    """Whether the kernel's output stays the same when its inputs are scaled, and the reference's does not.

    This is for a factory that always gives the same values. The kernel may not be meant for the scaled values, so
    nothing else is checked on them.
    """
    try:
        with inputs.scaled(0.75, can_restore=not large):
            got = judge.call_kernel(inputs)
            if not got.digest().matches(previous):
                return False
            return judge.compare(inputs, got, judge.call_reference(inputs)).correct is False
    except Exception:
        return False
