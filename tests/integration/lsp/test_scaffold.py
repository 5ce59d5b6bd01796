"""The code action that adds the decorator: its edit is applied, and the result is run."""

import ast
import re

import pytest
import torch

import rooflens
from rigs.lsp import apply_edits
from rooflens.discovery.decorator.scaffold import insertions, tensors

HEADER = """\
import dataclasses, enum, typing
import torch.nn as nn
import torch.nn.functional as F
from typing import Callable, Literal, Optional
from torch import Tensor
import torch
"""
# The action is asked for on the last line.
CALLEES = [
    "def f(x, dim: int, *, eps): return x / (x.norm(dim=dim, keepdim=True) + float(eps))",
    "def f(x, /, axis, *rest, p, scale=2, **more): return F.dropout(x.sum(axis), p) * scale",
    "def f(*tensors, dim): return torch.cat(tensors, dim)",
    "def f(xs: list[Tensor], ys): return torch.stack(xs) + torch.stack(ys)",
    "def f(x, dim0, dim1, keepdim): return x.transpose(dim0, dim1).sum(0, keepdim)",
    "def f(x, dims: tuple[int, ...], shape: 'tuple[int, int]'): return x.view(shape).sum(dims)",
    "def f(x, normalized_shape, weight, bias, eps): return F.layer_norm(x, normalized_shape, weight, bias, eps)",
    "def f(x, w, b): return F.linear(x, w, b)",
    "def f(x, weight, bias, stride): return F.conv2d(x, weight, bias, stride)",
    "def f(q, k, v, causal, scale): return F.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale)",
    "def f(q, k, v, mask): return (q @ k.transpose(2, 3)).masked_fill(mask, 0).softmax(-1) @ v",
    "def f(logits, labels, reduction): return F.cross_entropy(logits, labels, reduction=reduction)",
    "def f(x, target): return F.mse_loss(x, target)",
    "def f(x, index, k): return x.gather(1, index).topk(k)",
    "def f(table, indices): return table[indices]",
    "def f(x: Tensor, i: torch.LongTensor, t: torch.dtype, on: bool): return x.index_select(0, i).to(t, on)",
    "def f(x: Optional[Tensor], w: Tensor | None, n: typing.Union[int, float]): return x.roll(n) if w is None else 0",
    "def f(x, mode: Literal['sum'], act: Callable[[Tensor], Tensor]): return act(getattr(x, mode)())",
    "def f(x, how, flip):\n    assert how in ('a', 'b')\n    return -x if flip else x",
    "def f(x, steps):\n    b, t, c = x.shape\n    return [x.view(b * t, c) for _ in range(steps)]",
    "def f(dim: int, device): return torch.arange(0, dim, 2, device=device).max()",
    "class Kind(enum.Enum):\n    A = 1\ndef f(x, kind: Kind): return x * kind.value",
    "class N(nn.RMSNorm):\n    def forward(self, x): return x * self.weight",
    "class S(nn.Module):\n    def __init__(self, dim):\n        super().__init__()\n        self.dim = dim\n    def forward(self, x): return x.softmax(self.dim)",
    "class M(nn.Module):\n    def __init__(self, dim, /, hidden, *, bias, p):\n        super().__init__()\n        self.net = nn.Sequential(nn.Linear(dim, hidden, bias), nn.Dropout(p))\n    def forward(self, x, *, module): return self.net(x + module)",
    "class M(nn.Module):\n    def __init__(self, width=48):\n        super().__init__()\n        self.up = nn.Linear(width, 7)\n    def forward(self, x): return self.up(x)",
    "class M(nn.Module):\n    def forward(self, x): return self.conv(x)\n    def __init__(self):\n        super().__init__()\n        self.conv = nn.Conv2d(3, 5, 3)",
    "class M(nn.Module):\n    def __init__(self, d):\n        super().__init__()\n        self.table = nn.Embedding(10, d)\n    def forward(self, x): return self.table(x)",
    "class M(nn.Module):\n    def __init__(self, config):\n        super().__init__()\n        self.attention = nn.MultiheadAttention(config.n_embd, config.n_head, config.dropout)\n    def forward(self, x): return self.attention(x, x, x)",
    "@dataclasses.dataclass\nclass C:\n    eps: float\n    dim: int = 24\nclass Base(nn.Module):\n    def __init__(self, c: C):\n        super().__init__()\n        self.norm = nn.LayerNorm(c.dim, c.eps)\nclass M(Base):\n    def encode(self, x): return self.norm(x)",
    "class Ops:\n    @staticmethod\n    def scale(x, *, alpha): return x.add(x, alpha=alpha)",
    "class Ops:\n    @classmethod\n    def negate(cls, x): return -x",
    "class Twice(torch.autograd.Function):\n    @staticmethod\n    def forward(ctx, x, dim): return x.sum(dim)",
]  # fmt: skip


@pytest.mark.parametrize("callee", CALLEES, ids=lambda callee: re.sub(r"\s+", " ", callee)[:60])
def test_the_added_decorator_runs(callee, monkeypatch):
    monkeypatch.setattr(tensors, "FEATURES", 128)
    lines, found = (HEADER + callee).split("\n"), []
    for before, inserted in reversed(insertions(ast.parse(HEADER + callee), [], len(lines))):
        lines.insert(before - 1, inserted.removesuffix("\n"))
    monkeypatch.setattr(rooflens, "_register", lambda options: lambda function: found.append((function, options)))
    monkeypatch.setattr(rooflens, "_job_device", torch.device("cpu"))
    exec("\n".join(lines), {"__name__": "builtins"})
    ((function, options),) = found
    arguments = options["args"]()
    result = function(**arguments) if isinstance(arguments, dict) else function(*arguments)
    assert isinstance(result[0] if isinstance(result, tuple | list) else result, torch.Tensor)


@pytest.mark.parametrize(
    "text",
    [
        "@triton.jit\ndef k(p): pass",
        "async def f(x): pass",
        "def f(x): yield x",
        "class C:\n    size = 1",
        "def bench_m(): pass\nclass M(nn.Module):\n    def forward(self, x): pass",
    ],
)
def test_it_is_not_offered_where_there_is_nothing_to_call(text):
    assert insertions(ast.parse(text), [], text.count("\n") + 1) == []


def test_a_function_and_a_module_through_the_editor(connect, bench, tmp_path):
    """With tabs, CRLF, no `import torch` and no last newline."""
    client, path = connect(settings=lambda _: {"python": "/no/python"}), tmp_path / "k.py"
    text = "\n".join(["from torch import nn", CALLEES[0].replace(": return", ":\n\treturn"), CALLEES[23]])
    text = text.replace("    ", "\t").replace("\n", "\r\n")
    client.open(path, text)
    for name in ("def forward", "def f("):
        line = text[: text.index(name)].count("\n")
        (edit,) = [each["edit"] for each in client.actions(path, line) if "edit" in each]
        client.edit(path, text := apply_edits(text, edit["changes"][path.as_uri()]))
    assert "\n" not in text.replace("\r\n", "") and "\n " not in text and text.count("import rooflens") == 1
    results = bench.all(text.replace("ref=None,", "iters=1, warmup=0,"))
    assert [(each.name, each.status) for each in results] == [("f", "ok"), ("bench_s", "ok")]
