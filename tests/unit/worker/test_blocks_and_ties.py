"""Comparing a block at a time gives the whole tensor's verdict, and an order is free only where torch leaves it so."""

from unittest import mock

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rooflens.worker.devices import open_device
from rooflens.worker.inputs import Inputs
from rooflens.worker.judge import blocks, calls
from rooflens.worker.judge.calls import Judge

SHAPES = st.lists(st.integers(1, 12), min_size=1, max_size=4)


def compare(kernel, reference, *args):
    judge = Judge(kernel, reference, open_device(torch.device("cpu")))
    inputs = Inputs({f"a{n}": each for n, each in enumerate(args)})
    return judge.compare(inputs, judge.call_kernel(inputs), judge.call_reference(inputs))


def small_blocks():
    return mock.patch.object(blocks, "BLOCK_ELEMENTS", 64)


@given(SHAPES)
def test_blocks_cover_a_tensor_once_and_in_order(shape):
    whole = torch.arange(torch.Size(shape).numel()).view(shape)
    with small_blocks():
        parts = [whole[block].flatten() for block in blocks.blocks_of(shape)]
    assert torch.equal(torch.cat(parts), whole.flatten()) and max(map(len, parts)) <= 64


@settings(max_examples=30)
@given(SHAPES, st.integers(0, 99), st.booleans())
def test_wrong_elements_are_counted_over_all_blocks(shape, seed, is_large):
    torch.manual_seed(seed)
    x, wrong = torch.randn(shape), torch.rand(shape) < 0.05
    with small_blocks(), mock.patch.object(calls, "LARGE_BYTES", 0 if is_large else 1 << 30):
        verdict = compare(lambda x: x * 3 + 5 * wrong, lambda x: x * 3, x)
    assert verdict.correct is (not wrong.any())
    if wrong.any():
        assert (verdict.mismatch.count, verdict.mismatch.first_index) == (wrong.sum(), wrong.nonzero()[0].tolist())


def test_a_large_case_runs_float64_on_a_slice_of_its_rows():
    def sloppy(x):
        rows.append((len(x), x.dtype))
        return (x + 64) - 64

    rows = []
    with small_blocks(), mock.patch.object(calls, "LARGE_BYTES", 0):
        assert compare(torch.clone, sloppy, torch.randn(64, 32).bfloat16()).correct
    assert {count for count, dtype in rows if dtype == torch.float64} == {2}


@settings(max_examples=40)
@given(st.integers(0, 999), st.integers(2, 9), st.booleans(), st.sampled_from([0, -1]))
def test_any_order_of_ties_passes_unless_the_sort_is_stable(seed, k, largest, dim):
    torch.manual_seed(seed)
    x, noise = torch.randint(3, (10, 12)).float(), torch.rand(10, 12) / 2

    def ranked(x):
        indices = (x + noise).topk(k, dim, largest).indices
        return x.gather(dim, indices) * 2, indices.int()

    def reference(x, **options):
        values, indices = (x * 2).sort(dim=dim, descending=largest, **options)
        return values.narrow(dim, 0, k), indices.narrow(dim, 0, k).int()

    assert compare(ranked, reference, x).correct
    is_stable = torch.equal(ranked(x)[1], reference(x, stable=True)[1])
    assert compare(ranked, lambda x: reference(x, stable=True), x).correct is is_stable


@settings(max_examples=20)
@given(st.integers(0, 999))
def test_an_unsorted_topk_may_come_in_any_order_but_must_hold_the_largest(seed):
    torch.manual_seed(seed)
    x, order = torch.randn(6, 20), torch.randperm(5)
    for parts in (slice(0, 2), slice(0, 1), slice(1, 2)):

        def reference(x, parts=parts):
            return x.topk(5, sorted=False)[parts]

        assert compare(lambda x, p=parts: [each[:, order] for each in x.topk(5)[p]], reference, x).correct
        assert compare(lambda x, p=parts: [each[:, 1:] for each in x.topk(6)[p]], reference, x).correct is False
