"""Scripts with bare `do_bench` calls, unedited, through real workers and with no GPU."""

import pytest

from rigs.scripts import HEAD, KERNEL
from rigs.versions import SPIN, verdict, write
from rooflens.errors import CannotRun

TWO_CALLS = f"""{HEAD}
N = 32
a = torch.randn(N, N, device="cuda")
product_ms = do_bench(lambda: a @ a)
a = a[0]
sum_ms = triton.testing.do_bench(a.sum, warmup=5)
print(f"{{product_ms / sum_ms:.1f}} times as long")
"""


def test_each_call_is_timed_and_counted_with_the_values_that_it_had(bench):
    product, total = bench.all(TWO_CALLS)
    assert (product.name, product.status, product.correct, product.matmul_flops) == (
        "product_ms",
        "ok",
        None,
        2 * 32**3,
    )
    assert product.median_us and product.pct_roofline and "no reference" in product.message
    assert (total.name, total.inputs) == ("sum_ms", ["a: float32[32]"]) and bench.printed == ""
    assert bench(TWO_CALLS, name="product_ms", sweep="N=4").matmul_flops == 2 * 4**3


def test_a_loop_gives_a_point_for_each_pass(bench):
    text = f"""{HEAD}
def timed(function):
    return 1e3 * do_bench(function)

if __name__ == "__main__":
    for size in (4, 8):
        x = torch.randn(size, device="cuda")
        print(size, timed(lambda: x.exp()))
"""
    assert [(each.params, each.inputs) for each in bench.all(text)] == [
        ({"size": size}, [f"x: float32[{size}]"]) for size in (4, 8)
    ]
    assert bench(text, sweep="size=5").inputs == ["x: float32[5]"]


def test_the_closure_runs_under_the_scripts_settings(bench):
    text = f"""{HEAD}
def check():
    assert not torch.is_grad_enabled() and (x @ x).dtype == torch.bfloat16
x = torch.randn(4, 4, device="cuda")
with torch.no_grad(), torch.autocast("cuda", torch.bfloat16):
    do_bench(check)
"""
    assert bench(text).median_us


def test_a_harness_in_another_file_writes_no_made_up_times(bench, tmp_path):
    harness = "def record(measure):\n    with open('all.csv', 'a') as file:\n        print(measure(8), file=file)\n"
    write(tmp_path, {"harness.py": harness, "all.csv": "0.25\n"})
    text = f"{HEAD}import harness\ndef speed(n):\n    x = torch.ones(n)\n    return do_bench(x.cos)\nharness.record(speed)\n"
    assert bench(text).median_us and (tmp_path / "all.csv").read_text() == "0.25\n"


def test_an_edit_is_paired_with_its_baseline_though_the_call_moves(bench):
    def taking(microseconds, above=""):
        return f"{HEAD}{SPIN}{above}x = torch.ones(4)\nprint(do_bench(lambda: spin({microseconds}) or x + x))\n"

    assert bench(taking(200)).baseline.is_current
    assert verdict(bench(taking(600, "unused = 1\n"))) == ("slower", "paired")


def test_a_triton_closure_is_checked_for_bounds_and_not_timed(bench):
    call = 'x = torch.rand(300, device="cuda")\ntriton.testing.do_bench(lambda: blend(x, x))\n'
    result = bench(KERNEL + call)
    assert (result.status, result.correct, result.median_us) == ("ok", None, None)
    assert bench(KERNEL.replace("inside), inside)", "inside))") + call).status == "wrong"


def test_a_script_that_needs_arguments_says_so(bench):
    text = f"{HEAD}import argparse\nparser = argparse.ArgumentParser()\nparser.add_argument('n')\nx = torch.ones(int(parser.parse_args().n))\ndo_bench(x.cos)\n"
    assert "no command-line arguments" in bench(text).message


@pytest.mark.parametrize(
    ("path", "text", "said"),
    [
        ("k.py", "open('ran', 'w')  # a benchmark of do_bench\n", "has no kernels"),
        ("k.py", f"{HEAD}open('ran', 'w')\ndef tune(f):\n    return do_bench(f)\n", "nothing that it runs calls"),
        ("k.py", "open('ran', 'w')\ndef custom_kernel(data): pass\n", "no task.yml is near it"),
        ("k.cu", "__global__ void benchmark() {}\n", "is not Python"),
        ("k.ipynb", '{"cells": [], "benchmark": true}', "is a notebook"),
    ],
    ids=["no form", "never called", "no task", "CUDA", "notebook"],
)
def test_a_file_with_nothing_to_run_is_not_imported(bench, tmp_path, path, text, said):
    with pytest.raises(CannotRun, match=said):
        bench(text, path=path)
    assert not (tmp_path / "ran").exists()


def test_a_decorated_kernel_wins_over_a_call(bench, tmp_path):
    timed = f"{HEAD}if __name__ == '__main__':\n    halve = do_bench(torch.ones(4).cos)\n"
    named = "import rooflens\n@rooflens.benchmark(args=tuple, name='halve')\ndef k(): pass\n"
    assert bench(timed + named, name="halve").function == "k"
    write(tmp_path, {"wrap.py": "import rooflens\nmarked = lambda f: rooflens.benchmark(args=tuple)(f)"})
    assert bench(timed + "from wrap import marked\n@marked\ndef hidden(): pass\n").name == "hidden"
