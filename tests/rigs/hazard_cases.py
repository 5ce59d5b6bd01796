"""Kernels that are right on their own inputs, each with an edit that gives it a hazard."""

import textwrap
from typing import NamedTuple

from rigs.kernels import QUICK, kernel, source

X = "randn(16, 64, device=rooflens.device())"
SOFTMAX = kernel(X, "e = (x - x.amax(-1, True)).exp()\nreturn e / e.sum(-1, True)", "return x.softmax(-1)")
NO_MAXIMUM = SOFTMAX.replace("(x - x.amax(-1, True)).exp()", "x.exp()")


class Pair(NamedTuple):
    sound: str
    old: str
    new: str
    kind: str
    words: str  # in the hazard's message
    line: str | None = None  # a part of the line that it points at

    @property
    def broken(self):
        assert self.old in self.sound
        return self.sound.replace(self.old, self.new)


def launching(jit, launch, ref, args=X, parameters="x"):
    """`jit` is the signature and body of the Triton kernel `_k`."""
    header = f"import triton, triton.language as tl\n@triton.jit\ndef _k{textwrap.dedent(jit).strip()}\n"
    return kernel(args, launch, ref, setup=header, parameters=parameters)


ROW_SUM = launching(
    """
    (x, out, n, BLOCK: tl.constexpr):
        row, at = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
        tl.store(out + row, tl.sum(tl.load(x + row * n + at, mask=at < n, other=0.0)))
    """,
    """
    x, out = x.contiguous(), x.new_empty(len(x))
    _k[(len(x),)](x, out, x.shape[1], triton.next_power_of_2(x.shape[1]))
    return out
    """,
    "return x.sum(1)",
    args="randn(6, 50, device=rooflens.device())",
)
COLUMN_SUM = launching(
    """
    (x, out, lock, n, BLOCK: tl.constexpr):
        at = tl.arange(0, BLOCK)
        part = tl.load(x + tl.program_id(0).to(tl.int64) * n + at, mask=at < n)
        while tl.atomic_cas(lock, 0, 1) == 1: pass
        tl.store(out + at, tl.load(out + at, mask=at < n) + part, mask=at < n)
        tl.atomic_xchg(lock, 0)
    """,
    """
    x, out, lock = x.contiguous(), x.new_zeros(x.shape[1]), x.new_zeros(1, dtype=torch.int32)
    _k[(len(x),)](x, out, lock, x.shape[1], triton.next_power_of_2(x.shape[1]))
    return out
    """,
    "return x.sum(0)",
    args="randn(4, 32, device=rooflens.device())",
)
TUNED = source(f"""
import triton, triton.language as tl

@triton.autotune([triton.Config({{"BLOCK": b}}) for b in (512, 256, 128)], key=["n"])
@triton.jit
def twice(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, 2 * tl.load(x + at, mask=at < n), mask=at < n)

@rooflens.benchmark(args=lambda: (randn(1000, device=rooflens.device()),), ref=lambda x: 2 * x, {QUICK})
def k(x):
    out = torch.empty_like(x)
    twice[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, out, len(x))
    return out
""")
TUNED_FOR_ONE_GRID = TUNED.replace('meta["BLOCK"]', "256")

_RMS = kernel(
    X, "return x * (x.square().mean(-1, True) + 1e-6).rsqrt()", "return F.rms_norm(x, x.shape[-1:], eps=1e-6)"
)
_LOSS = kernel(
    f"{X}, torch.randint(64, (16,), device=rooflens.device())",
    "each = x.logsumexp(1) - x.gather(1, t.clamp(min=0)[:, None])[:, 0]\nreturn (each * (t >= 0)).sum() / (t >= 0).sum()",
    "return F.cross_entropy(x, t)",
    parameters="x, t",
)
_MASKED = kernel(
    f"{X}, {X} > 0",
    "return x.masked_fill(~keep, -torch.inf).softmax(1).nan_to_num()",
    "return torch.where(keep.any(1, True), torch.where(keep, x, -torch.inf).softmax(1), 0)",
    parameters="x, keep",
)
_NORM = kernel(
    X,
    "return F.layer_norm(x, (64,)) * norm.weight + norm.bias",
    "return norm(x)",
    setup="norm = torch.nn.LayerNorm(64, device=rooflens.device())",
)
_BACKWARD = kernel(
    f"{X}.requires_grad_(), {X}",
    "Twice.apply(x).backward(dy)",
    "(2 * x).backward(dy)",
    parameters="x, dy",
    setup="""
    class Twice(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x + x)
        backward = staticmethod(lambda _, dy: 2 * dy.contiguous().as_strided(dy.shape, (dy.shape[1], 1)))
    """,
)
_BLOCKS = kernel(
    f"{X}, 64", "return sum(x[:, at : at + 16].sum(1) for at in range(0, n, 16))", "return x.sum(1)", parameters="x, n"
)
_CAUSAL = kernel(
    X,
    "return (x + torch.full_like(x, -torch.inf).triu(1)).softmax(1)",
    "return x.where(torch.ones_like(x).tril().bool(), -torch.inf).softmax(1)",
)
_STEP = kernel(f"{X}, {X}, 0.0", "return p * (1 - decay) - g", "return p - (g + decay * p)", parameters="p, g, decay")
_ALIGNED = kernel(
    X, "assert x.shape[1] % 16 == 0\nreturn sum(each.sum(1) for each in x.split(32, 1))", "return x.sum(1)"
)
_MERGE = kernel(
    f"{X}, {X}.abs() + 2", "return x * lse.softmax(1)", "return x * lse.log_softmax(1).exp()", parameters="x, lse"
)
_TWO_NORMS = kernel(
    X,
    "y = F.rms_norm(x, (64,))\nreturn y * first.weight, y * second.weight",
    "return first(x), second(x)",
    setup="first, second = (torch.nn.RMSNorm(64, device=rooflens.device()) for _ in range(2))",
)
_INTO = kernel(
    f"{X}, {X}.zero_()", "out.as_strided(x.shape, out.stride()).copy_(x + x)", "out.copy_(2 * x)", parameters="x, out"
)
_FLOAT8 = kernel(
    f"{X}.to(torch.float8_e4m3fn), {X}",
    "return x.as_strided(x.shape, x.stride()).float() * scale",
    "return scale * x.float()",
    parameters="x, scale",
)
EXPERTS = kernel(
    f"{X}, torch.randint(3, (16,), device=rooflens.device())",
    """
    out = x.new_zeros(3, x.shape[1])
    for expert in ids.unique(): out[expert] = x[ids == expert].sum(0)
    return out
    """,
    "return x.new_zeros(3, x.shape[1]).index_add(0, ids, x)",
    parameters="x, ids",
)

IN_TORCH = {
    "no maximum": Pair(SOFTMAX, "(x - x.amax(-1, True)).exp()", "x.exp()", "values", "large values in x"),
    "no epsilon": Pair(_RMS, " + 1e-6).rsqrt", ").rsqrt", "values", "a row of zeros in x"),
    "ignored labels": Pair(_LOSS, "(t >= 0).sum()", "len(t)", "values", "ignored labels in t"),
    "a masked row": Pair(_MASKED, ".nan_to_num()", "", "values", "a wholly masked row in keep"),
    "a finite mask": Pair(_CAUSAL, "like(x, -torch.inf)", "like(x, -1e4)", "values", "very large values in x"),
    "a positive argument": Pair(_MERGE, "lse.softmax(1)", "(lse.exp() / lse.exp().sum(1, True))", "values", "in lse"),
    "the other weight": Pair(_TWO_NORMS, "* second.weight", "* first.weight", "parameters", "second.weight"),
    "a strided output": Pair(_INTO, "out.stride()", "(x.shape[1], 1)", "layout", "a sliced out"),
    "a stale output": Pair(_INTO, ".copy_(x + x)", ".add_(x + x)", "undefined", "old values in out"),
    "an offset": Pair(_INTO, "out.stride())", "out.stride(), 0)", "layout", "a sliced out"),
    "a negative weight": Pair(_NORM, "* norm.weight", "* norm.weight.abs()", "parameters", "negative weights"),
    "an aligned size": Pair(_ALIGNED, "x.split(32, 1)", "x.unfold(1, 32, 32).unbind(1)", "size", "a size of 48"),
    "8-bit floats": Pair(_FLOAT8, "x.stride()", "(x.shape[1], 1)", "layout", "a transposed x"),
    "no decay": Pair(_STEP, " * (1 - decay)", "", "parameters", "decay = 0.5"),
    "no bias": Pair(_NORM, " + norm.bias", "", "parameters", "norm.bias"),
    "an upstream gradient": Pair(_BACKWARD, "dy.contiguous()", "dy", "layout", "a sliced dy"),
    "whole blocks": Pair(_BLOCKS, "range(0, n, 16)", "range(0, n // 16 * 16, 16)", "size", "n = 61"),
    "in place": Pair(SOFTMAX, "(x - x.amax(-1, True))", "x.sub_(x.amax(-1, True))", "clobber", "overwrites x"),
}
IN_TRITON = {
    "no other": Pair(ROW_SUM, ", other=0.0", "", "undefined", "no `other`", "tl.load"),
    "32 bits": Pair(ROW_SUM, ".to(tl.int64)", "", "index_overflow", "(8 GiB of float32)", "row * n"),
    "no lock": Pair(COLUMN_SUM, "while tl.atomic_cas(lock, 0, 1) == 1: pass", "", "race", "of out", "tl.store"),
    "no mask": Pair(COLUMN_SUM, "* n + at, mask=at < n)", "* n + at)", "size", "a size of 29", "part ="),
}
