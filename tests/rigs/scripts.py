"""Benchmark scripts as people write them for a GPU, with Triton's own tools."""

import textwrap

KERNEL = """\
import torch
import triton
import triton.language as tl

DEVICE = triton.runtime.driver.active.get_active_torch_device()

@triton.jit
def blend_kernel(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    tl.store(out + at, 2 * tl.load(x + at, inside) + tl.load(y + at, inside), inside)

def blend(x, y):
    assert x.is_cuda and y.device == DEVICE
    out = torch.empty_like(x)
    blend_kernel[(triton.cdiv(x.numel(), 256),)](x, y, out, x.numel(), 256)
    return out
"""
DOUBLING = """
@triton.jit
def scale_kernel(x, out, factor, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, factor * tl.load(x + at, at < n), at < n)

def scale(x, factor):
    out = torch.empty_like(x)
    scale_kernel[(triton.cdiv(x.numel(), 256),)](x, out, factor, x.numel(), 256)
    return out

class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return scale(x, 2.0)

    @staticmethod
    def backward(ctx, dy):
        return scale(dy.contiguous(), 2.0)
"""
HEAD = "import time, torch, triton\nfrom triton.testing import do_bench\n"
INPUTS = 'x, y = torch.rand(n, device="cuda"), torch.rand(n, device="cuda")'
BLENDS = {"triton": "blend(x, y)", "torch": "2 * x + y"}
SELF_TEST = """
big = torch.rand(1 << 40, device=DEVICE)
assert torch.equal(blend(big, big), 3 * big)
print("self-test passed")
"""


def report(providers=BLENDS, inputs=INPUTS, head=KERNEL, sizes=(300,), args=None, label="ms", result="ms", body=None):
    """`providers` maps each name to the expression that is timed for it."""
    branches = (
        f"if provider == {name!r}:\n    ms, low, high = triton.testing.do_bench(lambda: {call}, quantiles=[0.5, 0.2, 0.8])"
        for name, call in providers.items()
    )
    lines = "\n".join([inputs, *([textwrap.dedent(body)] if body else branches), f"return {result}"])
    return f"""{head}
@triton.testing.perf_report(triton.testing.Benchmark(
    x_names=["n"], x_vals={list(sizes)}, line_arg="provider", line_vals={list(providers)},
    line_names={list(providers)}, ylabel={label!r}, plot_name="figures", args={args or {}}))
def compare(n, provider{"".join(f", {name}" for name in args or ())}):
{textwrap.indent(lines, "    ")}

if __name__ == "__main__":
    compare.run(print_data=True, show_plots=True, save_path=".")
"""


def backward_report(head=KERNEL + DOUBLING, **more):
    inputs = """\
x = torch.randn(n, device="cuda", requires_grad=True)
dy = torch.randn_like(x)
y = Double.apply(x) if provider == "triton" else 2 * x"""
    body = "ms = triton.testing.do_bench(lambda: y.backward(dy, retain_graph=True), grad_to_none=[x])"
    return report(inputs=inputs, head=head, body=body, **more)
