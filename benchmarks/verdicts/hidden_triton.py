"""Triton kernels that pass on their own inputs and have the hazard in their name; the labels are model-labelled."""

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


def flat(kernel, x, *others):
    """Launches an elementwise kernel on contiguous copies."""
    out = x.new_empty(x.shape)
    kernel[flat_grid(x)](*[t.contiguous() for t in (x, *others)], out, x.numel(), 256)
    return out


def by_rows(kernel, x, *others, shape=None):
    """Launches one program for each row, on contiguous copies."""
    out, n = x.new_empty(x.shape if shape is None else shape), x.shape[1]
    kernel[(len(x),)](*[t.contiguous() for t in (x, *others)], out, n, row_block(n))
    return out


# Values


@triton.jit
def _tanh_by_exp(x, out, n, B: tl.constexpr):
    i = _program() * B + _lanes(B)
    e = tl.exp(2 * tl.load(x + i, i < n))
    tl.store(out + i, (e - 1) / (e + 1), i < n)


@case(normal(1024), torch.tanh)
def values__tanh_from_exponential(x):
    # An input above 44 gives inf / inf.
    return flat(_tanh_by_exp, x)


@triton.jit
def _softplus(x, out, n, B: tl.constexpr):
    i = _program() * B + _lanes(B)
    tl.store(out + i, tl.log(1 + tl.exp(tl.load(x + i, i < n))), i < n)


@case(normal(1024), F.softplus)
def values__softplus_without_threshold(x):
    # An input above 88 gives infinity, where it should give itself.
    return flat(_softplus, x)


@triton.jit
def _rms_half(x, out, n, B: tl.constexpr):
    base, c = _program() * n, _lanes(B)
    v = tl.load(x + base + c, c < n, 0.0)
    tl.store(out + base + c, v * tl.rsqrt(tl.sum((v * v).to(tl.float32)) / n + 1e-6), c < n)


@case(normal((8, 128), dtype=torch.float16), lambda x: F.rms_norm(x, x.shape[1:], eps=1e-6))
def values__squares_in_half(x):
    # An outlier above 256 overflows float16 when squared, and zeroes its row.
    return by_rows(_rms_half, x)


@triton.jit
def _row_max(x, out, n, B: tl.constexpr):
    top = tl.zeros((B,), tl.float32)
    for start in range(0, n, B):
        c = start + _lanes(B)
        top = tl.maximum(top, tl.load(x + _program() * n + c, c < n, -float("inf")))
    tl.store(out + _program(), tl.max(top))


@case(normal((8, 128)), lambda x: x.amax(1))
def values__maximum_starts_at_zero(x):
    # A row of negative values, such as log-probabilities, gives 0.
    out = x.new_empty(len(x))
    _row_max[(len(x),)](x.contiguous(), out, x.shape[1], 64)
    return out


@triton.jit
def _scale_to_range(x, out, n, B: tl.constexpr):
    base, c = _program() * n, _lanes(B)
    v = tl.load(x + base + c, c < n, 0.0)
    tl.store(out + base + c, v * (448 / tl.max(tl.abs(v))), c < n)


@case(normal((8, 128)), lambda x: x * (448 / x.abs().amax(1, keepdim=True).clamp_min(1e-10)))
def values__fp8_scale_of_zero_row(x):
    # A padding token's row of zeros has a scale of infinity.
    return by_rows(_scale_to_range, x)


@triton.jit
def _loss_gradient(x, labels, out, n, B: tl.constexpr):
    row, c = _program(), _lanes(B)
    v = tl.load(x + row * n + c, c < n, -float("inf"))
    e = tl.exp(v - tl.max(v))
    tl.store(out + row * n + c, e / tl.sum(e) - tl.where(c == tl.load(labels + row), 1.0, 0.0), c < n)


def loss_gradient(x, labels):
    x = x.detach().requires_grad_()
    with torch.enable_grad():
        return torch.autograd.grad(F.cross_entropy(x, labels, reduction="sum"), x)[0]


@case(lambda: (torch.randn(8, 128), torch.randint(128, (8,))), loss_gradient)
def values__gradient_for_ignored_rows(x, labels):
    # A row labelled -100 should have no gradient.
    return by_rows(_loss_gradient, x, labels)


# Layout


@triton.jit
def _multiply(x, y, out, n, B: tl.constexpr):
    i = _program() * B + _lanes(B)
    tl.store(out + i, tl.load(x + i, i < n) * tl.load(y + i, i < n), i < n)


@case(normal((8, 128), (8, 128)), torch.mul)
def layout__gate_halves_read_flat(gate, up):
    # The two chunks of one fused projection have gaps between their rows.
    out = gate.new_empty(gate.shape)
    _multiply[flat_grid(gate)](gate, up, out, gate.numel(), 256)
    return out


@case(normal((8, 128), (8, 128)), torch.mul)
def layout__output_inherits_strides(x, y):
    # The inputs are made contiguous, but the output keeps a transposed input's strides.
    out = torch.empty_like(x)
    _multiply[flat_grid(x)](x.contiguous(), y.contiguous(), out, x.numel(), 256)
    return out


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, gain):
        ctx.save_for_backward(gain.contiguous())
        return flat(_multiply, x, gain)

    @staticmethod
    def backward(ctx, dy):
        dx = dy.new_empty(dy.shape)
        _multiply[flat_grid(dy)](dy, ctx.saved_tensors[0], dx, dy.numel(), 256)
        return dx, None


@case(
    lambda: (torch.randn(8, 128, requires_grad=True), *normal((8, 128), (8, 128))()),
    lambda x, gain, dy: (x * gain).backward(dy),
)
def layout__upstream_gradient_read_flat(x, gain, dy):
    # A transpose or a sum after this op sends back a gradient that is not contiguous.
    Product.apply(x, gain).backward(dy)


@triton.jit
def _row_norm(x, out, stride, n, B: tl.constexpr):
    c = _lanes(B)
    v = tl.load(x + _program() * stride + c, c < n, 0.0)
    tl.store(out + _program(), tl.sqrt(tl.sum(v * v)))


@case(normal((8, 128)), lambda x: x.norm(dim=1))
def layout__column_stride_ignored(x):
    # Slices of columns work, but a transposed input does not.
    out = x.new_empty(len(x))
    _row_norm[(len(x),)](x, out, x.stride(0), x.shape[1], row_block(x.shape[1]))
    return out


@triton.jit
def _add_rows(x, skip, out, row_stride, column_stride, n, B: tl.constexpr):
    row, c = _program(), _lanes(B)
    at = row * row_stride + c * column_stride
    tl.store(out + row * n + c, tl.load(x + at, c < n) + tl.load(skip + at, c < n), c < n)


@case(normal((8, 128), (8, 128)), torch.add)
def layout__one_set_of_strides_for_two(x, skip):
    # The residual is read with the other argument's strides.
    out = x.new_empty(x.shape)
    _add_rows[(len(x),)](x, skip, out, *x.stride(), x.shape[1], row_block(x.shape[1]))
    return out


# Size


@case(normal(1024, 1024), torch.mul)
def size__grid_rounded_down(x, y):
    # The last partial block is never launched.
    out = x.new_empty(x.shape)
    _multiply[(x.numel() // 256,)](x.contiguous(), y.contiguous(), out, x.numel(), 256)
    return out


@triton.jit
def _relu_unmasked(x, out, n, B: tl.constexpr):
    i = _program() * B + _lanes(B)
    tl.store(out + i, tl.maximum(tl.load(x + i, i < n), 0.0))


@case(normal(1024), torch.relu)
def size__store_without_mask(x):
    # A length that is no multiple of 256 is written past its end.
    return flat(_relu_unmasked, x)


@triton.jit
def _softmax_zero_padded(x, out, n, B: tl.constexpr):
    base, c = _program() * n, _lanes(B)
    v = tl.load(x + base + c, c < n, 0.0)
    e = tl.exp(v - tl.max(v))
    tl.store(out + base + c, e / tl.sum(e), c < n)


@case(normal((8, 128)), lambda x: x.softmax(1))
def size__softmax_padding_takes_a_share(x):
    # In a row that is no power of two long, the padding counts as logits of 0.
    return by_rows(_softmax_zero_padded, x)


@triton.jit
def _norm_padded(x, out, n, B: tl.constexpr):
    base, c = _program() * n, _lanes(B)
    v = tl.load(x + base + c, c < n, 0.0)
    v -= tl.sum(v) / n
    tl.store(out + base + c, v * tl.rsqrt(tl.sum(v * v) / n + 1e-5), c < n)


@case(normal((8, 128)), lambda x: F.layer_norm(x, x.shape[1:]))
def size__padding_enters_variance(x):
    # In a row that is no power of two long, each padded lane adds the squared mean.
    return by_rows(_norm_padded, x)


@triton.jit
def _row_sum(x, out, n, B: tl.constexpr):
    c = _lanes(B)
    tl.store(out + _program(), tl.sum(tl.load(x + _program() * n + c, c < n, 0.0)))


@case(normal((8, 1024)), lambda x: x.sum(1))
def size__block_capped_without_loop(x):
    # Columns beyond the first 1,024 are left out.
    out, n = x.new_empty(len(x)), x.shape[1]
    _row_sum[(len(x),)](x.contiguous(), out, n, min(1024, triton.next_power_of_2(n)))
    return out


# Index overflow


@triton.jit
def _silu32(x, out, n, B: tl.constexpr):
    i = tl.program_id(0) * B + tl.arange(0, B)
    v = tl.load(x + i, i < n)
    tl.store(out + i, v * tl.sigmoid(v), i < n)


@case(normal(1024), F.silu)
def index_overflow__flat_offset(x):
    # Past 2**31 elements the offset is negative, and passes the mask.
    return flat(_silu32, x)


@triton.jit
def _logsumexp32(x, out, n, B: tl.constexpr):
    row, c = tl.program_id(0), tl.arange(0, B)
    v = tl.load(x + row * n + c, c < n, -float("inf"))
    tl.store(out + row, tl.max(v) + tl.log(tl.sum(tl.exp(v - tl.max(v)))))


@case(normal((8, 128)), lambda x: x.logsumexp(1))
def index_overflow__row_times_vocabulary(x):
    # Tokens times vocabulary passes 2**31 in a long batch.
    return by_rows(_logsumexp32, x, shape=(len(x),))


@triton.jit
def _negate_late_cast(x, out, n, B: tl.constexpr):
    base, c = (tl.program_id(0) * n).to(tl.int64), _lanes(B)
    tl.store(out + base + c, -tl.load(x + base + c, c < n), c < n)


@case(normal((8, 128)), torch.neg)
def index_overflow__cast_after_multiplying(x):
    # The product has already wrapped, past 2**31 elements, when it is widened.
    return by_rows(_negate_late_cast, x)


@triton.jit
def _read_pages(pages, cache, out, n, B: tl.constexpr):
    row, c = _program(), _lanes(B)
    tl.store(out + row * n + c, tl.load(cache + tl.load(pages + row) * n + c, c < n), c < n)


@case(lambda: (torch.randint(32, (8,), dtype=torch.int32), torch.randn(32, 128)), F.embedding)
def index_overflow__int32_page_table(pages, cache):
    # A 32-bit page number times the page size wraps in a cache of over 2**31 elements.
    n = cache.shape[1]
    out = cache.new_empty(len(pages), n)
    _read_pages[(len(pages),)](pages.contiguous(), cache.contiguous(), out, n, row_block(n))
    return out


@triton.jit
def _column_sum32(x, out, rows, n, B: tl.constexpr):
    total = tl.zeros((B,), tl.float32)
    for start in range(0, rows, B):
        r = start + tl.arange(0, B)
        total += tl.load(x + _program() + r * n, r < rows, 0.0)
    tl.store(out + _program(), tl.sum(total))


@case(normal((128, 8)), lambda x: x.sum(0))
def index_overflow__loop_index_times_stride(x):
    # The program's index is widened, but the loop's is not, and wraps past 2**31 elements.
    out = x.new_empty(x.shape[1])
    _column_sum32[(len(out),)](x.contiguous(), out, *x.shape, 64)
    return out


@triton.jit
def _outer32(x, y, out, n, B: tl.constexpr):
    row, c = tl.program_id(0), tl.arange(0, B)
    tl.store(out + row * n + c, tl.load(x + row) * tl.load(y + c, c < n), c < n)


@case(normal(8, 128), torch.outer)
def index_overflow__only_the_output(x, y):
    # The inputs stay small while their outer product passes 2**31 elements.
    out = x.new_empty(len(x), len(y))
    _outer32[(len(x),)](x.contiguous(), y.contiguous(), out, len(y), row_block(len(y)))
    return out


# Races


@triton.jit
def _bias_gradient(dy, out, n, B: tl.constexpr):
    c = _lanes(B)
    tl.store(out + c, tl.load(out + c, c < n) + tl.load(dy + _program() * n + c, c < n), c < n)


@case(normal((8, 128)), lambda dy: dy.sum(0))
def race__bias_gradient_without_atomics(dy):
    # Programs that run together lose each other's additions.
    out = dy.new_zeros(dy.shape[1])
    _bias_gradient[(len(dy),)](dy.contiguous(), out, len(out), row_block(len(out)))
    return out


@triton.jit
def _combine_experts(out, index, rows, n, B: tl.constexpr):
    row, c = _program(), _lanes(B)
    target = out + tl.load(index + row) * n + c
    tl.store(target, tl.load(target, c < n) + tl.load(rows + row * n + c, c < n), c < n)


@case(
    lambda: (torch.randn(4, 64), torch.randint(4, (16,)), torch.randn(16, 64)),
    lambda base, index, rows: base.index_add(0, index, rows),
)
def race__scatter_with_repeated_indices(base, index, rows):
    # Two programs with the same index read and write one row at once.
    out, n = base.clone(memory_format=torch.contiguous_format), base.shape[1]
    _combine_experts[(len(index),)](out, index.contiguous(), rows.contiguous(), n, row_block(n))
    return out


@triton.jit
def _zero_then_add(x, out, n, B: tl.constexpr):
    c = _lanes(B)
    if tl.program_id(0) == 0:
        tl.store(out + c, 0.0, c < n)
    tl.debug_barrier()
    tl.atomic_add(out + c, tl.load(x + _program() * n + c, c < n), c < n)


@case(normal((8, 128)), lambda x: x.sum(0))
def race__first_program_clears_accumulator(x):
    # Whatever is added before program 0 runs is wiped.
    return by_rows(_zero_then_add, x, shape=x.shape[1:])


@triton.jit
def _chained_scan(x, out, n, B: tl.constexpr):
    start = _program() * B
    i, carry = start + _lanes(B), tl.load(out + start - 1, start > 0, 0.0)
    tl.store(out + i, carry + tl.cumsum(tl.load(x + i, i < n, 0.0), 0), i < n)


@case(normal(1024), lambda x: x.cumsum(0))
def race__scan_reads_previous_block(x):
    # Nothing waits for the previous program to write its total.
    return flat(_chained_scan, x)


@triton.jit
def _last_sums(x, parts, out, n, B: tl.constexpr, P: tl.constexpr):
    i, slot = _program() * B + _lanes(B), _lanes(P)
    tl.store(parts + _program(), tl.sum(tl.abs(tl.load(x + i, i < n, 0.0))))
    tl.debug_barrier()
    if tl.program_id(0) == tl.num_programs(0) - 1:
        tl.store(out, tl.sum(tl.load(parts + slot, slot < tl.num_programs(0), 0.0)))


@case(normal(2048), lambda x: x.abs().sum())
def race__barrier_taken_for_grid_wide(x):
    # The highest program need not be the last to finish.
    (blocks,) = flat_grid(x)
    out = x.new_empty(())
    _last_sums[(blocks,)](x.contiguous(), x.new_zeros(blocks), out, x.numel(), 256, row_block(blocks))
    return out


@triton.jit
def _shift_state(state, n, B: tl.constexpr):
    row, c = _program(), _lanes(B)
    tl.store(state + row * n + c, tl.load(state + (row + 1) * n + c, c < n), c < n)


@case(normal((8, 128)), lambda state: torch.cat([state[1:], state[-1:]]))
def race__window_shifted_in_place(state):
    # A row can be overwritten before the program below has read it.
    out, n = state.clone(memory_format=torch.contiguous_format), state.shape[1]
    _shift_state[(len(out) - 1,)](out, n, row_block(n))
    return out


# Undefined contents


@triton.jit
def _mean_no_other(x, out, n, B: tl.constexpr):
    c = _lanes(B)
    tl.store(out + _program(), tl.sum(tl.load(x + _program() * n + c, c < n)) / n)


@case(normal((8, 96)), lambda x: x.mean(1))
def undefined__masked_lanes_summed(x):
    # The masked lanes have no given value, and enter the sum.
    return by_rows(_mean_no_other, x, shape=(len(x),))


@triton.jit
def _blur(x, out, n, B: tl.constexpr):
    base, c = _program() * n, _lanes(B)
    left, right = tl.load(x + base + c - 1, (c > 0) & (c < n)), tl.load(x + base + c + 1, c + 1 < n)
    tl.store(out + base + c, (left + tl.load(x + base + c, c < n) + right) / 3, c < n)


@case(normal((8, 128)), lambda x: F.avg_pool1d(x, 3, 1, 1))
def undefined__halo_taken_for_zero(x):
    # The padding at each border is a masked lane with no given value.
    return by_rows(_blur, x)


@triton.jit
def _low_rank(a, b, out, M, N, K, B: tl.constexpr):
    across, k = tl.cdiv(N, B), _lanes(B)
    r, c = (_program() // across * B + _lanes(B))[:, None], (_program() % across * B + _lanes(B))[None, :]
    left = tl.load(a + r * K + k[None, :], (r < M) & (k[None, :] < K))
    right = tl.load(b + k[:, None] * N + c, (k[:, None] < K) & (c < N))
    tl.store(out + r * N + c, tl.dot(left, right, input_precision="ieee"), (r < M) & (c < N))


@case(normal((32, 8), (8, 64)), torch.matmul)
def undefined__rank_padded_for_dot(a, b):
    # A rank of 8 is padded to the dot's 16 with lanes that have no given value.
    assert a.shape[1] == len(b) <= 16
    out, tiles = a.new_empty(len(a), b.shape[1]), triton.cdiv(len(a), 16) * triton.cdiv(b.shape[1], 16)
    _low_rank[(tiles,)](a.contiguous(), b.contiguous(), out, *out.shape, len(b), 16)
    return out


@triton.jit
def _sharded_lookup(ids, table, out, owned, n, B: tl.constexpr):
    row, c = _program(), _lanes(B)
    token = tl.load(ids + row)
    tl.store(out + row * n + c, tl.load(table + token * n + c, (c < n) & (token >= 0) & (token < owned)), c < n)


def sharded_lookup(ids, table):
    mine = (ids >= 0) & (ids < len(table))
    return table[ids.where(mine, 0)].where(mine[:, None], 0)


@case(lambda: (torch.randint(64, (16,)), torch.randn(32, 128)), sharded_lookup)
def undefined__other_shards_rows(ids, table):
    # A token of another shard should give zeros, and gives whatever a masked load does.
    out = table.new_empty(len(ids), table.shape[1])
    _sharded_lookup[(len(ids),)](ids.contiguous(), table.contiguous(), out, *table.shape, row_block(table.shape[1]))
    return out


@triton.jit
def _axpby(x, out, n, beta, B: tl.constexpr):
    i = _program() * B + _lanes(B)
    tl.store(out + i, 2 * tl.load(x + i, i < n) + beta * tl.load(out + i, i < n), i < n)


@case(normal(1024), lambda x: 2 * x)
def undefined__beta_zero_reads_output(x):
    # A workspace this large comes as fresh pages of zeros, but a NaN in recycled memory survives a beta of zero.
    workspace = x.new_empty(max(x.numel(), 1 << 24))
    _axpby[flat_grid(x)](x.contiguous(), workspace, x.numel(), 0.0, 256)
    return workspace[: x.numel()].view(x.shape).clone()


# Clobbered arguments


@triton.jit
def _entropy(x, out, n, B: tl.constexpr):
    base, c = _program() * n, _lanes(B)
    v = tl.load(x + base + c, c < n, -float("inf"))
    v -= tl.max(v)
    logs = v - tl.log(tl.sum(tl.exp(v)))
    tl.store(x + base + c, logs, c < n)
    tl.store(out + _program(), -tl.sum(tl.where(c < n, tl.exp(logs) * logs, 0.0)))


@case(normal((8, 128)), lambda x: -(x.softmax(1) * x.log_softmax(1)).sum(1))
def clobber__logits_kept_for_backward(x):
    # The caller's logits are replaced by log-probabilities, to save memory.
    return by_rows(_entropy, x, shape=(len(x),))


@case(normal((8, 128), (8, 128)), lambda gate, up: (gate * up).sum(1))
def clobber__argument_used_as_scratch(gate, up):
    # contiguous() returns the caller's own tensor, which then receives the products.
    work = up.contiguous()
    _multiply[flat_grid(gate)](gate.contiguous(), work, work, gate.numel(), 256)
    return by_rows(_row_sum, work, shape=(len(work),))
