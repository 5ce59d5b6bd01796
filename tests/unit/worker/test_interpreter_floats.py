"""bfloat16 and the 8-bit floats in interpreted kernels, against torch, bit for bit."""

import math
import operator

import pytest
import torch

from rooflens.worker.interpreter import gaps
from rooflens.worker.patches import Patches

tl = pytest.importorskip("triton.language")
interpreter = pytest.importorskip("triton.runtime.interpreter")
jit = interpreter.InterpretedFunction

FLOAT8 = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]
WIDER = [torch.bfloat16, torch.float16, torch.float32, torch.float64]
BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@pytest.fixture(autouse=True)
def _corrected():
    with Patches() as patches:
        gaps.close(interpreter, patches, print)
        # On a busy machine, waking torch's threads takes far longer than these small operations.
        patches.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        yield


def every(dtype):
    return torch.arange(256**dtype.itemsize).to(BITS[dtype.itemsize]).view(dtype)


def shuffled(values, seed):
    return values[torch.randperm(len(values), generator=torch.Generator().manual_seed(seed))]


def around_every_tie():
    """float32 values at, just below and just above each bfloat16 value and each midpoint between two."""
    upper = every(torch.bfloat16).float().view(torch.int32)
    return torch.cat([upper + lower for lower in (0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF, 0x4000, 0xC000)]).view(
        torch.float32
    )


def assert_same_bits(got, expected):
    """Any NaN stands for any other."""
    assert got.dtype == expected.dtype
    same = got.view(BITS[got.itemsize]) == expected.view(BITS[got.itemsize])
    same |= got.double().isnan() & expected.double().isnan()
    assert same.all(), (got.double()[~same][:5], expected.double()[~same][:5])


@jit
def apply_kernel(out, x, y, z, FUNCTION: tl.constexpr, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(out + at, FUNCTION(tl.load(x + at), tl.load(y + at), tl.load(z + at)))


def apply(function, dtype, x, y=None, z=None):
    out = torch.empty(len(x), dtype=dtype)
    apply_kernel[(1,)](out, x, x if y is None else y, x if z is None else z, function, len(x))
    return out


def convert(x, dtype):
    return apply(lambda x, *_: x, dtype, x)


@pytest.mark.parametrize("dtype", WIDER, ids=str)
@pytest.mark.parametrize("source", [torch.bfloat16, torch.float16, *FLOAT8], ids=str)
def test_every_value_converts(source, dtype):
    assert_same_bits(convert(every(source), dtype), every(source).to(dtype))


@pytest.mark.parametrize("source", [torch.float32, torch.float64], ids=str)
def test_rounding_to_bfloat16(source):
    x = around_every_tie().to(source)
    assert_same_bits(convert(x, torch.bfloat16), x.bfloat16())


@pytest.mark.parametrize("dtype", FLOAT8, ids=str)
@pytest.mark.parametrize("source", [torch.bfloat16, torch.float16, torch.float32], ids=str)
def test_rounding_to_float8_saturates_and_is_otherwise_torchs(source, dtype):
    x = every(source) if source.itemsize == 2 else around_every_tie()[: 2**17]
    largest = torch.finfo(dtype).max
    assert_same_bits(convert(x, dtype), x.float().clamp(-largest, largest).to(dtype))


@pytest.mark.parametrize(
    ("dtype", "target"), [(torch.bfloat16, tl.bfloat16), (torch.float16, tl.float16), (torch.float8_e5m2, tl.float8e5)]
)
def test_rounding_toward_zero(dtype, target):
    x = around_every_tie()[3 * 2**16 : 4 * 2**16].nan_to_num()
    steps = every(dtype).float()
    steps = steps[steps.isfinite() & (steps >= 0)].unique()
    expected = steps[torch.searchsorted(steps, x.abs(), right=True) - 1].copysign(x).to(dtype)
    assert_same_bits(apply(lambda x, *_: x.to(target, fp_downcast_rounding="rtz"), dtype, x), expected)


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64], ids=str)
def test_integers_and_bfloat16(dtype):
    limits = torch.iinfo(dtype)
    integers = torch.randint(limits.min, limits.max, (4096,), generator=torch.Generator().manual_seed(0)).to(dtype)
    assert_same_bits(convert(integers, torch.bfloat16), integers.bfloat16())
    x = every(torch.bfloat16)
    x = torch.where((x.double() >= limits.min) & (x.double() < limits.max), x, 0)
    assert_same_bits(convert(x, dtype), x.to(dtype))


def test_booleans_and_bfloat16():
    x = every(torch.bfloat16)
    assert_same_bits(apply(lambda x, *_: x.to(tl.int1).to(tl.bfloat16), x.dtype, x), x.bool().bfloat16())


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "lt", "le", "gt", "ge", "eq", "ne"])
def test_bfloat16_operators(name):
    operation = getattr(operator, name)
    x = every(torch.bfloat16).repeat(2)
    # Unrelated operands, and then close ones, whose sums and differences need rounding.
    y = torch.cat([shuffled(every(torch.bfloat16), 1), every(torch.bfloat16).roll(77)])
    expected = operation(x, y)
    assert_same_bits(apply(lambda x, y, _: operation(x, y), expected.dtype, x, y), expected)


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (lambda x, y, z: tl.abs(x), lambda x, y, z: x.abs()),
        (lambda x, y, z: -x + 1, lambda x, y, z: 1 - x),
        (lambda x, y, z: x * 0.375, lambda x, y, z: x * 0.375),
        (lambda x, y, z: x * y + z, lambda x, y, z: x * y + z),
        (lambda x, y, z: tl.maximum(x, y), lambda x, y, z: x.fmax(y)),
        (lambda x, y, z: tl.minimum(x, y, tl.PropagateNan.ALL), lambda x, y, z: x.minimum(y)),
        (lambda x, y, z: tl.clamp(x, -2.0, 3.0, tl.PropagateNan.ALL), lambda x, y, z: x.clamp(-2, 3)),
        (lambda x, y, z: tl.where(x > y, z, 0.1), lambda x, y, z: torch.where(x > y, z, 0.1)),
    ],
)
def test_bfloat16_functions(function, reference):
    values = every(torch.bfloat16)
    values[values.isnan()] = math.nan  # libraries disagree on the maximum of a number and a signalling NaN
    x, y, z = (shuffled(values, seed) for seed in range(3))
    assert_same_bits(apply(function, x.dtype, x, y, z), reference(x, y, z))


def test_fma_rounds_once():
    # The product is halfway between two bfloat16 values, so the tiny addend decides.
    x, z = torch.full((2,), 17.0).bfloat16(), torch.tensor([2.0**-30, -(2.0**-30)]).bfloat16()
    assert apply(lambda x, y, z: tl.fma(x, y, z), x.dtype, x, x, z).tolist() == [290, 288]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, *FLOAT8[:2]], ids=str)
def test_dot_accumulates_in_float32(dtype):
    x, y = torch.randint(-7, 8, (2, 32, 32), generator=torch.Generator().manual_seed(0)) * 4.0
    got = apply(
        lambda x, y, _: tl.dot(x.reshape(32, 32), y.reshape(32, 32)).reshape(1024),
        torch.float32,
        x.flatten().to(dtype),
        y.flatten().to(dtype),
    )
    assert torch.equal(got, (x @ y).flatten())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_a_long_sum_down_a_column_does_not_stall(dtype):
    def column_sums(x, *_):
        return tl.sum(x.reshape(4096, 2), 0)[None, :].broadcast_to(4096, 2).reshape(8192)

    assert apply(column_sums, dtype, torch.ones(8192, dtype=dtype))[0] == 4096


@jit
def larger(a, b):
    return tl.maximum(a, b).to(a.dtype)


@jit
def larger_by_branch(a, b):
    if a > b:
        return a
    return b


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (lambda x: tl.cumsum(x, 0), lambda x: x.cumsum(0)),
        (lambda x: tl.cumsum(x, 0, reverse=True), lambda x: x.flip(0).cumsum(0).flip(0)),
        (lambda x: x - tl.min(x, 0), lambda x: x - x.min()),
        (lambda x: x + tl.argmax(x, 0), lambda x: x + x.argmax()),
        (lambda x: x - tl.reduce(x, 0, larger), lambda x: x - x.max()),
        (lambda x: x - tl.reduce(x, 0, larger_by_branch), lambda x: x - x.max()),
        (lambda x: tl.associative_scan(x, 0, larger), lambda x: x.cummax(0).values),
        (lambda x: tl.associative_scan(x, 0, larger_by_branch), lambda x: x.cummax(0).values),
    ],
)
def test_bfloat16_reductions_and_scans(function, reference):
    x = shuffled(torch.arange(-9, 7), 3).bfloat16()
    assert torch.equal(apply(lambda x, *_: function(x), x.dtype, x), reference(x))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_atomic_add_with_shared_addresses(dtype):
    @jit
    def kernel(totals, previous):
        at = tl.arange(0, 8)
        tl.store(previous + at, tl.atomic_add(totals + at % 2, at - 2.5, mask=at < 7), mask=at < 7)

    totals, previous = torch.ones(2, dtype=dtype), torch.zeros(8)
    kernel[(1,)](totals, previous)
    assert totals.tolist() == [3, 2.5]
    assert previous.tolist() == [1, 1, -1.5, -0.5, -2, 0, -0.5, 0]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e5m2], ids=str)
def test_masked_lanes_take_other(dtype):
    @jit
    def kernel(out, x):
        at = tl.arange(0, 2)
        tl.store(out + at, tl.load(x + at, mask=at < 1, other=-1.5))

    out = torch.empty(2)
    kernel[(1,)](out, torch.ones(1).to(dtype))
    assert out.tolist() == [1, -1.5]


def test_a_descriptor_pads_with_nan():
    @jit
    def kernel(out, x):
        block = tl.make_tensor_descriptor(x, [8], [1], [16], padding_option="nan").load([0])
        tl.store(out + tl.arange(0, 16), block)

    out = torch.empty(16)
    kernel[(1,)](out, torch.ones(8).bfloat16())
    assert_same_bits(out, torch.tensor([1] * 8 + [math.nan] * 8))


def test_a_scaled_dot_keeps_the_range_of_bfloat16():
    def scaled(x, y, _):
        scale = tl.full((32, 1), 128, tl.uint8)
        return tl.dot_scaled(x.reshape(32, 32), None, "bf16", y.reshape(32, 32), scale, "e4m3").reshape(1024)

    x, y = torch.full((1024,), 2.0**40).bfloat16(), torch.ones(1024).to(torch.float8_e4m3fn)
    assert (apply(scaled, torch.float32, x, y) == 2.0**46).all()


def test_a_scaled_dot_of_float4_with_float8_scales():
    def scaled(x, y, _):
        scale = tl.full((32, 4), 1.5, tl.float32).to(tl.float8e4nv)
        return tl.dot_scaled(x.reshape(32, 32), scale, "e2m1", y.reshape(32, 32), scale, "e2m1").reshape(1024)

    # The pairs are (1, 6) and (-0.5, 2).
    x, y = (torch.full((1024,), code, dtype=torch.uint8) for code in (0x72, 0x49))
    assert (apply(scaled, torch.float32, x, y) == 32 * 11.5 * 1.5**2).all()
