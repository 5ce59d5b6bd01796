"""Real Triton kernels, with no GPU."""

import pytest

from rigs.hazard_cases import TUNED, TUNED_FOR_ONE_GRID
from rigs.kernels import source
from rooflens.present.headline import headline

pytest.importorskip("triton")

ADD = source("""
import triton, triton.language as tl

@triton.jit
def add_kernel(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.load(x + at, mask=at < n) + tl.load(y + at, mask=at < n)
    tl.store(out + at, total, mask=at < n)

@rooflens.benchmark(args=lambda: (randn(1000), randn(1000)), ref=torch.add)
def add(x, y):
    out = torch.empty_like(x)
    add_kernel[(triton.cdiv(len(x), 256),)](x, y, out, len(x), BLOCK=256)
    return out
""")

TUNED_SUM = source("""
import triton, triton.language as tl

@triton.autotune([triton.Config({"BLOCK": b}) for b in (64, 128)], key=["n"], reset_to_zero=["out"])
@triton.jit
def sum_kernel(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out, tl.sum(tl.load(x + at, mask=at < n, other=0.0)))

@rooflens.benchmark(args=lambda: (randn(1000),), ref=torch.sum)
def total(x):
    out = torch.zeros(())
    sum_kernel[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, out, len(x))
    return out
""")


def test_a_right_kernel_is_checked_and_not_timed(bench):
    result = bench(ADD)
    assert (result.status, result.correct, result.flops, result.bytes) == ("ok", True, 1000, 12_000)
    assert (result.median_us, result.pct_roofline, result.speedup_vs_ref) == (None, None, None)
    assert "checked, not timed" in headline([result])


@pytest.mark.parametrize(
    ("repaired", "broken", "verb"),
    [("total, mask=at < n)", "total)", "writes"), ("x + at, mask=at < n)", "x + at)", "reads")],
)
def test_a_missing_tail_mask_is_flagged_on_its_line(bench, tmp_path, repaired, broken, verb):
    (tmp_path / "k.py").write_text(ADD)  # the fault is in the unsaved text alone
    text = ADD.replace(repaired, broken)
    result = bench(text)
    assert result.status == "wrong"
    assert f"{verb} outside its tensors" in result.message and "tail mask" in result.message
    assert result.frames[-1].path == str(tmp_path / "k.py")
    assert broken in text.split("\n")[result.frames[-1].line - 1]


def test_a_grid_that_rounds_down(bench):
    result = bench(ADD.replace("triton.cdiv(len(x), 256)", "len(x) // 256"))
    assert result.status == "wrong" and "the last 232 elements" in result.message


def test_autotuning_over_an_accumulator(bench):
    assert bench(TUNED_SUM).correct
    assert "reset_to_zero" in bench(TUNED_SUM.replace(', reset_to_zero=["out"]', "")).message


@pytest.mark.parametrize("order", ["(512, 256, 128)", "(128, 256)"])
def test_a_wrong_configuration_is_named_whichever_wins(bench, order):
    result = bench(TUNED_FOR_ONE_GRID.replace("(512, 256, 128)", order))
    assert result.status == "wrong" and "twice(BLOCK=128, num_warps=4, num_stages=3) is wrong" in result.message


def test_a_configuration_that_cannot_run_is_left_out(bench):
    assert bench(TUNED).correct
    assert bench(TUNED_FOR_ONE_GRID.replace("    at = ", "    tl.static_assert(BLOCK >= 256)\n    at = ")).correct
    pruning = 'prune_configs_by={"early_config_prune": lambda configs, *_, **__: configs[:2]}'
    assert bench(TUNED_FOR_ONE_GRID.replace('key=["n"]', f'key=["n"], {pruning}')).correct


def test_an_accumulator_from_empty_is_flagged_on_its_line(bench):
    text = (
        TUNED_SUM.replace(', reset_to_zero=["out"]', "").replace("(64, 128)", "(64,)").replace("zeros(())", "empty(())")
    )
    result = bench(text)
    assert result.status == "wrong" and "uninitialised" in result.message
    assert "atomic_add" in text.split("\n")[result.frames[-1].line - 1]


def test_an_offset_that_has_wrapped_is_not_blamed_on_a_mask(bench):
    text = ADD.replace("tl.load(x + at,", "tl.load(x - 2**30 - 2**30 + (at + 2**30 + 2**30),")
    assert "32-bit offset has wrapped" in bench(text).message


def test_a_launch_without_a_reference_is_neither_checked_nor_counted(bench):
    result = bench(ADD.replace(", ref=torch.add", ""))
    assert (result.status, result.correct, result.median_us, result.flops, result.bytes) == (
        "ok",
        None,
        None,
        None,
        None,
    )


def test_a_bfloat16_kernel_gets_a_verdict(bench):
    text = ADD.replace("randn(1000)", "randn(1000).bfloat16()")
    assert bench(text).correct
    assert bench(text.replace("mask=at < n) + tl.load", "mask=at < n) - tl.load")).status == "wrong"


def test_an_interpreted_reference_gives_no_speedup(bench):
    plain = "@rooflens.benchmark(args=lambda: (randn(99), randn(99)), ref=add)\ndef plain(x, y): return x + y\n"
    result = bench(ADD + plain, name="plain")
    assert result.correct and result.median_us and result.speedup_vs_ref is None
