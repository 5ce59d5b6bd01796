"""Reading compilers' logs and finding GPU functions, with no compiler."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rigs import compiler_cases as cases
from rooflens.analysis.resources import with_occupancy
from rooflens.discovery.gpu_functions import gpu_functions
from rooflens.worker.compiling import assembly
from rooflens.worker.protocol import Resources


@pytest.mark.parametrize(
    ("arch", "more", "blocks", "limit"),
    [
        ("sm_100", {"tensor_memory_columns": 256}, 2, "tensor memory"),
        ("sm_100", {"tensor_memory_columns": 32}, 4, "shared memory"),
        ("gfx942", {"shared_bytes": 147_000}, 0, "shared memory"),
        ("gfx950", {"shared_bytes": 147_000}, None, None),
    ],
)
def test_limits_beyond_the_calculators(arch, more, blocks, limit):
    found = with_occupancy(
        Resources("k", "triton", arch, **{"registers": 64, "shared_bytes": 49_152, "block": 128, **more})
    )
    assert (found.blocks_per_sm, found.limited_by) == (blocks, limit)


@pytest.mark.parametrize(
    ("instruction", "operands"),
    [
        ("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", "float16"),
        ("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16", "float16_acc16"),
        ("wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16", "bfloat16"),
        ("wgmma.mma_async.sync.aligned.m64n64k32.f32.e4m3.e4m3", "float8"),
        ("mma.sync.aligned.m16n8k32.row.col.satfinite.s32.s8.s8.s32", "int8"),
        ("tcgen05.mma.cta_group::1.kind::tf32", "tf32"),
        ("v_mfma_f32_32x32x4_xf32", "tf32"),
        ("v_mfma_f32_32x32x2_f32", None),
        ("cvt.rn.f16.f32", None),
    ],
)
def test_matrix_instructions(instruction, operands):
    assert assembly.matrix_operands(f"\t{instruction} {{%r1}};") == operands


@pytest.mark.parametrize(
    ("text", "suffix", "names"),
    [
        ("__global__ void a(int);\n__global__ void a(int x) {}", ".cu", ["a"]),
        ("__global__ __launch_bounds__(N(2)) static void\n b(Pair<int, f(1)> p = {}) noexcept {", ".cu", ["b"]),
        ("__global__ void __launch_bounds__(1 << 7, 2 > 1) d(int n = 1 << 4) {}", ".cu", ["d"]),
        ("#define KERNEL __global__ __launch_bounds__(64)\nKERNEL void e() {}", ".cu", ["e"]),
        ("template <> __global__ void c<float, 4>(float*) {}", ".cuh", ["c"]),
        ('#define K(n) __global__ void n() {}\nauto s = "__global__ void s() {}"; /* __global__ v() {', ".cu", []),
        ('import triton\n"""\n@triton.jit\ndef no():"""\n@triton.jit(debug=True)\ndef yes(x,\n', ".py", ["yes"]),
        ("import triton\n@numba.jit\ndef no(): ...\n@cuda.jit\ndef nor(): ...", ".py", []),
    ],
)
def test_definitions_are_found_in_any_layout(text, suffix, names):
    assert [function.name for function in gpu_functions(text, suffix)] == names


@given(st.integers(0, len(cases.CUDA)), st.integers(0, 60), st.text('(){};<>"/*\n', max_size=5))
def test_half_typed_cuda_and_damaged_logs_never_raise(at, cut, typed):
    text = cases.CUDA[:at] + typed + cases.CUDA[at + cut :]
    lines = text.split("\n")
    assert all(each.name in lines[each.name_line - 1] for each in gpu_functions(text, ".cu"))
    assert assembly.ptxas_usage(f"Compiling entry function '{text}") == assembly.ptx_entries(f".entry {typed}") == {}
