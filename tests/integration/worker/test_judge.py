"""Ordinary right and wrong kernels, judged by a real worker."""

import pytest

from rigs.judge_cases import DOUBLE, ONE_BY_ONE, RIGHT, SOFTMAX, UNCHECKED, WRONG, X
from rigs.kernels import QUICK, kernel, source


@pytest.mark.parametrize(("text", "expected"), WRONG)
def test_wrong(bench, text, expected):
    result = bench(text)
    assert (result.status, result.correct) == ("wrong", False), result.message
    assert expected in result.message
    assert result.pct_roofline is None and result.speedup_vs_ref is None


@pytest.mark.parametrize(("text", "_"), RIGHT)
def test_right(bench, text, _):
    result = bench(text)
    assert (result.status, result.correct) == ("ok", True), result.traceback or result.message


@pytest.mark.parametrize(("text", "expected"), UNCHECKED)
def test_unchecked(bench, text, expected):
    result = bench(text)
    assert (result.status, result.correct) == ("ok", None), result.message
    assert expected in result.message


@pytest.mark.parametrize("body", ["return x * 2 + 1e-3 * x.roll(1)", "y = x * 2; y[:, 500:] *= -1; return y"])
def test_no_cause_is_named_without_evidence(bench, body):
    message = bench(kernel(X, body, DOUBLE)).message
    assert "wrong" in message and not any(cause in message for cause in ("TF32", "mask", "rounding", "torch.empty"))


def test_a_mismatch_has_its_figures(bench):
    mismatch = bench(
        kernel("torch.arange(1.0, 101).view(10, 10)", "y = x * 2; y[2, 4] += 5; return y", DOUBLE)
    ).mismatch
    assert (mismatch.count, mismatch.total, mismatch.first_index) == (1, 100, [2, 4])
    assert (mismatch.max_abs_error, mismatch.max_rel_error) == (5, 0.1)


def test_a_tolerance_that_zeros_would_pass_gets_a_warning(bench):
    result = bench(kernel("randn(2, 1 << 18)", "return x * 0", SOFTMAX, options=f"{QUICK}, atol=1e-2"))
    assert result.correct
    assert any("all zeros would pass" in note for note in result.notes)


def test_a_clobbered_input_gets_a_note(bench):
    result = bench(kernel(X, "y = x * 2; x.zero_(); return y", DOUBLE))
    assert result.correct
    assert any("overwrites its argument x" in note for note in result.notes)


def test_a_float64_run_too_large_for_memory_falls_back(bench):
    reference = "if a.dtype == torch.float64: torch.ones(1 << 36)\nreturn a @ b"
    arguments = "randn(96, 2048) + 100, (b := randn(2048, 80)) - b.mean(0)"
    assert bench(kernel(arguments, ONE_BY_ONE, reference, parameters="a, b")).correct


def test_each_point_of_a_sweep_is_judged(bench):
    results = bench.all(
        source(f"""
        @rooflens.benchmark(args=lambda n, dtype: (randn(n).to(dtype),), ref=lambda x: x * 2,
                            sweep={{"n": [512, 1000], "dtype": [torch.float32, torch.float16]}}, {QUICK})
        def k(x):
            out, whole = torch.zeros_like(x), len(x) // 128 * 128
            out[:whole] = x[:whole] * 2
            return out
        """)
    )
    assert [(r.params["n"], r.params["dtype"], r.status) for r in results] == [
        (512, "float32", "ok"),
        (512, "float16", "ok"),
        (1000, "float32", "wrong"),
        (1000, "float16", "wrong"),
    ]
