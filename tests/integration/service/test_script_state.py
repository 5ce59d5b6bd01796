"""A script's closures run on the inputs and in the state that the script gave them."""

import pytest

from rigs.scripts import DOUBLING, HEAD, INPUTS, KERNEL, backward_report, report
from rigs.versions import write

MINE = "provider=mine"
TWO = {"mine": "", "torch": ""}
SWITCHED = f"""{HEAD}import contextlib, os
def op(x):
    assert os.environ["BACKEND"] == EXPECTED
    return x + 1

@contextlib.contextmanager
def backend(name):
    os.environ["BACKEND"] = name
    yield
    del os.environ["BACKEND"]
"""


@pytest.mark.parametrize(
    "body",
    [
        "os.environ['BACKEND'] = provider\nms = do_bench(lambda: op(x))",
        "with backend(provider):\n    ms = do_bench(lambda: op(x))",
    ],
    ids=["environment", "context"],
)
def test_providers_that_differ_in_outside_state_are_timed_in_it_and_unchecked(bench, body):
    result = bench(report(TWO, head=SWITCHED.replace("EXPECTED", "'mine'"), body=body), sweep=MINE)
    assert result.median_us and result.correct is None and "sets state that may differ" in result.message


def test_each_pass_of_a_loop_is_timed_in_its_own_state(bench):
    text = f"""{HEAD}
options, x = {{}}, torch.ones(64)
for width in (8, 16):
    options["width"] = width
    do_bench(lambda: x[: options["width"]].neg())
"""
    assert [each.bytes for each in bench.all(text)] == [2 * 4 * 8, 2 * 4 * 16]


@pytest.mark.parametrize(
    "fill",
    ["for each in (x,):\n    each.normal_()", "torch.nn.init.normal_(x)", "view = x[:]\nview += 1", "randomize(x)"],
    ids=["loop", "library", "view", "own function"],
)
def test_a_statement_that_fills_an_input_is_kept(bench, fill):
    head = f"{HEAD}def randomize(tensor):\n    tensor.uniform_()\n"
    text = report({"mine": "x * 3", "torch": "x * 2"}, f"x = torch.zeros(n)\n{fill}", head)
    assert bench(text, sweep=MINE).status == "wrong"


@pytest.mark.parametrize(
    ("providers", "inputs"),
    [
        ({"mine": "x + x", "torch": "2 * x"}, "x = torch.from_numpy(numpy.random.rand(n))"),
        ({"mine": "(y.mul_(3), x.mul_(2)) and None", "torch": "(2 * x, 3 * y)"}, INPUTS),
    ],
    ids=["NumPy's generator", "in place, in another order"],
)
def test_a_right_provider_is_correct(bench, providers, inputs):
    assert bench(report(providers, inputs, HEAD + "import numpy\n"), sweep=MINE).correct


@pytest.mark.parametrize(
    ("providers", "inputs", "label"),
    [
        ({"mine": "x + W", "torch": "x + x"}, "x = torch.randn(n)", "W"),
        (dict.fromkeys(TWO, "x + eps"), "x, eps = torch.randn(n), 0.5 if provider == 'mine' else 0.25", "eps"),
    ],
    ids=["global", "float"],
)
def test_a_value_that_only_one_provider_has_is_another_input(bench, providers, inputs, label):
    result = bench(report(providers, inputs, HEAD + "W = torch.randn(300)\n"), sweep=MINE)
    assert result.correct is None and f"only one has these values of {label}" in result.message


def test_counts_do_not_come_from_a_reference_with_other_inputs(bench):
    inputs = "x = torch.randn(n if provider == 'mine' else 10 * n)"
    result = bench(report(dict.fromkeys(TWO, "x.neg()"), inputs, HEAD), sweep=MINE)
    assert (result.correct, result.bytes) == (None, 2 * 4 * 300)


def test_a_closure_with_both_passes_is_judged_on_the_forward_one_too(bench):
    head = KERNEL + DOUBLING.replace("scale(x, 2.0)", "scale(x, 3.0)")
    providers = {"triton": "Double.apply(x).backward(dy)", "torch": "(2 * x).backward(dy)"}
    inputs = "x, dy = torch.randn(n, device='cuda', requires_grad=True), torch.randn(n, device='cuda')"
    assert bench(report(providers, inputs, head), sweep="provider=triton").status == "wrong"


def test_a_random_forward_pass_leaves_its_backward_closure_unchecked(bench):
    text = backward_report().replace("else 2 * x", "else torch.nn.functional.dropout(x)")
    result = bench(text, sweep="provider=triton")
    assert result.correct is None and "draws random numbers" in result.message


def test_a_tuner_in_another_file_gets_real_times(bench, tmp_path):
    tuner = f"{HEAD}def quickest(waits):\n    return min(waits, key=lambda s: do_bench(lambda: time.sleep(s)))\n"
    write(tmp_path, {"tuner.py": tuner})
    text = f"{HEAD}import tuner\nx = torch.ones(1 + int(100 * tuner.quickest([0.2, 0])))\ndo_bench(x.cos)\n"
    assert bench(text).inputs == ["x: float32[1]"]


def test_a_closure_whose_work_cannot_be_seen_has_no_counts(bench):
    result = bench(f"{HEAD}do_bench(lambda: time.sleep(1e-4))\n")
    assert result.median_us and (result.bytes, result.flops, result.pct_roofline) == (None, None, None)
