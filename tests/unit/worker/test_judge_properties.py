"""Right variants of random kernels pass, and mutated ones fail."""

import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from rooflens.worker.devices import open_device
from rooflens.worker.inputs import Inputs, make_arguments
from rooflens.worker.judge.calls import Judge
from rooflens.worker.judge.decision import decide


def chunked_sum(x):
    return sum(part.sum(-1, keepdim=True) for part in x.flip(-1).split(7, -1))


# Each step as torch would write it, and as a kernel might.
FLOAT_STEPS = {
    "softmax": (
        lambda x, w: x.softmax(-1),
        lambda x, w: (e := (x - x.amax(-1, True)).exp()) / chunked_sum(e),
    ),
    "silu": (lambda x, w: F.silu(x), lambda x, w: x / (1 + torch.exp2(-1.44269504 * x))),
    "matmul": (lambda x, w: x @ w, lambda x, w: x[:, :5] @ w[:5] + x[:, 5:].flip(1) @ w[5:].flip(0)),
    "rms": (
        lambda x, w: F.rms_norm(x, x.shape[-1:], eps=1e-6),
        lambda x, w: x / (chunked_sum(x * x) / x.shape[-1] + 1e-6).sqrt(),
    ),
    "cumsum": (lambda x, w: x.cumsum(-1), lambda x, w: x @ torch.ones_like(w).triu()),
    "affine": (lambda x, w: x * 3 + w[0], lambda x, w: (x + w[0] / 3) * 3),
}
INTEGER_STEPS = {
    "matmul": FLOAT_STEPS["matmul"],
    "cumsum": (lambda x, w: x.cumsum(-1).to(x.dtype), FLOAT_STEPS["cumsum"][1]),
    "affine": (lambda x, w: x * 3 + w[0], lambda x, w: (x << 1) + x + w[0]),
}


def one_element(y):
    y = y.clone()
    row = y[len(y) // 2]
    row[3] += row.abs().max() if y.is_floating_point() else 1
    return y


def coarser(y):
    if not y.is_floating_point():
        return y + 1
    dropped = {torch.float32: 13, torch.float16: 5, torch.bfloat16: 5}[y.dtype]
    bits = y.view(torch.int32 if y.dtype == torch.float32 else torch.int16)
    return (bits >> dropped << dropped).view(y.dtype)


MUTATIONS = {
    "one element": one_element,
    "last row unwritten": lambda y: torch.cat([y[:-1], torch.zeros_like(y[-1:])]),
    "shifted": lambda y: y.roll(1, -1),
    "scaled": lambda y: (y.float() * 1.05).to(y.dtype) if y.is_floating_point() else y * 2,
    "precision dropped": coarser,
}


@st.composite
def programs(draw):
    dtype = draw(st.sampled_from([torch.float32, torch.float16, torch.bfloat16, torch.int32, torch.int64]))
    steps = FLOAT_STEPS if dtype.is_floating_point else INTEGER_STEPS
    names = draw(st.lists(st.sampled_from(sorted(steps)), min_size=1, max_size=3, unique=True))
    return dtype, names, draw(st.integers(8, 48)), draw(st.integers(33, 200)), draw(st.integers(0, 1000))


def judge(program, mutate):
    dtype, names, rows, columns, base_seed = program
    steps = FLOAT_STEPS if dtype.is_floating_point else INTEGER_STEPS

    def factory():
        if dtype.is_floating_point:
            return torch.randn(rows, columns).to(dtype), (torch.randn(columns, columns) / columns**0.5).to(dtype)
        return torch.randint(-9, 10, (rows, columns), dtype=dtype), torch.randint(
            -9, 10, (columns, columns), dtype=dtype
        )

    def reference(x, w):
        for name in names:
            x = steps[name][0](x, w)
        return x

    def fused(x, w):
        if dtype.is_floating_point:
            x, w = x.float(), w.float()
        for name in names:
            x = steps[name][1](x, w)
        return mutate(x.to(dtype))

    def make_inputs(seed):
        return Inputs(make_arguments(factory, base_seed + seed, fused))

    calls, inputs = Judge(fused, reference, open_device(torch.device("cpu"))), make_inputs(0)
    return decide(calls, inputs, calls.call_kernel(inputs), calls.call_reference(inputs), make_inputs)


@settings(max_examples=300)
@given(programs())
def test_right_variants_pass(program):
    verdict = judge(program, lambda y: y)
    assert verdict.correct is True, verdict.message


@settings(max_examples=300)
@given(programs(), st.sampled_from(sorted(MUTATIONS)))
def test_mutants_fail(program, mutation):
    assert judge(program, MUTATIONS[mutation]).correct is False
