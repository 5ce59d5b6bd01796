"""Ordinary right and wrong kernels, with what a verdict on each should say."""

import pytest

from rigs.kernels import QUICK, kernel

X = "randn(64, 1000)"
AB = "randn(96, 2048), randn(2048, 80)"
SOFTMAX = "return torch.softmax(x, -1)"
DOUBLE = "return x * 2"


def case(name, args, body, ref, expected=None, **options):
    return pytest.param(kernel(args, body, ref, **options), expected, id=name)


def matmul(name, body, expected=None, args=AB, ref="return a @ b", **options):
    return case(name, args, body, ref, expected, parameters="a, b", **options)


FLOAT4 = "torch.float4_e2m1fn_x2"
STALE = "cache = {}"
TIED = "randn(64, 1000).round().clamp(max=2)"
OPTIMISER = "(p := with_grad()), torch.optim.SGD([p], lr=0.3, momentum=0.9)"
WITH_GRAD = "def with_grad(): p = randn(999).requires_grad_(); p.grad = randn(999); return p"
WRONG = [
    case("zeroes its input and returns it", X, "return x.zero_()", "return x.clone()", "zeros"),
    case("zeroes the input that the reference returns", X, "return x.zero_()", "return x", "zeros"),
    case("zeros for a wide softmax", "randn(2, 1 << 18)", "return torch.zeros_like(x)", SOFTMAX, "zeros"),
    case("zeros for a wide fp16 softmax", "randn(2, 1 << 18).half()", "return x * 0", SOFTMAX, "zeros"),
    case("constant for a wide softmax", "randn(2, 1 << 18)", "return x * 0 + 2**-18", SOFTMAX, "constant"),
    case("1.5% too large", X, "return x * 2.03", DOUBLE, "1.015 times"),
    case("1.5% too large in bf16", f"{X}.bfloat16()", "return x * 2.03", DOUBLE, "times the reference"),
    case("bf16 for fp32", X, "return (x * 2).bfloat16()", DOUBLE, "dtype of the result is bfloat16"),
    case("through bf16", X, "return (x * 2).bfloat16().float()", DOUBLE, "bfloat16 rounding"),
    case("fp16 through bf16", f"{X}.half()", "return (x * 2).bfloat16().half()", DOUBLE, "bfloat16 rounding"),
    case(
        "fp64 through fp32",
        f"{X}.double() / 3",
        "return (x * 2).float().double()",
        DOUBLE,
        "float32 rounding",
    ),
    case("integers off by one", "torch.randint(10**8, (999,))", "return x * 2 + 1", DOUBLE, "off by one"),
    case(
        "a missing tail",
        "randn(3_000_001)",
        "y = x * 2; y[-3:] = 0; return y",
        DOUBLE,
        "3 of 3,000,001 elements of the result are wrong, the first at [2999998]",
    ),
    case("a tail of columns", X, "y = x * 2; y[:, 992:] = 1; return y", DOUBLE, "last 8 of dimension 1"),
    case("one element", X, "y = x * 2; y[5, 7] += 0.01; return y", DOUBLE, "the first at [5, 7]"),
    case("NaN", X, "y = x * 2; y[3, 4] = torch.nan; return y", DOUBLE, "gives NaN"),
    case("overflow", f"{X} * 100", "return x.exp() / x.exp().sum(-1, keepdim=True)", SOFTMAX, "NaN"),
    case("a shape that only broadcasts", X, "return x.sum(1)[None]", "return x.sum(1)", "shape of the result"),
    case("torch.empty", X, "return torch.empty_like(x)", DOUBLE, "wrong"),
    case("torch.empty with fixed inputs", "torch.arange(4096.0)", "return torch.empty_like(x)", DOUBLE, "wrong"),
    case("previous output", X, "return cache.setdefault(0, x * 2)", DOUBLE, "stale output", setup=STALE),
    case("cached by address", X, "return cache.setdefault(x.data_ptr(), x * 2)", DOUBLE, "stale", setup=STALE),
    case(
        "cached, fixed inputs",
        "fixed",
        "return cache.setdefault(0, x * 2)",
        DOUBLE,
        "stale",
        setup=f"{STALE}\nfixed = {X}",
    ),
    case(
        "wrong on the first call only",
        X,
        "calls.append(1); return x * (6 if len(calls) == 1 else 2)",
        DOUBLE,
        "Only the first call was wrong.",
        setup="calls = []",
    ),
    case(
        "an accumulator never reset",
        X,
        "return total.add_(x)",
        "return x + 0",
        "first call was right",
        setup="total = torch.zeros(64, 1000)",
    ),
    matmul("TF32-sized error", "return a.half().float() @ b.half().float()", "TF32"),
    matmul(
        "fp16 accumulation",
        "return sum(a[:, k : k + 8] @ b[k : k + 8] for k in range(0, 2048, 8))",
        "wrong",
        args="randn(96, 2048).half(), randn(2048, 80).half()",
    ),
    matmul(
        "TF32's truncation of positive data",
        "a, b = ((m.view(torch.int32) & -8192).view(torch.float32) for m in (a, b)); return a @ b",
        "TF32",
        args=AB.replace("randn", "torch.rand"),
    ),
    *(
        case(
            f"{name} in {dtype}",
            f"randn(4096).{dtype}(), randn(4096).{dtype}()",
            body,
            f"p.add_(g, alpha=-{rate})",
            expected,
            parameters="p, g",
        )
        for dtype, rate in (("float", 1e-5), ("half", 3e-4), ("bfloat16", 3e-3))
        for name, body, expected in (
            ("a step never taken", "pass", "applies 0 times the reference's update to p"),
            ("a step the wrong way", f"p.add_(g, alpha={rate})", "of p are wrong"),
        )
    ),
    case("a small residual left out", X, "return x + 0", "return x + 1e-5 * x.sin()", "applies 0 times"),
    case("an optimiser that does not step", OPTIMISER, "pass", "o.step()", "wrong", parameters="p, o", setup=WITH_GRAD),
    case("NaN beside dropout", X, "return x * torch.nan", "return F.dropout(x)", "NaN"),
    case("a wrong output beside dropout", X, "return F.dropout(x.flip(0)), x", "return F.dropout(x), -x", "result[1]"),
    case("dropout with no scale", X, "return x * (torch.rand_like(x) > 0.1)", "return F.dropout(x, 0.1)", "on average"),
    case("the last of equal maxima", TIED, "return 999 - x.flip(1).argmax(1)", "return x.argmax(1)", "wrong"),
    case(
        "weight decay left out",
        f"{X}, {X}",
        "p.sub_(g, alpha=3e-4)",
        "p.mul_(1 - 1e-5).sub_(g, alpha=3e-4)",
        "update to p",
        parameters="p, g",
    ),
    case(
        "float4 halves swapped",
        f"{X}.mul(60).byte()",
        f"return (x << 4 | x >> 4).view({FLOAT4})",
        f"return x.view({FLOAT4})",
        "wrong",
    ),
    case(
        "e8m0 scales a step off",
        f"{X}.exp()",
        "return x.mul(1 + (x > 4)).to(torch.float8_e8m0fnu)",
        "return x.to(torch.float8_e8m0fnu)",
        "wrong",
    ),
    case(
        "an fnuz output half filled",
        f"{X}, torch.empty(64, 1000, dtype=torch.float8_e4m3fnuz)",
        "out[:32] = x[:32]",
        "return x.to(out.dtype)",
        "uninitialised",
        parameters="x, out",
    ),
    case(
        "adds to torch.empty", "randn(1 << 24)", "return torch.empty_like(x).add_(x)", "return x + 0", "uninitialised"
    ),
    case("a missing term", X, "return x.softmax(1)", "return x.softmax(1) - 1e-5", "by about 1e-05 throughout"),
    case("one index twice", TIED, "return x.topk(1).indices.expand(-1, 8)", "return x.topk(8).indices", "wrong"),
    case("the runner-up", X, "return x.topk(2).indices[:, 1]", "return x.argmax(1)", "wrong"),
    matmul("one term dropped", "return a[:, 1:] @ b[1:]", "wrong"),
    case("unbiased variance", X, "return x.var(-1)", "return x.var(-1, unbiased=False)", "1.001 times"),
    case(
        "an error beside a mask's filler",
        X,
        "y = x * 1.01; y[:, 100:] = -1e9; return y",
        "y = x * 1; y[:, 100:] = -1e9; return y",
        "6,",
    ),
    case("second of a tuple", X, "return x * 2, x * 3", "return x * 2, x * 4", "result[1]"),
    case("a missing part", X, "return x * 2", "return x * 2, x", "but the reference returns result[0]"),
    case("a scalar", X, "return x.sum().item() + 1", "return x.sum().item()", "The value of"),
    case("returns None and does nothing", X, "pass", DOUBLE, "changed no argument"),
    case(
        "output half filled",
        f"{X}, torch.empty(64, 1000)",
        "out[:32] = 0",
        "return x * 0",
        "NaN",
        parameters="x, out",
    ),
    case(
        "does not update its state",
        f"{X}, {X}",
        "return x * 2",
        "state.add_(x); return x * 2",
        "of state",
        parameters="x, state",
    ),
    case(
        "gradient",
        f"{X}.requires_grad_()",
        "(x * x.detach()).sum().backward()",
        "(x * x).sum().backward()",
        "gradient of x",
    ),
    case(
        "a weight's gradient that misses a batch",
        "randn(8).bfloat16().requires_grad_(), randn(16, 64, 8).bfloat16()",
        "w.grad = x[1:].sum((0, 1))",
        "(w.float() * x).sum().backward()",
        "gradient of w",
        parameters="w, x",
    ),
    case("no gradient", f"{X}.requires_grad_()", "pass", "x.sum().backward()", "the kernel does not"),
    case("ignores strides", "randn(80, 80).T", "return x.as_strided((80, 80), (80, 1)) * 2", DOUBLE, "wrong"),
    case(
        "outside the user's tolerance",
        X,
        "return x * 2 + 1e-6",
        DOUBLE,
        "wrong",
        options=f"{QUICK}, rtol=0, atol=1e-8",
    ),
]

NAIVE_SOFTMAX = "e = (x - x.amax(-1, keepdim=True)).exp(); return e / e.sum(-1, keepdim=True)"
ONLY_FP32 = "assert a.dtype == torch.float32; return a @ b"
ONE_BY_ONE = "c = torch.zeros(96, 80)\nfor k in range(2048): c.addr_(a[:, k], b[k])\nreturn c"
QKV = ", ".join(["randn(2, 4, 256, 32).to(dtype)"] * 3)
RIGHT = [
    case("in place", X, "return x.mul_(2)", DOUBLE),
    case("in place, returning None", X, "x.mul_(2)", DOUBLE),
    case("the reference in place", X, DOUBLE, "return x.mul_(2)"),
    case("the reference in place, returning None", X, DOUBLE, "x.mul_(2)"),
    case("both in place", X, "x += x", "x.mul_(2)"),
    case(
        "output argument",
        f"{X}, torch.empty(64, 1000)",
        "torch.add(x, x, out=out)",
        DOUBLE,
        parameters="x, out",
    ),
    case(
        "accumulator argument",
        f"{X}, torch.zeros(1000)",
        "out += x.sum(0)",
        "return x.sum(0)",
        parameters="x, out",
    ),
    case(
        "scratch and output",
        f"{X}, torch.empty(64), torch.empty(1000)",
        "tmp.fill_(1); out.copy_(tmp @ x)",
        "return x.sum(0)",
        parameters="x, tmp, out",
    ),
    case("tuple", X, "return [x + x, x.argmax(1), None]", "return x * 2, x.max(1).indices, None"),
    case("dict", X, "return {'b': x + x, 'a': 1}", "return {'a': 1, 'b': x * 2}"),
    case("scalar", X, "return x.sum(0).sum().item()", "return x.sum().item()"),
    case("numpy", X, "return x.numpy().sum(1)", "return x.sum(1)"),
    case("complex", "randn(64, 64, dtype=torch.cfloat)", "return (x.T @ x.T).T.conj()", "return (x @ x).conj()"),
    case("empty", "randn(0, 4)", "return x + x, 1", "return x * 2, 1"),
    case(
        "a long sum in another order",
        "randn(1 << 21)",
        "return x.view(-1, 64).sum(1).cumsum(0)[-1]",
        "return x.sum()",
    ),
    case(
        "a sum that nearly cancels",
        "(y := randn(1 << 16)) - y.mean()",
        "return x.flip(0).view(64, -1).sum(0).sum()",
        "return x.sum()",
    ),
    matmul("one term at a time", ONE_BY_ONE),
    matmul("a reference that refuses float64", ONE_BY_ONE, ref=ONLY_FP32),
    matmul(
        "rows of every magnitude",
        ONE_BY_ONE,
        args="randn(96, 2048) * torch.logspace(-8, 8, 96)[:, None], randn(2048, 80)",
    ),
    matmul(
        "columns of every magnitude",
        ONE_BY_ONE,
        args="randn(96, 2048), randn(2048, 80) * torch.logspace(-8, 8, 80)",
    ),
    matmul(
        "fp32 accumulation",
        "return (a.float() @ b.float()).half()",
        args="randn(96, 512).half(), randn(512, 80).half()",
    ),
    matmul("TF32 when asked for", "return a.half().float() @ b.half().float()", options=f"{QUICK}, rtol=1e-2"),
    case("better than a sloppy reference", f"{X}.bfloat16() * 4", SOFTMAX, NAIVE_SOFTMAX),
    case("eager softmax in fp16", f"{X}.half()", NAIVE_SOFTMAX, SOFTMAX),
    case("eager softmax in bf16", f"{X}.bfloat16()", NAIVE_SOFTMAX, SOFTMAX),
    case("fast-math exp", f"{X} * 10", "return torch.exp2(x * 1.4426950)", "return x.exp()"),
    case("silu through tanh", f"{X} * 10", "return x * 0.5 * (1 + (x / 2).tanh())", "return F.silu(x)"),
    case(
        "norm of offset data",
        f"{X} + 1000",
        "d = x - x.mean(-1, True); return d * (d.pow(2).mean(-1, True) + 1e-5).rsqrt()",
        "return F.layer_norm(x, (1000,))",
    ),
    case(
        "atomics",
        "randn(1 << 17), torch.randint(50, (1 << 17,))",
        "p = torch.randperm(len(x)); return torch.zeros(50).index_add_(0, i[p], x[p])",
        "return torch.zeros(50, dtype=x.dtype).index_add_(0, i, x)",
        parameters="x, i",
    ),
    case("the reference's infinities and NaN", f"{X}.round()", "return x.log2() * 0.69314718", "return x.log()"),
    case(
        "ties in rounding",
        "randn(1 << 20) * 30",
        "return (x * (1 / 0.37)).round().int()",
        "return (x / 0.37).round().int()",
    ),
    case(
        "closed-over weights",
        X,
        "return x @ layer.weight.T + layer.bias",
        "return layer(x)",
        setup="layer = torch.nn.Linear(1000, 30)",
    ),
    case(
        "a module as an argument",
        f"{X}, torch.nn.Linear(1000, 30)",
        "return x @ m.weight.T + m.bias",
        "return m(x)",
        parameters="x, m",
    ),
    case("backward", f"{X}.requires_grad_()", "x.pow(2).sum().backward()", "(x * x).sum().backward()"),
    case(
        "backward through closed-over weights",
        X,
        "layer(x).sum().backward()",
        "layer(x).sum(0).sum().backward()",
        setup="layer = torch.nn.Linear(1000, 30)",
    ),
    case(
        "aliased, strided arguments",
        "(y := randn(64, 64)).T, y[1]",
        "assert x.stride() == (1, 64); row.zero_(); return x + 0",
        "row.zero_(); return x.clone()",
        parameters="x, row",
    ),
    case("reshapes its argument", X, "return x.t_() * 2", "return x.T * 2"),
    case(
        "a buffer that is reused",
        X,
        "return torch.mul(x, 2, out=buffer)",
        DOUBLE,
        setup="buffer = torch.empty(64, 1000)",
    ),
    *(
        case(
            f"a fused step in {dtype}",
            f"randn(4096).{dtype}(), randn(4096).{dtype}()",
            f"p.copy_(p.float() * (1 - {rate}) - {rate} * g.float())",
            f"p.mul_(1 - {rate}).add_(g, alpha=-{rate})",
            parameters="p, g",
        )
        for dtype, rate in (("float", 1e-7), ("float", 1e-4), ("half", 3e-4), ("bfloat16", 1e-3), ("bfloat16", 1e-2))
    ),
    case("an identity, but for rounding", X, "return x * 7 / 7", "return x / 3 * 3"),
    case("an optimiser's state", OPTIMISER, "o.step()", "o.step()", parameters="p, o", setup=WITH_GRAD),
    case("a generator", "torch.Generator()", "return randn(9, generator=x)", "return randn(9, generator=x)"),
    case("ties in topk", TIED, "return [t[:, :8] for t in x.sort(stable=True, descending=True)]", "return x.topk(8)"),
    case(
        "ties among computed values, and what they select",
        TIED,
        "return x.cumsum(1).gather(1, x.neg().argsort(stable=True, descending=True)[:, :8])",
        "return x.cumsum(1).gather(1, (-x).topk(8).indices)",
    ),
    case(
        "nearer to float64 than a reference that is far off",
        "(torch.rand(8, 900) * torch.rand(8, 1)).bfloat16()",
        "return x.sum(1)",
        "return sum(x.unbind(1))",
    ),
    case(
        "without the reference's rounding",
        f"{X}.bfloat16()",
        "return x.float() * 1.1 - x",
        "return (x.float() * 1.1).to(torch.bfloat16).float() - x",
    ),
    case("float4", X, f"return x.abs().mul(60).byte().view({FLOAT4})", f"return (60 * x).abs().byte().view({FLOAT4})"),
    case(
        "a float4 argument",
        f"{X}.byte().view({FLOAT4})",
        "return x.view(torch.uint8) * 0.1",
        "return x.view(torch.uint8) / 10",
    ),
    case(
        "quantising bf16",
        "randn(256, 1024).bfloat16()",
        "y = x.float(); return (y * (127 / y.abs().amax(1, True))).round().char()",
        "y = x.float(); return (y / (y.abs().amax(1, True) / 127)).round().char()",
    ),
    case(
        "quantising bf16 with many ties",
        "randn(256, 256).bfloat16()",
        "return (x.float() * 10 + 0.5).floor().char()",
        "return (x.float() / 0.1).round().char()",
    ),
    case(
        "an input as scratch",
        f"{X}, torch.zeros(64, 1000)",
        "x.exp_(); torch.div(x, x.sum(1, True), out=out)",
        SOFTMAX,
        parameters="x, out",
    ),
    case(
        "scratch of the same shape",
        f"{X}, torch.empty(64, 1000), torch.empty(64, 1000)",
        "torch.neg(x, out=tmp); torch.mul(tmp, -2, out=y)",
        DOUBLE,
        parameters="x, tmp, y",
    ),
    case(
        "a flag left at zero",
        f"{X}, torch.zeros(())",
        "flag += x.isinf().any()",
        "return x.isinf().any().float()",
        parameters="x, flag",
    ),
    case(
        "a backward by hand",
        f"{X}.requires_grad_(), {X}",
        "return g * x.detach().cos()",
        "x.sin().backward(g); return x.grad",
        parameters="x, g",
    ),
    case(
        "a weight's gradient summed in 16 bits",
        "randn(8).bfloat16().requires_grad_(), randn(16, 64, 8).bfloat16()",
        "w.grad = sum((x * x.flip(0)).sum(1).unbind())",
        "(w.float() * x * x.flip(0)).sum().backward()",
        parameters="w, x",
    ),
    case("the same dropout", X, "return F.dropout(x)", "return torch.dropout(x, 0.5, True)"),
    *(
        case(
            f"causal attention in {dtype}",
            QKV,
            """
            s = (q.float() @ k.float().mT / 32**0.5).masked_fill(torch.ones(256, 256).triu(1).bool(), -torch.inf)
            p = (s - s.amax(-1, True)).exp()
            return (p.to(dtype).float() @ v.float() / p.sum(-1, True)).to(dtype)
            """,
            "return F.scaled_dot_product_attention(q, k, v, is_causal=True)",
            parameters="q, k, v",
            setup=f"dtype = torch.{dtype}",
        )
        for dtype in ("float32", "float16", "bfloat16")
    ),
]

UNCHECKED = [
    case("no reference", X, DOUBLE, None, "no `ref`"),
    case(
        "a reference with state",
        X,
        "return x + 0",
        "return total.add_(x) + 0",
        "keeps state",
        setup="total = torch.zeros(64, 1000)",
    ),
    case(
        "a weight of zero",
        f"{X}, torch.zeros(1000, 8)",
        "return w[:64] + 0",
        "return x @ w",
        "cannot tell",
        parameters="x, w",
    ),
    case("nothing to compare", X, "pass", "pass", "nothing to compare"),
    case("uninitialised inputs", "torch.empty(100)", "return x * 3", DOUBLE, "only NaN"),
    case(
        "other random numbers",
        X,
        "return x * (torch.rand_like(x) > 0.5) * 2",
        "return F.dropout(x)",
        "random",
    ),
    case(
        "only rounding noise",
        X,
        "return x.softmax(1).sum(1) - 1",
        "return (x.softmax(1) - 1e-3).sum(1)",
        "noise",
    ),
]
