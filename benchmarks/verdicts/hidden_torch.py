"""Torch kernels that pass on their own inputs and have the hazard in their name; the labels are model-labelled."""

import math

import torch
import torch.nn.functional as F
from torch import nn

import rooflens


def case(args, ref):
    def on_device():
        with rooflens.device():
            return args()

    return rooflens.benchmark(args=on_device, ref=ref, warmup=0, iters=1)


def normal(*shapes, dtype=torch.float32):
    return lambda: tuple(torch.randn(shape, dtype=dtype) for shape in shapes)


def labelled():
    return torch.randn(32, 128), torch.randint(128, (32,))


def both_ways(y, dy):
    y.backward(dy)
    return y


@case(normal((16, 256)), lambda x: x.logsumexp(-1))
def values__logsumexp_unshifted(x):
    # A logit above 88 overflows the exponential.
    return x.exp().sum(-1).log()


@case(normal((16, 256)), lambda x: x.log_softmax(-1))
def values__log_of_softmax(x):
    # A logit about 104 below the row's largest underflows, and gives -inf.
    return x.softmax(-1).log()


@case(normal((16, 256)), lambda x: F.layer_norm(x, x.shape[-1:]))
def values__variance_from_raw_moments(x):
    # A mean far larger than the spread cancels the variance.
    mean = x.mean(-1, keepdim=True)
    return (x - mean) * (x.square().mean(-1, keepdim=True) - mean.square() + 1e-5).rsqrt()


@case(normal((16, 256)), lambda x: F.rms_norm(x, x.shape[-1:], eps=1e-6))
def values__epsilon_outside_root(x):
    # Activations of about 1e-3 or less show where the epsilon was added.
    return x / (x.square().mean(-1, keepdim=True).sqrt() + 1e-6)


@case(normal((16, 128), (16, 128)), F.cosine_similarity)
def values__cosine_without_floor(a, b):
    # A row of zeros, such as a padding embedding, gives 0 / 0.
    return (a * b).sum(-1) / (a.norm(dim=-1) * b.norm(dim=-1))


@case(labelled, F.cross_entropy)
def values__mean_counts_ignored_labels(x, labels):
    # Labels of -100 add no loss, but are still counted in the divisor.
    return F.cross_entropy(x, labels, reduction="sum") / len(labels)


@case(lambda: (*normal(*[(2, 2, 32, 16)] * 3)(), torch.rand(2, 1, 32, 32) > 0.3), F.scaled_dot_product_attention)
def values__finite_mask_fill(q, k, v, mask):
    # A query with every key masked attends to all of them, where it should give zeros.
    return (q @ k.mT / math.sqrt(q.shape[-1])).masked_fill(~mask, torch.finfo(q.dtype).min).softmax(-1) @ v


@case(lambda: (torch.rand(2, 4, 64),), lambda x: F.max_pool1d(x, 3, 2, 1))
def values__max_pool_pads_with_zero(x):
    # Negative inputs at the border lose to the padding.
    return F.pad(x, (1, 1)).unfold(-1, 3, 2).amax(-1)


@case(lambda: (torch.rand(16, 128), torch.rand(16, 128)), F.smooth_l1_loss)
def values__huber_without_linear_part(x, target):
    # A difference above 1 should cost linearly.
    return (x - target).square().mean() / 2


@case(
    lambda: (torch.randn(16, 128).log_softmax(-1), torch.randn(16, 128).softmax(-1)),
    lambda logs, p: F.kl_div(logs, p, reduction="batchmean"),
)
def values__kl_log_of_zero(logs, p):
    # A target probability of exactly zero gives 0 * -inf.
    return (p * (p.log() - logs)).sum() / len(p)


@case(normal((16, 256)), lambda x: (x * 16).round().clamp(-128, 127).to(torch.int8))
def values__int8_cast_wraps(x):
    # Inputs beyond 8 wrap round instead of saturating.
    return (x * 16).round().int().to(torch.int8)


@case(normal(1024), lambda g: g * (100 / (g.norm() + 1e-6)).clamp(max=1))
def values__clip_by_value_not_norm(g):
    # A gradient whose norm passes 100 is not scaled down.
    return g.clamp(-100, 100)


@case(lambda: (nn.LayerNorm(128), torch.randn(16, 128)), lambda norm, x: norm(x))
def parameters__layer_norm_drops_bias(norm, x):
    # A trained bias is not zero.
    return F.layer_norm(x, norm.normalized_shape, norm.weight, None, norm.eps)


@case(
    lambda: (nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8).eval(), torch.randn(2, 4, 16, 16)),
    lambda conv, norm, x: norm(conv(x)),
)
def parameters__fold_forgets_running_mean(conv, norm, x):
    # A trained running mean is not zero.
    gain = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return F.conv2d(x, conv.weight * gain[:, None, None, None], conv.bias * gain + norm.bias)


@case(
    lambda: (nn.Linear(64, 32), nn.BatchNorm1d(32).eval(), torch.randn(16, 64)), lambda linear, norm, x: norm(linear(x))
)
def parameters__divides_by_variance(linear, norm, x):
    # A running variance other than 1 differs from its square root.
    return (linear(x) - norm.running_mean) / (norm.running_var + norm.eps) * norm.weight + norm.bias


@case(lambda: (nn.PReLU(32), torch.randn(16, 32)), lambda act, x: act(x))
def parameters__prelu_uses_first_slope(act, x):
    # Trained channels have different slopes.
    return torch.where(x > 0, x, x * act.weight[0])


class Adapter(nn.Module):
    def __init__(self):
        super().__init__()
        self.base, self.down, self.up = nn.Linear(64, 32), nn.Linear(64, 4, bias=False), nn.Linear(4, 32, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x):
        return self.base(x) + 2 * self.up(self.down(x))


@case(lambda: (Adapter(), torch.randn(16, 64)), lambda layer, x: layer(x))
def parameters__lora_merge_without_scale(layer, x):
    # Once the up projection has left zero, the missing factor of 2 shows.
    return F.linear(x, layer.base.weight + layer.up.weight @ layer.down.weight, layer.base.bias)


class UnweightedBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w):
        scale = (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
        ctx.save_for_backward(x * scale, scale)
        return x * scale * w

    @staticmethod
    def backward(ctx, dy):
        unit, scale = ctx.saved_tensors
        return scale * (dy - unit * (dy * unit).mean(-1, keepdim=True)), (dy * unit).sum(0)


@case(
    lambda: (nn.RMSNorm(128, 1e-6), torch.randn(16, 128, requires_grad=True), torch.randn(16, 128)),
    lambda norm, x, dy: both_ways(norm(x), dy),
)
def parameters__backward_forgets_weight(norm, x, dy):
    # The input's gradient is right only while every weight is 1.
    return both_ways(UnweightedBackward.apply(x, norm.weight), dy)


@case(lambda: (torch.randn(16, 128), torch.ones(128), torch.zeros(128)), lambda x, w, b: F.layer_norm(x, w.shape, w, b))
def parameters__bias_before_weight(x, w, b):
    # With a trained weight and bias, the bias is wrongly scaled.
    return (F.layer_norm(x, w.shape) + b) * w


@case(normal((8, 64)), lambda x: x.unfold(1, 4, 1).mean(-1))
def layout__windows_with_assumed_strides(x):
    # A transposed or sliced input has other strides than these.
    rows, n = x.shape
    return x.as_strided((rows, n - 3, 4), (n, 1, 1)).mean(-1)


@case(normal((16, 64), (16, 64)), lambda p, g: p.sub_(g, alpha=0.1))
def layout__update_lands_in_a_copy(p, g):
    # For a parameter that is not contiguous, reshape copies, and the update is lost.
    p.reshape(-1).sub_(g.reshape(-1), alpha=0.1)
    return p


@case(normal((256, 32)), lambda x: x.mean(0))
def size__mean_of_chunk_means(x):
    # A short last chunk weighs as much as a full one.
    return torch.stack([part.mean(0) for part in x.split(64)]).mean(0)


@case(normal((16, 128), (128, 8)), torch.matmul)
def size__split_k_drops_remainder(a, b):
    # An inner size that is no multiple of 4 loses its last terms.
    step = len(b) // 4
    return sum(a[:, i * step : (i + 1) * step] @ b[i * step : (i + 1) * step] for i in range(4))


@case(normal((16, 64), (64, 32)), torch.matmul)
def undefined__workspace_never_cleared(a, b):
    # A workspace this large comes as fresh pages of zeros, but recycled memory holds anything.
    n = len(a) * b.shape[1]
    workspace = a.new_empty(max(n, 1 << 24))
    return workspace[:n].view(len(a), -1).addmm_(a, b).clone()


@case(normal((16, 128)), lambda x: (x / 0.7).softmax(-1))
def clobber__temperature_in_place(x):
    # The caller's logits are left divided by the temperature.
    return x.div_(0.7).softmax(-1)


@case(normal((16, 128), (16, 128)), lambda x, skip: F.layer_norm(x + skip, x.shape[-1:]))
def clobber__residual_added_in_place(x, skip):
    # The caller's residual is left holding the sum.
    skip += x
    return F.layer_norm(skip, x.shape[-1:])


@case(labelled, lambda x, labels: F.cross_entropy(x, labels, reduction="none"))
def clobber__ignored_labels_overwritten(x, labels):
    # The caller's labels of -100 become class 0; other labels are written back as they were.
    ignored = labels == -100
    labels.masked_fill_(ignored, 0)
    return -x.log_softmax(-1).gather(1, labels[:, None])[:, 0].masked_fill(ignored, 0)


class SiluReusingGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return F.silu(x)

    @staticmethod
    def backward(ctx, dy):
        (x,) = ctx.saved_tensors
        return dy.mul_(x.sigmoid() * (1 + x * (-x).sigmoid()))


@case(lambda: (torch.randn(16, 128, requires_grad=True), torch.randn(16, 128)), lambda x, dy: both_ways(F.silu(x), dy))
def clobber__backward_reuses_upstream_gradient(x, dy):
    # A residual branch that shares the upstream gradient gets the overwritten one.
    return both_ways(SiluReusingGradient.apply(x), dy)
