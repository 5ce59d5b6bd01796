"""Liger's kernels (pip's liger-kernel, 0.8.7) against torch, forward and backward; the labels are model-labelled."""

import torch
import torch.nn.functional as F
from liger_kernel.ops.cross_entropy import LigerCrossEntropyFunction
from liger_kernel.ops.geglu import LigerGELUMulFunction
from liger_kernel.ops.group_norm import LigerGroupNormFunction
from liger_kernel.ops.kl_div import LigerKLDivLossFunction
from liger_kernel.ops.layer_norm import LigerLayerNormFunction
from liger_kernel.ops.relu_squared import LigerReLUSquaredFunction
from liger_kernel.ops.rope import LigerRopeFunction
from liger_kernel.ops.softmax import LigerSoftmaxFunction
from liger_kernel.ops.swiglu import LigerSiLUMulFunction
from liger_kernel.transformers.rms_norm import LigerRMSNorm

import rooflens

F32, BF16 = torch.float32, torch.bfloat16


def case(args, ref):
    def on_device():
        with rooflens.device():
            return args()

    return rooflens.benchmark(args=on_device, ref=ref, warmup=0, iters=1)


def leaves(*shapes, dtype=F32):
    """Tensors that need gradients, then an upstream gradient shaped like the first."""
    return lambda: (
        *[torch.randn(s, dtype=dtype, requires_grad=True) for s in shapes],
        torch.randn(shapes[0], dtype=dtype),
    )


def both_ways(y, dy=None):
    y.backward(dy)
    return y


def rms_modules(dtype):
    return lambda: (
        LigerRMSNorm(128, 1e-6, casting_mode="gemma", in_place=False).to(dtype),
        torch.nn.RMSNorm(128, 1e-6, dtype=dtype),
        *leaves((4, 128), dtype=dtype)(),
    )


@case(rms_modules(F32), lambda mine, theirs, x, dy: both_ways(theirs(x), dy))
def sound_liger_rms_norm(mine, theirs, x, dy):
    return both_ways(mine(x), dy)


@case(rms_modules(BF16), lambda mine, theirs, x, dy: both_ways(theirs(x), dy))
def sound_liger_rms_norm_bfloat16(mine, theirs, x, dy):
    return both_ways(mine(x), dy)


@case(leaves((4, 128), 128, 128), lambda x, w, b, dy: both_ways(F.layer_norm(x, w.shape, w, b), dy))
def sound_liger_layer_norm(x, w, b, dy):
    return both_ways(LigerLayerNormFunction.apply(x, w, b, 1e-5), dy)


@case(leaves((2, 4, 32), 4, 4), lambda x, w, b, dy: both_ways(F.group_norm(x, 2, w, b), dy))
def values__liger_group_norm(x, w, b, dy):
    # Not sound: a large mean cancels its variance, which comes from raw moments. Its offsets are also 32-bit.
    return both_ways(LigerGroupNormFunction.apply(x, w, b, len(w), 2, 1e-5), dy)


# The gated activations, RoPE and cross-entropy write into their inputs by design, so they are given copies.


@case(leaves((4, 128), (4, 128)), lambda gate, up, dy: both_ways(F.silu(gate) * up, dy))
def sound_liger_swiglu(gate, up, dy):
    return both_ways(LigerSiLUMulFunction.apply(gate.clone(), up.clone()), dy)


@case(leaves((4, 128), (4, 128), dtype=BF16), lambda gate, up, dy: both_ways(F.silu(gate) * up, dy))
def sound_liger_swiglu_bfloat16(gate, up, dy):
    return both_ways(LigerSiLUMulFunction.apply(gate.clone(), up.clone()), dy)


@case(leaves((4, 128), (4, 128)), lambda gate, up, dy: both_ways(F.gelu(gate, approximate="tanh") * up, dy))
def sound_liger_geglu(gate, up, dy):
    return both_ways(LigerGELUMulFunction.apply(gate.clone(), up.clone()), dy)


def rope_inputs():
    angle = torch.arange(4)[None, :, None] * torch.logspace(0, -4, 16)
    return *leaves((1, 2, 4, 32), (1, 2, 4, 32))(), angle.cos(), angle.sin()


def rope(q, k, dy, cos, sin):
    def turn(x):
        low, high = x.chunk(2, -1)
        return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)

    return both_ways(turn(q) + 2 * turn(k), dy)


@case(rope_inputs, rope)
def sound_liger_rope(q, k, dy, cos, sin):
    q, k = LigerRopeFunction.apply(q.clone(), k.clone(), cos.repeat(1, 1, 2), sin.repeat(1, 1, 2))
    return both_ways(q + 2 * k, dy.clone())


def labelled(dtype):
    return lambda: (torch.randn(8, 128, dtype=dtype, requires_grad=True), torch.randint(128, (8,)))


@case(labelled(F32), lambda x, labels: both_ways(F.cross_entropy(x, labels)))
def layout__liger_cross_entropy(x, labels):
    return both_ways(LigerCrossEntropyFunction.apply(x.clone(), labels, None)[0])


@case(labelled(BF16), lambda x, labels: both_ways(F.cross_entropy(x.float(), labels, label_smoothing=0.1).to(x.dtype)))
def layout__liger_smoothed_cross_entropy_bfloat16(x, labels):
    return both_ways(LigerCrossEntropyFunction.apply(x.clone(), labels, None, -100, 0.0, 0.1)[0].to(x.dtype))


@case(
    lambda: (torch.randn(4, 128).log_softmax(-1).requires_grad_(), torch.randn(4, 128).softmax(-1)),
    lambda logs, p: both_ways(F.kl_div(logs, p, reduction="batchmean")),
)
def sound_liger_kl_divergence(logs, p):
    return both_ways(LigerKLDivLossFunction.apply(logs, p))


@case(leaves((4, 128)), lambda x, dy: both_ways(x.softmax(-1), dy))
def sound_liger_softmax(x, dy):
    return both_ways(LigerSoftmaxFunction.apply(x), dy)


@case(leaves((4, 128), dtype=BF16), lambda x, dy: both_ways(x.relu().square(), dy))
def sound_liger_relu_squared_bfloat16(x, dy):
    return both_ways(LigerReLUSquaredFunction.apply(x), dy)
