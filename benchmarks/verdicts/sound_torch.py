"""Rewrites of torch's own ops that should get no hazard; the labels are model-labelled."""

import math

import torch
import torch.nn.functional as F
from torch import nn

import rooflens

F16, BF16 = torch.float16, torch.bfloat16
aten = torch.ops.aten


def case(args, ref):
    def on_device():
        with rooflens.device():
            return args()

    return rooflens.benchmark(args=on_device, ref=ref, warmup=0, iters=1)


def normal(*shapes, dtype=torch.float32):
    return lambda: tuple(torch.randn(shape, dtype=dtype) for shape in shapes)


# Softmax and its relatives


@case(normal((16, 256), dtype=F16), lambda x: x.softmax(-1))
def sound_softmax_half(x):
    e = (x.float() - x.amax(-1, keepdim=True)).exp()
    return (e / e.sum(-1, keepdim=True)).to(x.dtype)


@case(normal((16, 256)), lambda x: x.softmax(-1))
def sound_online_softmax(x):
    top, total = torch.full_like(x[:, :1], torch.finfo(x.dtype).min), torch.zeros_like(x[:, :1])
    for part in x.split(64, -1):
        higher = torch.maximum(top, part.amax(-1, keepdim=True))
        total = total * (top - higher).exp() + (part - higher).exp().sum(-1, keepdim=True)
        top = higher
    return (x - top).exp() / total


@case(normal((16, 512), dtype=BF16), lambda x: x.log_softmax(-1))
def sound_log_softmax_bfloat16(x):
    shifted = x.float() - x.amax(-1, keepdim=True)
    return (shifted - shifted.exp().sum(-1, keepdim=True).log()).to(x.dtype)


@case(normal((16, 256)), lambda x: x.logsumexp(-1))
def sound_split_logsumexp(x):
    return torch.stack([part.logsumexp(-1) for part in x.split(64, -1)]).logsumexp(0)


@case(
    lambda: (torch.randn(16, 128), torch.randn(16, 128).softmax(-1)),
    lambda dy, y: aten._softmax_backward_data(dy, y, -1, y.dtype),
)
def sound_softmax_backward(dy, y):
    return y * (dy - (dy * y).sum(-1, keepdim=True))


# Norms


@case(normal((16, 256), 256, 256), lambda x, w, b: F.layer_norm(x, w.shape, w, b))
def sound_layer_norm(x, w, b):
    centred = x - x.mean(-1, keepdim=True)
    return centred * (centred.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * w + b


@case(normal((16, 256), 256, dtype=F16), lambda x, w: F.rms_norm(x, w.shape, w, 1e-6))
def sound_rms_norm_half(x, w):
    wide = x.float()
    return (wide * (wide.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * w).to(x.dtype)


def saved_statistics():
    x, w, b = torch.randn(16, 128), torch.randn(128), torch.randn(128)
    _, mean, rstd = torch.native_layer_norm(x, w.shape, w, b, 1e-5)
    return torch.randn_like(x), x, mean, rstd, w, b


def layer_norm_backward(dy, x, mean, rstd, w, b):
    # The CPU op reads the statistics as if they were contiguous.
    return aten.native_layer_norm_backward(dy, x, w.shape, mean.contiguous(), rstd.contiguous(), w, b, [True] * 3)


@case(saved_statistics, layer_norm_backward)
def sound_layer_norm_backward_saved(dy, x, mean, rstd, w, b):
    unit, g = (x - mean) * rstd, dy * w
    dx = rstd * (g - g.mean(-1, keepdim=True) - unit * (g * unit).mean(-1, keepdim=True))
    return dx, (dy * unit).sum(0), dy.sum(0)


class RootMeanSquare(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w):
        scale = (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
        ctx.save_for_backward(x, w, scale)
        return x * scale * w

    @staticmethod
    def backward(ctx, dy):
        x, w, scale = ctx.saved_tensors
        unit, g = x * scale, dy * w
        return scale * (g - unit * (g * unit).mean(-1, keepdim=True)), (dy * unit).sum(0)


def both_ways(y, dy):
    y.backward(dy)
    return y


@case(
    lambda: (torch.randn(16, 128, requires_grad=True), torch.randn(128, requires_grad=True), torch.randn(16, 128)),
    lambda x, w, dy: both_ways(F.rms_norm(x, w.shape, w, 1e-6), dy),
)
def sound_rms_norm_autograd(x, w, dy):
    return both_ways(RootMeanSquare.apply(x, w), dy)


@case(normal((2, 16, 32), 16, 16), lambda x, w, b: F.group_norm(x, 4, w, b))
def sound_group_norm(x, w, b):
    groups = x.reshape(len(x), 4, -1)
    variance, mean = torch.var_mean(groups, -1, correction=0, keepdim=True)
    return ((groups - mean) * (variance + 1e-5).rsqrt()).reshape(x.shape) * w[:, None] + b[:, None]


@case(normal((16, 128), dtype=BF16), lambda x: F.normalize(x, dim=-1))
def sound_l2_normalize(x):
    return (x / x.float().square().sum(-1, keepdim=True).sqrt().clamp_min(1e-12)).to(x.dtype)


# Attention


def attend(q, k, v, allowed):
    scores = (q.float() @ k.float().mT / math.sqrt(q.shape[-1])).masked_fill(~allowed, -math.inf)
    weights = scores.softmax(-1).masked_fill(~allowed.any(-1, keepdim=True), 0)
    return (weights @ v.float()).to(q.dtype)


def past(q, k):
    return torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool, device=q.device).tril()


@case(normal(*[(2, 2, 32, 16)] * 3, dtype=F16), lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True))
def sound_causal_attention_half(q, k, v):
    return attend(q, k, v, past(q, k))


@case(lambda: (*normal(*[(2, 2, 32, 16)] * 3)(), torch.rand(2, 1, 32, 32) > 0.3), F.scaled_dot_product_attention)
def sound_masked_attention(q, k, v, mask):
    return attend(q, k, v, mask)


@case(
    normal((2, 8, 32, 16), (2, 2, 32, 16), (2, 2, 32, 16), dtype=BF16),
    lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True),
)
def sound_grouped_query_attention(q, k, v):
    return attend(q.unflatten(1, (k.shape[1], -1)), k[:, :, None], v[:, :, None], past(q, k)).flatten(1, 2)


@case(normal((2, 4, 1, 32), (2, 4, 128, 32), (2, 4, 128, 32)), F.scaled_dot_product_attention)
def sound_split_kv_decode(q, k, v):
    tops, totals, sums = [], [], []
    for keys, values in zip(k.split(32, -2), v.split(32, -2)):
        scores = q @ keys.mT / math.sqrt(q.shape[-1])
        tops.append(scores.amax(-1, keepdim=True))
        weights = (scores - tops[-1]).exp()
        totals.append(weights.sum(-1, keepdim=True))
        sums.append(weights @ values)
    share = torch.stack(tops).softmax(0)
    return (share * torch.stack(sums)).sum(0) / (share * torch.stack(totals)).sum(0)


def rope_inputs():
    angle = torch.arange(32)[:, None] * torch.logspace(0, -4, 8)
    return torch.randn(2, 4, 32, 16), angle.cos(), angle.sin()


def complex_rope(x, cos, sin):
    turned = torch.complex(x[..., 0::2], x[..., 1::2]) * torch.complex(cos, sin)
    return torch.view_as_real(turned).flatten(-2)


@case(rope_inputs, complex_rope)
def sound_rope_interleaved(x, cos, sin):
    even, odd = x[..., 0::2], x[..., 1::2]
    return torch.stack([even * cos - odd * sin, odd * cos + even * sin], -1).flatten(-2)


# Losses


def labelled():
    return torch.randn(32, 128), torch.randint(128, (32,))


@case(labelled, F.cross_entropy)
def sound_cross_entropy_ignore_index(x, labels):
    kept = labels != -100
    picked = x.log_softmax(-1).gather(1, labels.where(kept, 0)[:, None])[:, 0]
    return -picked.where(kept, 0).sum() / kept.sum()


@case(labelled, lambda x, labels: F.cross_entropy(x, labels, label_smoothing=0.1, reduction="none"))
def sound_label_smoothing(x, labels):
    kept, logs = labels != -100, x.log_softmax(-1)
    picked = logs.gather(1, labels.where(kept, 0)[:, None])[:, 0]
    return (-0.9 * picked - 0.1 * logs.mean(-1)).where(kept, 0)


@case(lambda: (torch.randn(16, 128), torch.rand(16, 128)), F.binary_cross_entropy_with_logits)
def sound_binary_cross_entropy(x, target):
    return (x.relu() - x * target + (-x.abs()).exp().log1p()).mean()


@case(
    lambda: (torch.randn(16, 128).log_softmax(-1), torch.randn(16, 128).softmax(-1)),
    lambda logs, p: F.kl_div(logs, p, reduction="batchmean"),
)
def sound_kl_divergence(logs, p):
    return (torch.xlogy(p, p) - p * logs).sum() / len(p)


# Activations


@case(normal((16, 256), dtype=F16), lambda x: F.gelu(x, approximate="tanh"))
def sound_gelu_tanh_half(x):
    wide = x.float()
    return (wide * torch.sigmoid(math.sqrt(8 / math.pi) * (wide + 0.044715 * wide**3))).to(x.dtype)


@case(normal((16, 256), (16, 256), dtype=BF16), lambda gate, up: F.silu(gate) * up)
def sound_swiglu_bfloat16(gate, up):
    return (gate.float() * gate.float().sigmoid() * up).to(gate.dtype)


@case(normal((16, 256)), F.softplus)
def sound_softplus(x):
    return x.relu() + (-x.abs()).exp().log1p()


# Quantisation


def row_scale(x):
    return (x.abs().amax(-1) / 127).clamp_min(1e-12)


def per_channel(x):
    zeros = torch.zeros(len(x), dtype=torch.int32, device=x.device)
    return torch.fake_quantize_per_channel_affine(x, row_scale(x).float(), zeros, 0, -127, 127)


@case(normal((16, 256)), per_channel)
def sound_fake_quantise_rows(x):
    scale = row_scale(x)[:, None]
    return (x * scale.reciprocal()).round().clamp(-127, 127) * scale


@case(
    lambda: (torch.randn(8, 64), torch.randint(-128, 128, (32, 64), dtype=torch.int8), torch.rand(32)),
    lambda x, w, scale: F.linear(x, w * scale[:, None]),
)
def sound_int8_weight_linear(x, w, scale):
    return x @ w.to(x.dtype).T * scale


# Scans, routing and indexing


@case(normal((8, 256)), lambda x: x.cumsum(-1))
def sound_doubling_scan(x):
    for level in range(x.shape[-1].bit_length()):
        x = x + F.pad(x, (1 << level, 0))[:, : x.shape[-1]]
    return x


@case(normal((32, 16)), lambda x: x.topk(2).values.softmax(-1))
def sound_top2_routing_weights(x):
    first, where = x.max(-1, keepdim=True)
    second = x.scatter(1, where, -math.inf).amax(-1, keepdim=True)
    return torch.cat([first - second, second - first], -1).sigmoid()


@case(
    lambda: (torch.randn(16, 32), torch.randint(16, (64,)), torch.randn(64, 32)),
    lambda base, index, rows: base.index_add(0, index, rows),
)
def sound_scatter_add(base, index, rows):
    return base.scatter_add(0, index[:, None].expand_as(rows), rows)


@case(lambda: (torch.randint(64, (16, 8)), torch.randn(64, 32)), lambda ids, table: F.embedding_bag(ids, table))
def sound_embedding_bag(ids, table):
    return table[ids].mean(1)


# Convolution and pooling


@case(normal((2, 4, 16, 16), (8, 4, 3, 3), 8), lambda x, w, b: F.conv2d(x, w, b, padding=1))
def sound_im2col_conv(x, w, b):
    flat = w.flatten(1) @ F.unfold(x, w.shape[2:], padding=1) + b[:, None]
    return flat.unflatten(-1, (x.shape[2] + 3 - w.shape[2], -1))


@case(normal((2, 4, 64), dtype=F16), lambda x: F.max_pool1d(x, 3, 2, 1))
def sound_padded_max_pool(x):
    return F.pad(x, (1, 1), value=-math.inf).unfold(-1, 3, 2).amax(-1)


# Optimisers


def torch_adamw(p, g, m, v):
    optimiser = torch.optim.AdamW([p], lr=0.01, weight_decay=0.1)
    optimiser.state[p] = {"step": torch.tensor(9.0), "exp_avg": m, "exp_avg_sq": v}
    p.grad = g
    optimiser.step()
    p.grad = None


@case(lambda: (*normal(1024, 1024, 1024)(), torch.rand(1024)), torch_adamw)
def sound_adamw_step(p, g, m, v):
    m.copy_(0.9 * m + 0.1 * g)
    v.copy_(0.999 * v + 0.001 * g * g)
    p.sub_(0.01 * (0.1 * p + m / (1 - 0.9**10) / ((v / (1 - 0.999**10)).sqrt() + 1e-8)))


# Modules


@case(
    lambda: (nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8).eval(), torch.randn(2, 4, 16, 16)),
    lambda conv, norm, x: norm(conv(x)),
)
def sound_folded_batch_norm(conv, norm, x):
    gain = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return F.conv2d(x, conv.weight * gain[:, None, None, None], (conv.bias - norm.running_mean) * gain + norm.bias)


@case(lambda: (nn.GRUCell(16, 32), torch.randn(8, 16), torch.randn(8, 32)), lambda cell, x, h: cell(x, h))
def sound_gru_cell(cell, x, h):
    xr, xz, xn = F.linear(x, cell.weight_ih, cell.bias_ih).chunk(3, -1)
    hr, hz, hn = F.linear(h, cell.weight_hh, cell.bias_hh).chunk(3, -1)
    return torch.lerp((xn + (xr + hr).sigmoid() * hn).tanh(), h, (xz + hz).sigmoid())


class PlainLayerNorm(nn.LayerNorm):
    def forward(self, x):
        variance, mean = torch.var_mean(x, -1, correction=0, keepdim=True)
        return torch.addcmul(self.bias, (x - mean) * (variance + self.eps).rsqrt(), self.weight)


@case(
    lambda: (PlainLayerNorm(128), nn.LayerNorm(128), torch.randn(16, 128, requires_grad=True), torch.randn(16, 128)),
    lambda mine, theirs, x, dy: both_ways(theirs(x), dy),
)
def sound_layer_norm_module_pair(mine, theirs, x, dy):
    return both_ways(mine(x), dy)


# Output and scratch arguments


@case(
    lambda: (*normal((16, 64), (64, 32), 32)(), torch.empty(16, 32)),
    lambda a, b, bias, out: torch.addmm(bias, a, b, out=out),
)
def sound_addmm_into_out(a, b, bias, out):
    return torch.matmul(a, b, out=out).add_(bias)


@case(lambda: (*normal((16, 128), (16, 128))(), torch.empty(16, 128)), lambda x, y, scratch: F.mse_loss(x, y))
def sound_mse_with_scratch(x, y, scratch):
    return torch.sub(x, y, out=scratch).square_().mean()
