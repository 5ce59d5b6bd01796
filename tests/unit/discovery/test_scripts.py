import ast

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rigs import gpumode
from rigs.scripts import HEAD, report
from rigs.versions import write
from rooflens.discovery.outline import outline


def found(text, previous=()):
    return [each.id for each in outline(text, previous).kernels]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (report(), ["compare"]),
        ("from triton.testing import perf_report as table\n@table(CONFIGS)\ndef f(n, provider): pass\n", ["f"]),
        ("import triton\ndef f(n): return triton.testing.do_bench(g)\ntriton.testing.perf_report(C)(f).run()\n", ["f"]),
        (f"{HEAD}@tools.table('n')\ndef f(n): return do_bench(g)\nf.run()\n", ["f"]),
        ("import triton.testing as tt\nprint(tt.do_bench(f))\n", ["do_bench"]),
        (f"{HEAD}ours = do_bench(f)\ntheirs = do_bench(f)\n", ["ours", "theirs"]),
        (f"{HEAD}print(do_bench(lambda: f(x)))\nprint(do_bench(lambda: k[grid](x)))\n", ["f", "k"]),
        (f"{HEAD}def inner(): do_bench(f)\ndef main(): inner()\nif __name__ == '__main__': main()\n", ["inner.do_bench"]),
        (f"{HEAD}def timed(f): do_bench(f)\n@timed\ndef g(): pass\ng()\n", ["timed.do_bench"]),
        (f"{HEAD}def in_µs(): do_bench(f)\nrun = in_µs\nrun()\n", ["in_\u03bcs.do_bench"]),
        (f"{HEAD}def library(): do_bench(f)\n", []),
        (f"{HEAD}def library(): do_bench(f)\ndef main(): print('library')\nmain()\n", []),
        (f"{HEAD}@triton.autotune(C, [], do_bench=lambda f, **_: do_bench(f))\ndef k(): pass\n", []),
        ("from mine import do_bench\ndo_bench(f)\n", []),
        ("import triton\ntext = 'triton.testing.do_bench(f)'  # triton.testing.perf_report(C)\n", []),
    ],
    ids=range(15),
)  # fmt: skip
def test_what_gets_a_lens(text, names):
    assert found(text) == names


def test_a_lens_survives_a_half_typed_line():
    for text in (report(), f"{HEAD}ours = do_bench(f)\ntheirs = do_bench(f)\n"):
        assert found("x = (\n" + text, outline(text).kernels) == found(text)


@settings(max_examples=150)
@given(st.integers(0, len(report())), st.integers(0, 40), st.sampled_from(["", "(", "\n", '"""', "do_bench(", "@"]))
def test_any_edit_leaves_lenses_on_lines_of_the_file(at, length, typed):
    text = report()[:at] + typed + report()[at + length :]
    for kernel in outline(text, outline(report()).kernels).kernels:
        assert 1 <= kernel.first_line <= kernel.line <= kernel.last_line <= text.count("\n") + 1


def test_a_long_chain_of_branches():
    text = HEAD + "if n == 0: pass\n" + "elif n == 1: pass\n" * 500 + "else: do_bench(f)\n"
    assert ast.parse(text) and found(text) == ["do_bench"]


def test_a_submission_needs_a_task_near_it(tmp_path):
    write(tmp_path, gpumode.files())
    places = ("magnitude/a.py", "magnitude/solutions/correct/a.py", "magnitude/a/b/c/a.py", "a.py")
    kernels = [outline(gpumode.submission(), path=tmp_path / place).kernels for place in places]
    assert [[each.kind for each in own] for own in kernels] == [["gpumode"], ["gpumode"], [], []]
