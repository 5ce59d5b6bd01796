"""A task in GPU MODE's form, and submissions for it."""

TASK = """\
files:
  - {"name": "submission.py", "source": "@SUBMISSION@"}
  - {"name": "reference.py", "source": "reference.py"}
  - {"name": "closeness.py", "source": "../closeness.py"}
  - {"name": "eval.py", "source": "../eval.py"}
lang: py
tests:
  - {"size": 5, "seed": 11}
benchmarks:
  - {"size": 100, "seed": 12}
  - {"size": 300, "seed": 13}
"""
REFERENCE = """\
import torch
from closeness import is_close

def generate_input(size, seed):
    generator = torch.Generator(device="cuda").manual_seed(seed)
    x = torch.randn(size, device="cuda", generator=generator)
    return x, torch.empty_like(x)

def ref_kernel(data):
    x, out = data
    out[...] = x.abs()
    return out

def check_implementation(data, output):
    ok = is_close(output, ref_kernel(data))
    return ok, "" if ok else "too far off"
"""
CLOSENESS = "def is_close(a, b):\n    return bool((a - b).abs().max() < 0.01)\n"
TRITON = """\
import triton, triton.language as tl

@triton.jit
def magnitude(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.abs(tl.load(x + at, at < n)), at < n)

def custom_kernel(data):
    x, out = data
    magnitude[(triton.cdiv(len(x), 128),)](x, out, len(x), 128)
    return out
"""


def submission(value="torch.maximum(x, -x)", setup="", before="pass"):
    body = f"x, out = data\n    {before}\n    return out.copy_({value})"
    return f"import time, torch\n{setup}\ndef custom_kernel(data):\n    {body}\n"


def files(text=None, task=TASK, reference=REFERENCE):
    own = {"task.yml": task, "reference.py": reference, "submission.py": text or submission()}
    return {"closeness.py": CLOSENESS, **{f"magnitude/{name}": each for name, each in own.items()}}
