"""Which roof a real measurement is placed under."""

import pytest

from rigs.kernels import kernel
from rooflens.analysis.advice import advise


@pytest.mark.parametrize(
    ("arguments", "body", "reference", "dtype", "unit"),
    [
        ("randn(64, 64).half(), randn(64, 64).half()", "a * b", None, "float32", "vector"),
        ("randn(64, 64).double(), randn(64, 64).double()", "a @ b", None, "float64", "matrix"),
        ("randn(64, 64).bfloat16(), randn(64, 64).bfloat16()", "a @ b", "(a.float() @ b.float()).bfloat16()", "bfloat16", "matrix"),
        ("randn(64, 64).char(), randn(64, 64).char()", "torch._int_mm(a, b)", "(a.float() @ b.float()).int()", "int8", "matrix"),
        ("randn(8, 64).bfloat16(), randn(64, 64).char()", "a @ b.bfloat16()", None, "bfloat16", "matrix"),
    ],
)  # fmt: skip
def test_the_unit_is_chosen_unasked(bench, arguments, body, reference, dtype, unit):
    result = bench(kernel(arguments, f"return {body}", reference and f"return {reference}", parameters="a, b"))
    assert (result.roof.dtype, result.roof.unit) == (dtype, unit) and result.pct_roofline > 0


def test_the_roof_follows_the_level_that_the_data_lives_in(bench):
    add = kernel("randn(1 << 18), torch.empty(1 << 18)", "torch.add(x, x, out=out)", parameters="x, out")
    warm, cold = bench(add), bench(add.replace("iters=1", "iters=1, cache='cold'"), path="cold.py")
    assert (warm.roof.memory_level, cold.roof.memory_level) == ("cache", "main memory")
    assert warm.roof.gbps >= cold.roof.gbps


def test_fresh_pages_are_named_and_out_has_none(bench):
    arguments, options = "randn(1 << 25), torch.empty(1 << 25)", "warmup=1, iters=6"
    fresh = bench(kernel(arguments, "return x + x", options=options, parameters="x, out"))
    reused = bench(kernel(arguments, "torch.add(x, x, out=out)", options=options, parameters="x, out"), path="out.py")
    assert fresh.conditions.page_faults >= 64 and reused.conditions.page_faults < 8
    fresh.conditions.stable, fresh.roofs[0].pct, fresh.pct_roofline = True, 12, 12  # whatever this machine's speed
    assert "fresh pages" in advise(fresh) and "out=" in advise(fresh)
