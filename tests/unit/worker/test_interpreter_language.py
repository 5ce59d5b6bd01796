"""Interpreted kernels mean what they do on a GPU: scalars, control flow, libdevice, launches and autotuning."""

import math

import pytest
import torch

from rooflens.worker.failures import NeedsGpu, cause_of
from rooflens.worker.interpreter import autotuning, gaps
from rooflens.worker.patches import Patches

triton = pytest.importorskip("triton")

import triton.language as tl  # noqa: E402
from triton.language import arange, static_range, store  # noqa: E402
from triton.language.extra import libdevice  # noqa: E402
from triton.language.extra.cuda import libdevice as cuda_libdevice  # noqa: E402
from triton.language.extra.hip import libdevice as hip_libdevice  # noqa: E402
from triton.language.extra.libdevice import tanh  # noqa: E402
from triton.runtime import autotuner, interpreter  # noqa: E402

jit = interpreter.InterpretedFunction
THREE = tl.constexpr(3)
NOTHING = tl.constexpr(None)


@pytest.fixture(autouse=True)
def notes():
    collected = []
    with Patches() as patches:
        gaps.close(interpreter, patches, collected.append)
        yield collected


@jit
def call_kernel(out, inputs, FUNCTION: tl.constexpr, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(out + at, FUNCTION(*[tl.load(x + at) for x in inputs]))


def call(function, *inputs, dtype=None):
    out = torch.empty_like(inputs[0], dtype=dtype)
    call_kernel[(1,)](out, inputs, function, len(out))
    return out


def raised_by(function, *inputs):
    with pytest.raises(triton.InterpreterError) as caught:
        call(function, *inputs)
    return caught.value.__cause__


def test_scalar_arguments_have_a_gpus_types():
    seen = []

    @jit
    def kernel(x, s, n, large, flag, wide: tl.float64, long: "tl.int64", pair, C: tl.constexpr, default=2.0):
        seen.extend(value.dtype for value in (s, n, large, flag, wide, long, pair[1], default))
        seen.extend([(tl.load(x) * s).dtype, (tl.load(x) * C).dtype, C.value])

    kernel[(1,)](torch.ones(1).bfloat16(), 0.5, 7, 2**31, True, 0.1, 7, (1, 0.5), 0.5)
    assert seen[:8] == [tl.float32, tl.int32, tl.int64, tl.int1, tl.float64, tl.int64, tl.float32, tl.float32]
    assert seen[8:] == [tl.float32, tl.bfloat16, 0.5]


def test_loop_variables_are_scalars_unless_static():
    seen = []

    @jit
    def kernel(n):
        for i in range(2, 0, -1):
            seen.append((i.dtype, int(i)))
        for i in tl.range(n.to(tl.int64), num_stages=2):
            seen.append((i.dtype, int(i)))
        for i in static_range(THREE, 4):
            seen.append((type(i), i))

    kernel[(1,)](1)
    assert seen == [(tl.int32, 2), (tl.int32, 1), (tl.int64, 0), (int, 3)]


def boolean_operators(x):
    return (x > 0 and x < 3) * 1 + (x < 1 or x > 2) * 10 + (not x > 1) * 100 + (0 < x <= 1) * 1000


def constants_beside_tensors(x):
    limit: tl.constexpr = THREE
    return (THREE * x).to(tl.int32) + (1 << THREE) + (limit > x).to(tl.int32) + (100 if NOTHING is None else 0)


def builtin_extremes(x):
    return min(max(x, 1), 2, THREE)


def unpacked_constants(x):
    low, high = 1, 2.5
    return x + low.to(tl.int32) + high.to(tl.int32)


def scalar_comparison_as_mask(x):
    half = 0.5
    return (half > 0.0) & (x > 1)


def hints(x):
    tl.assume(x > 1)
    tl.debug_barrier()
    tl.extra.cuda.gdc_wait()
    tl.extra.cuda.gdc_launch_dependents()
    return x + tl.extra.cuda.num_warps()


def division_by_zero_in_a_masked_lane(x):
    return tl.where(x > 0, 6 / x, 0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (boolean_operators, [110, 1101, 1, 10]),
        (constants_beside_tensors, [109, 112, 115, 117]),
        (builtin_extremes, [1, 1, 2, 2]),
        (unpacked_constants, [3, 4, 5, 6]),
        (scalar_comparison_as_mask, [0, 0, 1, 1]),
        (hints, [4, 5, 6, 7]),
        (division_by_zero_in_a_masked_lane, [0, 6, 3, 2]),
    ],
)
def test_python_constructs(function, expected):
    assert call(jit(function), torch.arange(4, dtype=torch.int32)).tolist() == expected


def test_a_scan_keeps_the_order_of_its_operands():
    @jit
    def compose(scale, shift, next_scale, next_shift):
        return scale * next_scale, shift * next_scale + next_shift

    got = call(lambda a, b: tl.associative_scan((a, b), 0, compose)[1], torch.full((8,), 2), torch.arange(8))
    assert got.tolist() == [0, 1, 4, 11, 26, 57, 120, 247]


def test_a_reduction_of_a_tuple_is_a_tuple():
    @jit
    def add(a, b):
        return a + b

    assert call(lambda x: x + tl.reduce((x,), 0, add)[0], torch.arange(2)).tolist() == [1, 2]


def test_a_histogram_drops_values_outside_its_bins():
    assert call(lambda x: tl.histogram(x, 4), torch.tensor([-1, 2, 2, 4], dtype=torch.int32)).tolist() == [0, 0, 2, 0]


def test_a_module_that_imports_only_names():
    def helper(out):
        store(out + arange(0, 2), 7)

    bare = type(helper)(helper.__code__, names := {"store": store, "arange": arange})
    jit(bare)[(1,)](out := torch.zeros(2))
    assert out.tolist() == [7, 7]
    assert names.keys() - {"__builtins__"} == {"store", "arange"}


def test_a_kernel_with_no_source_is_an_error():
    exec("def kernel(): pass", names := {})
    with pytest.raises(OSError, match="Define it in a file"):
        jit(names["kernel"])[(1,)]()


@jit
def fill(out, value, BLOCK: tl.constexpr):
    tl.store(out + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), value)


@pytest.mark.parametrize("grid", [[2], lambda meta: [math.ceil(meta["out"].numel() * meta["value"]) // meta["BLOCK"]]])
def test_a_grid_may_be_a_list_and_sees_plain_arguments(grid):
    out = torch.zeros(8)
    assert fill[grid](out, 0.5, BLOCK=2, num_warps=8) is None
    assert out.tolist() == [0.5] * 4 + [0] * 4


def test_warmup_gives_nominal_figures_and_launches(notes):
    out = torch.zeros(4)
    compiled = fill.warmup(torch.float32, 1.0, BLOCK=2, grid=(1,))
    compiled._init_handles()
    compiled[(2, 1, 1)](out, 5.0, 2)
    assert out.tolist() == [5] * 4 and not notes
    assert compiled.n_regs > 0 and compiled.metadata.shared > 0
    assert len(notes) == 1 and "nominal" in notes[0]
    with pytest.raises(NeedsGpu, match="asm"):
        compiled.asm["ptx"]


def test_triton_is_left_as_it_was():
    owners = (tl, tl.core, tl.math, tl.tensor, tl.dtype, tl.constexpr, triton.JITFunction, jit)
    before = [dict(vars(owner)) for owner in owners]
    call(lambda x: x + tl.sum(x), torch.ones(2))
    raised_by(lambda x: x.missing, torch.ones(2))
    assert [dict(vars(owner)) for owner in owners] == before


UNARY = {
    **{
        name: getattr(torch, name) for name in ("tanh", "sinh", "cosh", "tan", "asin", "acos", "atan", "asinh", "acosh")
    },
    **{
        name: getattr(torch, name)
        for name in ("atanh", "exp", "exp2", "expm1", "log", "log1p", "log10", "rsqrt", "abs")
    },
    **{name: getattr(torch, name) for name in ("erf", "erfc", "erfinv", "lgamma", "trunc", "floor", "ceil", "isnan")},
    "isinf": torch.isinf,
    "signbit": torch.signbit,
    "finitef": torch.isfinite,
    "rint": torch.round,
    "nearbyint": torch.round,
    "round": lambda x: (x.abs() + 0.5).floor().copysign(x),
    "erfcx": torch.special.erfcx,
    "normcdf": torch.special.ndtr,
    "normcdfinv": torch.special.ndtri,
    "fast_expf": torch.exp,
    "fast_log2f": torch.log2,
    "sqrt_rn": torch.sqrt,
    "rcp_rn": torch.reciprocal,
    "saturatef": lambda x: x.nan_to_num().clamp(0, 1),
}
BINARY = {
    **{name: getattr(torch, name) for name in ("pow", "fmod", "copysign", "atan2", "hypot")},
    "div_rn": torch.div,
    "fast_dividef": torch.div,
    "add_rn": torch.add,
    "mul_rn": torch.mul,
}
POINTS = torch.tensor(
    [0, 1e-12, 0.3, 0.5, 0.999, 1, 2.5, 30, -0.0, -0.5, -0.9, -1, -3.5, math.inf, -math.inf, math.nan]
)


@pytest.mark.parametrize("name", [*UNARY, *BINARY])
def test_libdevice_agrees_with_torch(name):
    inputs = [POINTS] if name in UNARY else [POINTS.repeat(16), POINTS.repeat_interleave(16)]
    expected = {**UNARY, **BINARY}[name](*(x.double() for x in inputs)).float()
    assert torch.allclose(call(getattr(libdevice, name), *inputs), expected, rtol=2e-7, atol=1e-30, equal_nan=True)


@pytest.mark.parametrize(
    ("name", "inputs", "expected"),
    [
        ("popc", [0, 7, -1, 256], [0, 3, 32, 1]),
        ("clz", [0, 1, -1, 256], [32, 31, 0, 23]),
        ("ffs", [0, 1, -2, 256], [0, 1, 2, 9]),
        ("brev", [0, 1, -1, 2], [0, -(2**31), -1, 2**30]),
        ("float_as_int", [1.0, -0.0], [0x3F800000, -(2**31)]),
        ("llrint", [2.5, -3.5], [2, -4]),
        ("llround", [2.5, -3.5], [3, -4]),
        ("float2int_rd", [-0.5, 1e20, -1e20, math.nan], [-1, 2**31 - 1, -(2**31), 0]),
    ],
)
def test_libdevice_integers(name, inputs, expected):
    x = torch.tensor(inputs, dtype=torch.int32 if isinstance(inputs[0], int) else torch.float32)
    assert call(getattr(libdevice, name), x, dtype=torch.int64).tolist() == expected


@pytest.mark.parametrize("function", [tanh, cuda_libdevice.tanh, hip_libdevice.tanh])
def test_libdevice_from_any_module(function):
    x = torch.tensor([0.5, -2], dtype=torch.float64)
    assert torch.allclose(call(function, x), x.tanh(), rtol=1e-14, atol=0)


def branch_on_a_block(x):
    return x if x > 0 else -x


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (tanh, "libdevice.tanh does not take (bf16)"),
        (jit(branch_on_a_block), "tl.where"),
        (lambda x: tl.tanh(x), "tanh"),
    ],
)
def test_what_would_not_compile_is_an_ordinary_error(function, words):
    error = raised_by(function, torch.ones(2).bfloat16())
    assert words in str(error) and cause_of(error, NeedsGpu) is None


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [x], tl.float32, True, 1), "inline assembly"),
        (libdevice.j0, "__nv_j0f"),
        (lambda x: tl.core.extern_elementwise("", "", [x], {(tl.float32,): ("mine", tl.float32)}, True), "mine"),
    ],
)
def test_what_cannot_be_interpreted_needs_a_gpu(function, words):
    error = raised_by(function, torch.ones(2))
    assert isinstance(error, NeedsGpu) and words in str(error) and str(error).endswith("Check it on a GPU.")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda patch: patch.setattr(triton, "__version__", "3.1.0"), r"Triton 3\.1\.0 .* NumPy 2.*numpy<2"),
        (lambda patch: patch.delattr(interpreter.InterpreterBuilder, "cast_impl"), "cannot correct .* Install"),
    ],
)
def test_a_triton_that_cannot_be_trusted_gives_no_result(monkeypatch, change, words):
    monkeypatch.setattr(interpreter.np, "__version__", "2.0.0")
    change(monkeypatch)
    with Patches() as patches:
        gaps.close(interpreter, patches, print)
        with pytest.raises(NeedsGpu, match=words):
            fill[(1,)](torch.zeros(2), 1.0, 2)


@pytest.mark.parametrize(
    ("blocks", "has_time", "expected"),
    [
        ((2, 4, 8), True, [2, 4, 8, 2]),
        ((2, 4, 8), False, [2, 2]),
        ((1, 4, 8), True, [4, 8, 4]),
        ((1, 4, 8), False, [4, 4]),
    ],
)
def test_autotuning(blocks, has_time, expected):
    ran = []

    @jit
    def kernel(n, BLOCK: tl.constexpr):
        tl.static_assert(BLOCK > 1)
        ran.append(BLOCK)

    with Patches() as patches:
        autotuning.run_untimed(autotuner, patches, lambda: has_time)
        tuned = triton.autotune([triton.Config({"BLOCK": block}) for block in blocks], key=["n"])(kernel)
        tuned[(1,)](5)
        tuned[(1,)](6)
    assert ran == expected * 2


def test_a_static_assert_that_no_candidate_passes_is_an_error():
    @jit
    def kernel(BLOCK: tl.constexpr):
        tl.static_assert(BLOCK > 8, "too small")

    with Patches() as patches:
        autotuning.run_untimed(autotuner, patches, lambda: True)
        with pytest.raises(triton.InterpreterError, match="too small"):
            triton.autotune([triton.Config({"BLOCK": block}) for block in (2, 4)], key=[])(kernel)[(1,)]()
