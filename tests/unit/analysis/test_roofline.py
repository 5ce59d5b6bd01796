"""Which roof applies, and what the advice makes of it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rigs.bare_worker import BareWorker
from rigs.kernels import kernel
from rigs.timed import CPU, H100, MB, gpu, placed
from rooflens.analysis import bandwidth
from rooflens.analysis.advice import advise
from rooflens.present.editor.hover import hover
from rooflens.present.headline import headline
from rooflens.worker.protocol import Activity, BandwidthPoint, Ceilings, Resources, Work

OPS = {"copy": 64, "scale": 60, "add": 70, "triad": 72, "sum": 80, "saxpy": 150, "negate": 160}
IN_CACHE = Ceilings([BandwidthPoint(12 * MB, 80, 160, OPS)], {"float32": 0.1, "bfloat16": 0.4, "float16": 0.01})
ON_H100 = Ceilings(
    [BandwidthPoint(1 << 30, 3000, 3000)], {"bfloat16": 760.0, "float32": 51.0, "tf32": 350.0, "float64": 60.0}
)
IN_L2 = Ceilings([BandwidthPoint(16 * MB, 5000, 5000)], ON_H100.matmul_tflops)
RTX_4090 = gpu("NVIDIA GeForce RTX 4090", "sm_89", 128)
TERA = 10**12


def gemm(tflops, device, dtype, ceilings=ON_H100, **more):
    """A second's work at this rate."""
    return placed(1e6, device, ceilings, flops=int(tflops * TERA), bytes=MB, dtype=dtype, **more)


@pytest.mark.parametrize(
    ("microseconds", "counts", "bound"),
    [
        (300, {"bytes": 12 * MB}, "memory"),
        (375, {"bytes": 12 * MB, "written_share": 1 / 2}, "memory"),
        (1000 / 3, {"bytes": 12 * MB, "written_share": 1 / 3}, "memory"),
        (160, {"bytes": 12 * MB, "updated_bytes": 4 * MB, "written_share": 1 / 3}, "memory"),
        (100, {"bytes": 8 * MB, "updated_bytes": 4 * MB}, "memory"),
        (2000, {"bytes": MB, "flops": 100 * MB}, "compute"),
        (500, {"bytes": MB, "flops": 100 * MB, "dtype": "bfloat16"}, "compute"),
        (2000, {"bytes": MB, "flops": 100 * MB, "dtype": "float16"}, "compute"),
        (200, {"bytes": MB, "flops": 100 * MB, "peak_tflops": 1}, "compute"),
    ],
)
def test_half_of_the_measured_roof(microseconds, counts, bound):
    result = placed(microseconds, CPU, IN_CACHE, **counts)
    assert (result.pct_roofline, result.bound, result.notes) == (pytest.approx(50), bound, [])
    assert (result.roof.basis, result.pct_measured, result.pct_datasheet) == ("measured", result.pct_roofline, None)


def test_a_bf16_gemm_at_700_on_an_h100_is_71_percent():
    result = gemm(700, H100, "bfloat16")
    assert "71% of roofline (compute)" in headline([result])
    assert (result.roof.tflops, result.roof.unit, result.roof.card) == (989.4, "matrix", "H100 SXM")
    assert "71% of the H100 SXM datasheet roof, which the lens uses, and 92% of the measured" in hover([result], None)


@pytest.mark.parametrize(
    ("device", "dtype", "more", "peak"),
    [
        (H100, "float32", {}, 66.9),
        (H100, "tf32", {}, 494.7),
        (H100, "float64", {}, 66.9),
        (H100, "float64", {"unit": "vector"}, 33.5),
        (H100, "float8_e4m3fn", {}, 1978.9),
        (H100, "int8", {}, 1978.9),
        (H100, "bfloat16", {"peak_tflops": 600}, 600),
        (gpu("NVIDIA H100 PCIe", "sm_90", 114), "bfloat16", {}, 756),
        (gpu("NVIDIA H100 NVL", "sm_90", 132), "bfloat16", {}, 835.5),
        (gpu("NVIDIA B200", "sm_100", 148), "bfloat16", {}, 2250),
        (gpu("NVIDIA B200", "sm_100", 148), "float4_e2m1fn_x2", {}, 9000),
        (gpu("NVIDIA GB200", "sm_100", 152), "bfloat16", {}, 2500),
        (
            gpu("NVIDIA A100 80GB PCIe MIG 1g.10gb", "sm_80", 14, memory_clock_mhz=1512, bus_bits=640),
            "float16",
            {},
            312 * 14 / 108,
        ),
        (gpu("AMD Instinct MI250X/MI250", "gfx90a", 110), "float16", {}, 191.5),
        (gpu("AMD Instinct MI250X/MI250", "gfx90a", 110), "float32", {}, 47.9),
        (gpu("AMD Instinct MI250X/MI250", "gfx90a", 110), "float32", {"unit": "vector"}, 23.9),
        (RTX_4090, "float16", {}, 165.2),
        (RTX_4090, "float16", {"half_accumulation": True}, 330.3),
        (gpu("Tesla T4", "sm_75", 40), "bfloat16", {}, 8.1),
    ],
)
def test_each_card_and_unit_has_its_own_peak(device, dtype, more, peak):
    result = gemm(5, device, dtype, **more)
    assert (result.roof.basis, result.roof.tflops) == ("datasheet", pytest.approx(peak))
    assert result.pct_roofline == result.pct_datasheet == pytest.approx(500 / peak)


def test_an_unknown_gpu_or_figure_gets_the_measured_roof():
    unknown = gemm(380, gpu("NVIDIA H100 Next", "sm_90", 132, clock_mhz=1980), "bfloat16")
    no_figure = gemm(30, RTX_4090, "float64")
    for result in (unknown, no_figure):
        assert (result.pct_roofline, result.pct_datasheet, result.roof.basis) == (pytest.approx(50), None, "measured")


def test_vector_work_is_not_held_to_a_matmul_that_ran_on_the_matrix_unit():
    assert gemm(20, H100, "float64", unit="vector").pct_measured is None
    streaming = placed(1000, H100, ON_H100, flops=MB, bytes=1500 * MB, dtype="float64", unit="vector")
    assert (streaming.pct_measured, streaming.notes) == (pytest.approx(50), [])


def test_warm_data_is_held_to_the_cache_and_cold_data_to_the_datasheet():
    warm, cold = (
        placed(4, H100, points, cache, bytes=16 * MB) for points, cache in ((IN_L2, "warm"), (ON_H100, "cold"))
    )
    assert (warm.pct_roofline, warm.pct_datasheet, warm.roof.memory_level) == (pytest.approx(80), None, "cache")
    assert (cold.roof.gbps, cold.roof.memory_level) == (3350, "main memory")
    assert gemm(700, H100, "bfloat16", IN_L2, cache="warm").pct_roofline == pytest.approx(70.75, abs=0.01)


def test_above_the_roof_is_shown_as_it_is():
    for result, cause in (
        (placed(50, CPU, IN_CACHE, bytes=12 * MB), "torch ops"),
        (gemm(200.7, H100, "float32"), "clocked"),
    ):
        assert result.pct_roofline == pytest.approx(300) and cause in result.notes[0] and "TF32" in result.notes[0]


def test_one_known_roof_says_so_and_an_unmeasured_unit_gives_none():
    assert "Only the memory roof" in placed(300, CPU, IN_CACHE, bytes=12 * MB, flops=None).notes[0]
    result = placed(300, CPU, IN_CACHE, bytes=MB, flops=100 * MB, dtype="complex64")
    assert result.pct_roofline is None and "peak_tflops" in result.notes[0]


@given(st.floats(1, 1e6), st.integers(1, 10**12), st.integers(1, 10**10), st.sampled_from([CPU, H100]))
def test_it_is_the_textbook_roofline(microseconds, flops, moved, device):
    result = placed(microseconds, device, ON_H100, bytes=moved, flops=flops)
    for roof in result.roofs:
        attainable = min(roof.tflops, result.intensity * roof.gbps / 1e3)
        assert roof.pct == pytest.approx(100 * result.tflops / attainable)
        assert (roof.bound == "memory") == (result.intensity <= roof.ridge * (1 + 1e-9))


@given(st.integers(1, 1 << 34))
def test_the_rung_is_near_the_working_set_and_a_cold_one_is_past_the_cache(moved):
    own, *larger = bandwidth.working_sets(Work(bytes=moved), CPU, cold=False)
    assert own <= max(moved, 16 << 10) and own > min(moved, 1 << 30) / 1.5
    assert all(own < size <= CPU.cache_bytes / 2 for size in larger)
    assert bandwidth.working_sets(Work(bytes=moved), CPU, cold=True) == [256 << 20]


def test_it_is_the_kernel_and_not_its_reference_that_says_what_is_in_place(tmp_path):
    arguments, reference = "randn(100), randn(100), torch.zeros(100)", "return 2 * x + y"
    bodies = {"return y.add_(x, alpha=2)": 400, "torch.add(y, x, alpha=2, out=out)": 0, reference: 0}
    with BareWorker() as worker:
        for body, in_place in bodies.items():
            work = worker.measure(tmp_path / "k.py", kernel(arguments, body, reference, parameters="x, y, out")).work
            assert (work.bytes, work.updated_bytes) == (1200, in_place)


SPILLING = Resources("scan", "triton", "sm_90", registers=255, spill_bytes=40, shared_bytes=0, block=128)
CRAMPED = Resources("scan", "triton", "sm_90", registers=32, spill_bytes=0, shared_bytes=200_000, block=128)


@pytest.mark.parametrize(
    ("microseconds", "facts", "advice"),
    [
        (1099, {}, "Memory-bound at 91% of the measured roof: only moving fewer bytes will help."),
        (500, {}, "check the count of bytes"),
        (2000, {}, "at 50% of the measured roof, where it would take 1.00 ms. Nothing measured here explains"),
        (1099, {"series": {"host_us": [3000], "clock": "events"}}, "The host takes 3.00 ms to launch 1.10 ms"),
        (2000, {"series": {"settled": False}}, "did not settle"),
        (2000, {"activity": Activity({}, 0, [SPILLING])}, "scan spills 40 B a thread"),
        (2000, {"activity": Activity({}, 0, [CRAMPED])}, "6% occupancy, limited by shared memory"),
        (2000, {"activity": Activity({"exp": 1, "div": 2}, 9000 * MB, [])}, "Its 3 ops allocate 9.00 GB"),
        (2000, {"activity": Activity({"exp": 3}, 9000 * MB, [], compiled=True)}, "Nothing measured"),
        (21_000, {"flops": TERA}, "this float32 matmul does not use TF32"),
    ],
)
def test_each_hover_opens_with_advice_from_its_facts(microseconds, facts, advice):
    result = placed(microseconds, H100, ON_H100, bytes=3000 * MB, **facts)
    assert advice in hover([result], None).split("\n\n")[0]
    assert advise(result).count(". ") <= 1
