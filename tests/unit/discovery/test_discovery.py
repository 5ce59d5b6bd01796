import ast
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rooflens.discovery.decorator.scaffold import insertions
from rooflens.discovery.fingerprint import Fingerprints
from rooflens.discovery.outline import outline
from rooflens.worker.common.source_text import decode_source, encode_source

BROKEN = "\nx = (\n"


def ids(text, previous=()):
    return [kernel.id for kernel in outline(textwrap.dedent(text), previous).kernels]


@pytest.mark.parametrize("tail", ["", BROKEN])
@pytest.mark.parametrize(
    ("imports", "decorator", "found"),
    [
        ("import rooflens", "rooflens.benchmark", True),
        ("import torch, rooflens as rl", "rl.benchmark", True),
        ("from rooflens import benchmark", "benchmark", True),
        ("from rooflens import (\n  device,\n  benchmark as b)", "b", True),
        ("from rooflens import *", "benchmark", True),
        ("import kernelmeter as km", "km.benchmark", True),
        ("from kernelmeter.bench import benchmark", "benchmark", True),
        (
            "try:\n  from rooflens import benchmark\nexcept ImportError:\n  def benchmark(): pass",
            "benchmark",
            True,
        ),
        ("from other import benchmark", "benchmark", False),
        ("from .rooflens import benchmark", "benchmark", False),
        ("import rooflens, pytest", "pytest.mark.benchmark", False),
    ],
)
def test_aliases(imports, decorator, found, tail):
    assert ids(f"{imports}\n@{decorator}(args=f)\ndef k(x): pass\n{tail}") == (["k"] if found else [])


def test_assigned_and_shadowed_names():
    assert ids("import rooflens\nb = rooflens.benchmark\n@b(args=f)\ndef k(): pass") == ["k"]
    assert ids("from rooflens import benchmark\nfrom mine import benchmark\n@benchmark(args=f)\ndef k(): pass") == []


NESTED = '''
import rooflens
"""
@rooflens.benchmark(args=f)
def in_a_string(x): pass
"""
# @rooflens.benchmark(args=f)
def in_a_comment(x): pass
if fast:
    @rooflens.benchmark(args=f)
    def twin(x): pass
else:
    @rooflens.benchmark(args=f)
    def twin(x): pass
class Ops:
    @staticmethod
    @rooflens.benchmark(
        args=f,
    )
    @torch.compile
    def größe_核(x): pass
def make():
    with context:
        @torch.no_grad()
        @rooflens.benchmark(args=f)
        @rooflens.benchmark("again", args=g)
        def inner(x): pass
'''


@pytest.mark.parametrize("tail", ["", BROKEN])
def test_nested_and_stacked(tail):
    kernels = outline(NESTED + tail).kernels
    assert [(k.id, k.first_line, k.line) for k in kernels] == [
        ("twin", 10, 11),
        ("twin#2", 13, 14),
        ("Ops.größe_核", 16, 21),
        ("make.inner", 24, 27),
    ]


def test_decorators_above_ours_are_known():
    assert [kernel.untimed_decorators for kernel in outline(NESTED).kernels] == [
        (),
        (),
        (),
        ("torch.no_grad",),
    ]


def test_the_call_form():
    assert ids("import rooflens\nrooflens.benchmark('add', args=f)(torch.add)") == ["torch.add"]


@given(
    st.sampled_from([0, 2, 8, 14, 21, 27]),
    st.sampled_from(["x = (", '"""', "def", "'", "\0", "if x", "@", "\ud800 ="]),
)
def test_a_half_typed_line_keeps_every_kernel(position, typed):
    before = outline(NESTED).kernels
    lines = NESTED.split("\n")
    lines.insert(position, typed)
    after = outline("\n".join(lines), before).kernels
    assert {k.line + (k.line > position) for k in before} <= {k.line for k in after}


@given(st.lists(st.sampled_from([*NESTED.split("\n"), "(", "\\", "\f", "é😋"]) | st.text(max_size=8), max_size=30))
def test_any_text_gives_kernels_within_it(lines):
    text = "\n".join(lines).replace("\r", "")
    assert all(1 <= k.first_line <= k.line <= text.count("\n") + 1 for k in outline(text).kernels)


@pytest.mark.parametrize(
    "monster", ["x = " + "(" * 5000, "x = " + "1+" * 100_000 + "1", "if a: pass\n" + "elif a: pass\n" * 900]
)
def test_deep_nesting(monster):
    assert ids(f"@rooflens.benchmark(args=f)\ndef k(): pass\n{monster}") == ["k"]


@pytest.mark.parametrize(
    ("arguments", "message", "replacement"),
    [
        ("(args=f, reff=g)", "Did you mean ref?", "ref"),
        ("(arg=f)", "Did you mean args?", "args"),
        ("(args=f, flops=2)", "Did you mean flops_per_call?", "flops_per_call"),
        ("(args=f, colour=2)", "It takes name, args", None),
        ("(ref=g)", "needs args=", None),
        ("", "needs args=", None),
        ("(args=(x, y))", "must be a function", None),
        ("('name', f)", "Only the name may be positional", None),
        ("(args=f, cache='hot')", '"cold" or "warm"', None),
    ],
)
def test_argument_problems(arguments, message, replacement):
    (problem,) = outline(f"@rooflens.benchmark{arguments}\ndef k(x): pass").problems
    assert message in problem.message and problem.replacement == replacement


def test_options_from_a_dict_are_not_missing():
    assert outline("@rooflens.benchmark(**options)\ndef k(x): pass").problems == []


CODE = '''import rooflens
BLOCK = 128
CUDA = """
#define TILE 16
"""
def helper(x): return x + 1
def unused(x): return x + 2
@rooflens.benchmark(args=f)
def k(x): return helper(x)
@rooflens.benchmark(args=g)
def other(x): return x + 3
'''


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        ("BLOCK = 128", "# a comment\n\nBLOCK=128  # another", False),
        ("x + 2", "x + 9", False),
        ("x + 3", "x + 9", False),
        ("x + 1", "x + 9", True),
        ("128", "256", True),
        ("TILE 16", "TILE 32", True),
        ("args=f", "args=h", True),
    ],
)
def test_which_edits_matter(old, new, matters):
    def fingerprint(text):
        found = outline(text)
        return Fingerprints(text, found.tree, tuple(found.kernels)).of(found.kernels[0])

    assert (fingerprint(CODE) != fingerprint(CODE.replace(old, new))) == matters


@pytest.mark.parametrize("head", ["", '"""Doc."""\n', "from __future__ import annotations\nimport torch\n\n\n"])
def test_an_added_decorator_is_valid(head):
    text = f"{head}@torch.compile\ndef f(x, n: int, eps=1e-5):\n    return x\n"
    lines = text.split("\n")
    for before, inserted in reversed(insertions(ast.parse(text), [], len(lines) - 1)):
        lines.insert(before - 1, inserted.removesuffix("\n"))
    edited = "\n".join(lines)
    compile(edited, "k.py", "exec")
    assert edited.startswith(head.rstrip()) and edited.count("import torch") == edited.count("import rooflens") == 1
    assert ids(edited) == ["f"] and outline(edited).problems == []


@given(st.text(st.characters(max_codepoint=255, exclude_characters="\r")), st.sampled_from(["utf-8", "latin-1"]))
def test_source_survives_its_declared_encoding(body, encoding):
    text = f"#!/bin/python\n# coding: {encoding}\n{body}"
    assert encode_source(text) == text.encode(encoding)
    assert decode_source(encode_source(text).replace(b"\n", b"\r\n")) == text
