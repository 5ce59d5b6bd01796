"""Kernels that Triton's interpreter fails on its own get a verdict from a worker with no GPU."""

import pytest

from rigs.kernels import source

pytest.importorskip("triton")

NORM = source("""
import triton, triton.language as tl
from triton.language.extra.libdevice import rsqrt

@triton.jit
def norm_kernel(x, out, rows, n, eps, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        start = row.to(tl.int64) * n
        values = tl.load(x + start + at, mask=at >= 0 and at < n, other=0.0).to(tl.float32)
        scale = rsqrt(tl.sum(values * values) / n + eps.to(tl.float32))
        tl.store(out + start + at, values * scale, mask=at < n and at >= 0)

@rooflens.benchmark(args=lambda: (randn(5, 50).bfloat16(),), ref=lambda x: F.rms_norm(x, (50,), eps=1e-5))
def norm(x):
    out = torch.empty_like(x)
    norm_kernel[[2]](x, out, 5, 50, 1e-5, BLOCK=64)
    return out
""")


def test_libdevice_scalar_methods_and_boolean_operators(bench):
    assert bench(NORM).correct
    assert bench(NORM.replace("/ n + eps", "/ BLOCK + eps")).status == "wrong"


def test_a_launcher_that_sizes_its_grid_from_a_warmup(bench):
    launcher = """compiled = norm_kernel.warmup(x, out, 5, 50, 1e-5, BLOCK=64, grid=(1,))
    compiled._init_handles()
    compiled[(min(5, 65536 // compiled.n_regs), 1, 1)](x, out, 5, 50, 1e-5, 64)"""
    result = bench(NORM.replace("norm_kernel[[2]](x, out, 5, 50, 1e-5, BLOCK=64)", launcher))
    assert result.correct
    assert sum("nominal" in note for note in result.notes) == 1


def test_a_type_that_libdevice_lacks_is_an_error_on_its_line(bench):
    text = NORM.replace("scale = rsqrt(", "scale = rsqrt(values.to(tl.bfloat16)) * (")
    result = bench(text)
    assert result.status == "error" and "libdevice.rsqrt does not take (bf16)" in result.message
    assert "rsqrt(values" in text.split("\n")[result.frames[-1].line - 1]


def test_gluon_is_named_as_needing_a_gpu(bench):
    text = NORM.replace("@triton.jit", "from triton.experimental import gluon\n@gluon.jit")
    result = bench(text)
    assert result.correct is None and "uses Gluon" in result.message
