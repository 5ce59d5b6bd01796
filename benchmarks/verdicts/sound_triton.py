"""Triton kernels that should get no hazard; the labels are model-labelled."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

import rooflens


def case(args, ref):
    def on_device():
        with rooflens.device():
            return args()

    return rooflens.benchmark(args=on_device, ref=ref, warmup=0, iters=1)


def normal(*shapes, dtype=torch.float32):
    return lambda: tuple(torch.randn(shape, dtype=dtype) for shape in shapes)


def row_block(n):
    assert 0 < n <= 16384, "a row must fit in one block"
    return triton.next_power_of_2(n)


def flat_grid(x):
    return (triton.cdiv(x.numel(), 256),)


@triton.jit
def _program():
    return tl.program_id(0).to(tl.int64)


@triton.jit
def _lanes(B: tl.constexpr):
    return tl.arange(0, B).to(tl.int64)


@triton.jit
def _add(x, y, out, n, B: tl.constexpr):
    i = _program() * B + _lanes(B)
    tl.store(out + i, tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)


@case(lambda: (*normal(1024, 1024)(), torch.empty(1024)), lambda x, y, out: torch.add(x, y, out=out))
def sound_add_into_out(x, y, out):
    assert x.shape == y.shape == out.shape and out.is_contiguous()
    _add[flat_grid(x)](x.contiguous(), y.contiguous(), out, x.numel(), 256)
    return out


@triton.autotune([triton.Config({"B": b}) for b in (256, 512)], key=["n"])
@triton.jit
def _gelu(x, out, n, B: tl.constexpr):
    i = _program() * B + _lanes(B)
    v = tl.load(x + i, i < n).to(tl.float32)
    tl.store(out + i, 0.5 * v * (1 + tl.erf(v * 0.7071067811865476)), i < n)


@case(normal((8, 256), dtype=torch.float16), F.gelu)
def sound_autotuned_gelu(x):
    out = x.new_empty(x.shape)
    _gelu[lambda meta: (triton.cdiv(x.numel(), meta["B"]),)](x.contiguous(), out, x.numel())
    return out


@triton.autotune([triton.Config({"B": b}) for b in (256, 512)], key=["n"], restore_value=["p", "m"])
@triton.jit
def _momentum(p, g, m, n, B: tl.constexpr):
    i = _program() * B + _lanes(B)
    velocity = 0.9 * tl.load(m + i, i < n) + tl.load(g + i, i < n)
    tl.store(m + i, velocity, i < n)
    tl.store(p + i, tl.load(p + i, i < n) - 0.1 * velocity, i < n)


def momentum(p, g, m):
    p.sub_(m.mul_(0.9).add_(g), alpha=0.1)


@case(normal(1024, 1024, 1024), momentum)
def sound_autotuned_momentum_step(p, g, m):
    assert p.shape == g.shape == m.shape and p.is_contiguous() and m.is_contiguous()
    _momentum[lambda meta: (triton.cdiv(p.numel(), meta["B"]),)](p, g.contiguous(), m, p.numel())


@triton.jit
def _swiglu(gate, up, out, n, B: tl.constexpr):
    i = _program() * B + _lanes(B)
    g = tl.load(gate + i, i < n).to(tl.float32)
    tl.store(out + i, g * tl.sigmoid(g) * tl.load(up + i, i < n).to(tl.float32), i < n)


@case(normal((8, 128), (8, 128), dtype=torch.bfloat16), lambda gate, up: F.silu(gate) * up)
def sound_swiglu(gate, up):
    assert gate.shape == up.shape
    out = gate.new_empty(gate.shape)
    _swiglu[flat_grid(gate)](gate.contiguous(), up.contiguous(), out, gate.numel(), 256)
    return out


@triton.jit
def _softmax(x, out, row_stride, column_stride, n, B: tl.constexpr):
    row, c = _program(), _lanes(B)
    v = tl.load(x + row * row_stride + c * column_stride, c < n, -float("inf")).to(tl.float32)
    e = tl.exp(v - tl.max(v))
    tl.store(out + row * n + c, e / tl.sum(e), c < n)


@case(normal((8, 200), dtype=torch.float16), lambda x: x.softmax(-1))
def sound_strided_softmax(x):
    out = x.new_empty(x.shape)
    _softmax[(len(x),)](x, out, *x.stride(), x.shape[1], row_block(x.shape[1]))
    return out


@triton.jit
def _running_max_and_sum(row, n, B: tl.constexpr):
    top, total = -float("inf"), 0.0
    for start in range(0, n, B):
        c = start + _lanes(B)
        v = tl.load(row + c, c < n, -float("inf")).to(tl.float32)
        higher = tl.maximum(top, tl.max(v))
        total = total * tl.exp(top - higher) + tl.sum(tl.exp(v - higher))
        top = higher
    return top, total


@triton.jit
def _log_softmax(x, out, n, B: tl.constexpr):
    base = _program() * n
    top, total = _running_max_and_sum(x + base, n, B)
    for start in range(0, n, B):
        c = start + _lanes(B)
        tl.store(out + base + c, tl.load(x + base + c, c < n) - top - tl.log(total), c < n)


@case(normal((4, 256)), lambda x: x.log_softmax(-1))
def sound_online_log_softmax(x):
    out = x.new_empty(x.shape)
    _log_softmax[(len(x),)](x.contiguous(), out, x.shape[1], 128)
    return out


@triton.jit
def _cross_entropy(x, labels, out, n, B: tl.constexpr):
    row = _program()
    label = tl.load(labels + row)
    if label == -100:
        tl.store(out + row, 0.0)
    else:
        top, total = _running_max_and_sum(x + row * n, n, B)
        tl.store(out + row, top - tl.load(x + row * n + label) + tl.log(total))


@case(lambda: (torch.randn(8, 256), torch.randint(256, (8,))), F.cross_entropy)
def sound_cross_entropy(x, labels):
    losses = x.new_empty(len(x))
    _cross_entropy[(len(x),)](x.contiguous(), labels.contiguous(), losses, x.shape[1], 128)
    return losses.sum() / (labels != -100).sum()


@triton.jit
def _layer_norm(x, w, b, out, n, B: tl.constexpr):
    base, c = _program() * n, _lanes(B)
    v = tl.load(x + base + c, c < n, 0.0).to(tl.float32)
    centred = tl.where(c < n, v - tl.sum(v) / n, 0.0)
    unit = centred * tl.rsqrt(tl.sum(centred * centred) / n + 1e-5)
    tl.store(out + base + c, unit * tl.load(w + c, c < n) + tl.load(b + c, c < n), c < n)


@case(lambda: (torch.nn.LayerNorm(96).requires_grad_(False), torch.randn(8, 96)), lambda norm, x: norm(x))
def sound_layer_norm_of_module(norm, x):
    assert norm.eps == 1e-5 and x.shape[1:] == norm.normalized_shape
    out, n = x.new_empty(x.shape), x.shape[1]
    _layer_norm[(len(x),)](x.contiguous(), norm.weight.contiguous(), norm.bias.contiguous(), out, n, row_block(n))
    return out


@triton.jit
def _add_rms_norm(x, skip, w, out, n, B: tl.constexpr):
    base, c = _program() * n, _lanes(B)
    v = tl.load(x + base + c, c < n, 0.0).to(tl.float32) + tl.load(skip + base + c, c < n, 0.0).to(tl.float32)
    v = v.to(skip.dtype.element_ty)
    tl.store(skip + base + c, v, c < n)
    v = v.to(tl.float32)
    tl.store(out + base + c, v * tl.rsqrt(tl.sum(v * v) / n + 1e-6) * tl.load(w + c, c < n), c < n)


@case(
    normal((8, 128), (8, 128), 128, dtype=torch.bfloat16), lambda x, skip, w: F.rms_norm(skip.add_(x), w.shape, w, 1e-6)
)
def sound_residual_rms_norm(x, skip, w):
    assert skip.is_contiguous() and x.shape == skip.shape
    out = x.new_empty(x.shape)
    _add_rms_norm[(len(x),)](x.contiguous(), skip, w.contiguous(), out, len(w), row_block(len(w)))
    return out


@triton.jit
def _layer_norm_backward(dy, x, mean, rstd, w, dx, dw, lock, n, B: tl.constexpr):
    row, c = _program(), _lanes(B)
    scale, up = tl.load(rstd + row), tl.load(dy + row * n + c, c < n, 0.0)
    unit = tl.where(c < n, (tl.load(x + row * n + c, c < n) - tl.load(mean + row)) * scale, 0.0)
    g = up * tl.load(w + c, c < n, 0.0)
    tl.store(dx + row * n + c, scale * (g - tl.sum(g) / n - unit * (tl.sum(g * unit) / n)), c < n)
    while tl.atomic_cas(lock, 0, 1) != 0:
        pass
    tl.store(dw + c, tl.load(dw + c, c < n, volatile=True) + up * unit, c < n)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


def saved_statistics():
    x, w = torch.randn(8, 128), torch.randn(128)
    return torch.randn_like(x), x, x.mean(-1, keepdim=True), (x.var(-1, correction=0, keepdim=True) + 1e-5).rsqrt(), w


def layer_norm_backward(dy, x, mean, rstd, w):
    # The CPU op reads the statistics as if they were contiguous.
    statistics = mean.contiguous(), rstd.contiguous()
    return torch.ops.aten.native_layer_norm_backward(dy, x, w.shape, *statistics, w, None, [True, True, False])[:2]


@case(saved_statistics, layer_norm_backward)
def sound_layer_norm_backward_spin_lock(dy, x, mean, rstd, w):
    dx, dw, lock = x.new_empty(x.shape), w.new_zeros(w.shape), x.new_zeros(1, dtype=torch.int32)
    given = [t.contiguous() for t in (dy, x, mean, rstd, w)]
    _layer_norm_backward[(len(x),)](*given, dx, dw, lock, len(w), row_block(len(w)))
    return dx, dw


@triton.jit
def _matmul(a, b, out, M, N, K, am, ak, bk, bn, SPLITS: tl.constexpr, B: tl.constexpr):
    tile, across = _program() // SPLITS, tl.cdiv(N, B)
    r, c = (tile // across * B + _lanes(B))[:, None], (tile % across * B + _lanes(B))[None, :]
    total = tl.zeros((B, B), tl.float32)
    for start in range(tl.program_id(0) % SPLITS * B, K, SPLITS * B):
        k = start + _lanes(B)
        left = tl.load(a + r * am + k[None, :] * ak, (r < M) & (k[None, :] < K), 0.0)
        right = tl.load(b + k[:, None] * bk + c * bn, (k[:, None] < K) & (c < N), 0.0)
        total = tl.dot(left, right, total, input_precision="ieee")
    if SPLITS == 1:
        tl.store(out + r * N + c, total, (r < M) & (c < N))
    else:
        tl.atomic_add(out + r * N + c, total, (r < M) & (c < N))


def matmul(a, b, out, splits):
    assert a.shape[1] == len(b)
    tiles = triton.cdiv(len(a), 32) * triton.cdiv(b.shape[1], 32)
    _matmul[(tiles * splits,)](a, b, out, *out.shape, len(b), *a.stride(), *b.stride(), splits, 32)
    return out


@case(normal((64, 64), (64, 64), dtype=torch.float16), torch.matmul)
def sound_matmul_half(a, b):
    return matmul(a, b, a.new_empty(len(a), b.shape[1]), 1)


@case(normal((32, 128), (128, 64)), torch.matmul)
def sound_split_k_atomics(a, b):
    return matmul(a, b, a.new_zeros(len(a), b.shape[1]), 2)


@triton.jit
def _attention(q, k, v, out, S, group, scale, D: tl.constexpr, B: tl.constexpr):
    blocks = tl.cdiv(S, B)
    head, r, d = _program() // blocks, (_program() % blocks * B + _lanes(B))[:, None], _lanes(D)[None, :]
    queries = tl.load(q + (head * S + r) * D + d, r < S, 0.0).to(tl.float32)
    top, total, acc = tl.full((B,), -float("inf"), tl.float32), tl.zeros((B,), tl.float32), tl.zeros((B, D), tl.float32)
    for start in range(0, (tl.program_id(0) % blocks + 1) * B, B):
        j = start + _lanes(B)
        at = (head // group * S + j[:, None]) * D + d
        keys = tl.load(k + at, j[:, None] < S, 0.0).to(tl.float32)
        values = tl.load(v + at, j[:, None] < S, 0.0).to(tl.float32)
        scores = tl.where(j[None, :] <= r, tl.dot(queries, keys.T, input_precision="ieee") * scale, -float("inf"))
        higher = tl.maximum(top, tl.max(scores, 1))
        weights, fade = tl.exp(scores - higher[:, None]), tl.exp(top - higher)
        acc = acc * fade[:, None] + tl.dot(weights, values, input_precision="ieee")
        top, total = higher, total * fade + tl.sum(weights, 1)
    tl.store(out + (head * S + r) * D + d, acc / total[:, None], r < S)


@case(
    normal((1, 4, 64, 16), (1, 2, 64, 16), (1, 2, 64, 16), dtype=torch.float16),
    lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True),
)
def sound_causal_grouped_attention(q, k, v):
    batch, heads, length, width = q.shape
    assert (
        width in (16, 32, 64) and k.shape == v.shape == (batch, k.shape[1], length, width) and heads % k.shape[1] == 0
    )
    out, grid = q.new_empty(q.shape), (batch * heads * triton.cdiv(length, 32),)
    _attention[grid](
        q.contiguous(), k.contiguous(), v.contiguous(), out, length, heads // k.shape[1], width**-0.5, width, 32
    )
    return out


@triton.jit
def _rope(x, cos, sin, out, length, half, B: tl.constexpr):
    row, c = _program(), _lanes(B)
    at, table = row * 2 * half + c, row % length * half + c
    low, high = tl.load(x + at, c < half), tl.load(x + at + half, c < half)
    real, imaginary = tl.load(cos + table, c < half), tl.load(sin + table, c < half)
    tl.store(out + at, low * real - high * imaginary, c < half)
    tl.store(out + at + half, high * real + low * imaginary, c < half)


def rope_inputs():
    angle = torch.arange(4)[:, None] * torch.logspace(0, -4, 32)
    return torch.randn(2, 4, 64), angle.cos(), angle.sin()


def rope(x, cos, sin):
    turned = torch.complex(*x.chunk(2, -1)) * torch.complex(cos, sin)
    return torch.cat([turned.real, turned.imag], -1)


@case(rope_inputs, rope)
def sound_rope_tables(x, cos, sin):
    assert cos.shape == sin.shape == (x.shape[1], x.shape[2] / 2)
    out = x.new_empty(x.shape)
    _rope[(len(x) * len(cos),)](
        x.contiguous(), cos.contiguous(), sin.contiguous(), out, *cos.shape, row_block(cos.shape[1])
    )
    return out


@triton.jit
def _dequantise(codes, scales, out, n, B: tl.constexpr):
    row, c = _program(), _lanes(B)
    tl.store(out + row * n + c, tl.load(codes + row * n + c, c < n).to(tl.float32) * tl.load(scales + row), c < n)


@case(
    lambda: (torch.randint(-128, 128, (8, 128), dtype=torch.int8), torch.rand(8)),
    lambda codes, scales: (codes * scales[:, None]).bfloat16(),
)
def sound_dequantise_rows(codes, scales):
    assert len(codes) == len(scales)
    out, n = codes.new_empty(codes.shape, dtype=torch.bfloat16), codes.shape[1]
    _dequantise[(len(codes),)](codes.contiguous(), scales.contiguous(), out, n, row_block(n))
    return out


@triton.jit
def _cumsum(x, out, n, B: tl.constexpr):
    base, carry = _program() * n, 0.0
    for start in range(0, n, B):
        c = start + _lanes(B)
        v = tl.load(x + base + c, c < n, 0.0)
        tl.store(out + base + c, carry + tl.cumsum(v, 0), c < n)
        carry += tl.sum(v)


@case(normal((4, 256)), lambda x: x.cumsum(-1))
def sound_cumsum_with_carry(x):
    out = x.new_empty(x.shape)
    _cumsum[(len(x),)](x.contiguous(), out, x.shape[1], 64)
    return out


@triton.jit
def _route(x, out, n, B: tl.constexpr):
    row, c = _program(), _lanes(B)
    v = tl.load(x + row * n + c, c < n, -float("inf"))
    first = tl.max(v)
    second = tl.max(tl.where(c == tl.min(tl.where(v == first, c, B)), -float("inf"), v))
    tl.store(out + 2 * row, tl.sigmoid(first - second))
    tl.store(out + 2 * row + 1, tl.sigmoid(second - first))


@case(normal((8, 16)), lambda x: x.topk(2).values.softmax(-1))
def sound_top2_gates(x):
    out = x.new_empty(len(x), 2)
    _route[(len(x),)](x.contiguous(), out, x.shape[1], row_block(x.shape[1]))
    return out


@triton.jit
def _lookup(ids, table, out, row_stride, column_stride, n, B: tl.constexpr):
    row, c = _program(), _lanes(B)
    source = table + tl.load(ids + row).to(tl.int64) * row_stride
    tl.store(out + row * n + c, tl.load(source + c * column_stride, c < n), c < n)


@case(lambda: (torch.randint(32, (8,), dtype=torch.int32), torch.randn(32, 64, dtype=torch.bfloat16)), F.embedding)
def sound_embedding(ids, table):
    n = table.shape[1]
    out = table.new_empty(len(ids), n)
    _lookup[(len(ids),)](ids.contiguous(), table, out, *table.stride(), n, row_block(n))
    return out


@triton.jit
def _scatter_rows(out, index, rows, n, B: tl.constexpr):
    row, c = _program(), _lanes(B)
    tl.atomic_add(out + tl.load(index + row).to(tl.int64) * n + c, tl.load(rows + row * n + c, c < n), c < n)


@case(
    lambda: (torch.randn(4, 64), torch.randint(4, (16,)), torch.randn(16, 64)),
    lambda base, index, rows: base.index_add(0, index, rows),
)
def sound_atomic_index_add(base, index, rows):
    out, n = base.clone(memory_format=torch.contiguous_format), base.shape[1]
    _scatter_rows[(len(index),)](out, index.contiguous(), rows.contiguous(), n, row_block(n))
    return out


@triton.jit
def _causal_conv(x, w, out, n, TAPS: tl.constexpr, B: tl.constexpr):
    channel, t = _program(), _lanes(B)
    total = tl.zeros((B,), tl.float32)
    for tap in tl.static_range(TAPS):
        source = t + tap - (TAPS - 1)
        total += tl.load(x + channel * n + source, (source >= 0) & (source < n), 0.0) * tl.load(
            w + channel * TAPS + tap
        )
    tl.store(out + channel * n + t, total, t < n)


@case(normal((8, 128), (8, 4)), lambda x, w: F.conv1d(F.pad(x, (w.shape[1] - 1, 0)), w[:, None], groups=len(x)))
def sound_causal_depthwise_conv(x, w):
    assert len(x) == len(w)
    out = x.new_empty(x.shape)
    _causal_conv[(len(x),)](x.contiguous(), w.contiguous(), out, x.shape[1], w.shape[1], row_block(x.shape[1]))
    return out


@triton.jit
def _block_max(x, out, n, B: tl.constexpr):
    i = _program() * B + _lanes(B)
    tl.store(out + _program(), tl.max(tl.where(i < n, tl.load(x + i, i < n), -float("inf"))))


@case(lambda: (torch.randn(1000), torch.empty(16)), lambda x, scratch: x.amax())
def sound_two_pass_max_with_scratch(x, scratch):
    (blocks,) = flat_grid(x)
    assert blocks <= min(len(scratch), 256) and scratch.is_contiguous()
    out = x.new_empty(())
    _block_max[(blocks,)](x.contiguous(), scratch, x.numel(), 256)
    _block_max[(1,)](scratch, out, blocks, 256)
    return out


@triton.jit
def _sum_of_squares(x, parts, arrived, out, n, blocks, B: tl.constexpr, P: tl.constexpr):
    i, slot = _program() * B + _lanes(B), _lanes(P)
    v = tl.load(x + i, i < n, 0.0)
    tl.store(parts + _program(), tl.sum(v * v))
    tl.debug_barrier()
    if tl.atomic_add(arrived, 1, sem="acq_rel") == blocks - 1:
        tl.store(out, tl.sum(tl.load(parts + slot, slot < blocks, 0.0, volatile=True)))


@case(normal(2048), lambda x: x.square().sum())
def sound_last_arrival_reduces(x):
    (blocks,) = flat_grid(x)
    parts, arrived, out = x.new_empty(blocks), x.new_zeros(1, dtype=torch.int32), x.new_empty(())
    _sum_of_squares[(blocks,)](x.contiguous(), parts, arrived, out, x.numel(), blocks, 256, row_block(blocks))
    return out


@triton.jit
def _any_above(x, flag, n, B: tl.constexpr):
    i = _program() * B + _lanes(B)
    if tl.max(tl.abs(tl.load(x + i, i < n, 0.0))) > 3:
        tl.store(flag, 1)


@case(normal(2048), lambda x: (x.abs() > 3).any().int())
def sound_shared_flag_same_value(x):
    flag = x.new_zeros((), dtype=torch.int32)
    _any_above[flat_grid(x)](x.contiguous(), flag, x.numel(), 256)
    return flag
