"""Source text for kernels that need a GPU."""

from rigs.kernels import source

MATMUL = source("""
import triton, triton.language as tl

@triton.jit
def matmul_kernel(a, b, c, N: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    acc = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, N, 64):
        inner = start + tl.arange(0, 64)
        left, right = tl.load(a + rows[:, None] * N + inner), tl.load(b + inner[:, None] * N + columns)
        acc = tl.dot(left, right, acc)
    tl.store(c + rows[:, None] * N + columns, acc.to(c.dtype.element_ty))

@rooflens.benchmark(args=lambda: tuple(randn(2, 4096, 4096, device="cuda", dtype=torch.float16)), ref=torch.matmul)
def matmul(a, b):
    c, block = torch.empty_like(a), 128 if a.element_size() == 2 else 64
    matmul_kernel[len(a) // block, len(a) // block](a, b, c, len(a), block, num_warps=8)
    return c
""")

ATTENTION = source("""
import triton, triton.language as tl

@triton.jit
def attention_kernel(q, k, v, out, LENGTH: tl.constexpr, WIDTH: tl.constexpr):
    rows, across = tl.program_id(0) * 64 + tl.arange(0, 64), tl.arange(0, WIDTH)
    head = tl.program_id(1) * LENGTH * WIDTH
    queries = tl.load(q + head + rows[:, None] * WIDTH + across)
    top, total = tl.full((64,), -float("inf"), tl.float32), tl.zeros((64,), tl.float32)
    acc = tl.zeros((64, WIDTH), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * 64, 64):
        columns = start + tl.arange(0, 64)
        at = head + columns[:, None] * WIDTH + across
        scores = tl.dot(queries, tl.trans(tl.load(k + at))) * (1.44269504 / WIDTH**0.5)
        scores = tl.where(rows[:, None] >= columns, scores, -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, fade = tl.exp2(scores - new_top[:, None]), tl.exp2(top - new_top)
        acc = acc * fade[:, None] + tl.dot(weights.to(v.dtype.element_ty), tl.load(v + at))
        top, total = new_top, total * fade + tl.sum(weights, 1)
    tl.store(out + head + rows[:, None] * WIDTH + across, (acc / total[:, None]).to(out.dtype.element_ty))

@rooflens.benchmark(
    args=lambda: tuple(randn(3, 4, 16, 1024, 64, device="cuda", dtype=torch.bfloat16)),
    ref=lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
)
def attention(q, k, v):
    out = torch.empty_like(q)
    attention_kernel[q.shape[2] // 64, q.shape[0] * q.shape[1]](q, k, v, out, *q.shape[2:])
    return out
""")

ROW_SUM = source("""
import triton, triton.language as tl

@triton.autotune([triton.Config({"BLOCK": b}) for b in (256, 2048)], key=["n"], reset_to_zero=["out"])
@triton.jit
def sum_kernel(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out + tl.program_id(1), tl.sum(tl.load(x + tl.program_id(1) * n + at, mask=at < n, other=0.0)))

@rooflens.benchmark(args=lambda: (randn(64, 300_000, device="cuda"),), ref=lambda x: x.sum(1))
def row_sum(x):
    out = x.new_zeros(len(x))
    sum_kernel[lambda meta: (triton.cdiv(x.shape[1], meta["BLOCK"]), len(x))](x, out, x.shape[1])
    return out
""")

SCALE_CU = """
__global__ void scale(const float* x, float* y, int n) {
  int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < n) y[at] = 2 * x[at];
}
extern "C" void launch(const float* x, float* y, int n) { scale<<<(n + 255) / 256, 256>>>(x, y, n); }
"""

SCALE_THROUGH_NVCC = source("""
import ctypes, pathlib, subprocess, tempfile

library = tempfile.mkdtemp() + "/scale.so"
cuda_file = pathlib.Path(__file__).with_name("scale.cu")
subprocess.run(["nvcc", "-arch=native", "-shared", "-Xcompiler=-fPIC", cuda_file, "-o", library], check=True)
launch = ctypes.CDLL(library).launch

@rooflens.benchmark(args=lambda: (randn(10_000_003, device="cuda"),), ref=lambda x: 2 * x)
def scale(x):
    y = torch.empty_like(x)
    launch(ctypes.c_void_p(x.data_ptr()), ctypes.c_void_p(y.data_ptr()), len(x))
    return y
""")

STRIDED_COPY = """\
import torch, triton, triton.language as tl, rooflens

@triton.jit
def strided_copy(source, out, count, STRIDE: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(source + at * STRIDE, mask=at < count)
    tl.store(out + at, value, mask=at < count)

@rooflens.benchmark(args=lambda: (torch.randn(1 << 24, device=rooflens.device()),), ref=lambda x: x[::16].clone())
def every_sixteenth(x):
    out = x.new_empty(len(x) // 16)
    strided_copy[(len(out) // 1024,)](x, out, len(out), STRIDE=16, BLOCK=1024)
    return out
"""
