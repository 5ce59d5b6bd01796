"""What an H100 80GB HBM3 really returned, with driver 580, torch 2.11, Triton 3.6 and Nsight 2025.3.

The reports are from `rooflens profile run` on STRIDED_COPY. The SQLite export keeps only the tables that are read.
"""

import gzip
import json

import pytest

from rigs.gpu_kernels import STRIDED_COPY
from rigs.paths import TESTS
from rigs.reports import read_with_tools
from rooflens.hardware import table
from rooflens.hardware.derived import derive
from rooflens.profilers.reading import read
from rooflens.service.profile.attribution import attribute
from rooflens.worker.protocol import CAPTURE_RANGE, Specs

RECORDED = TESTS / "recorded/h100"


def test_the_driver_names_its_card_and_its_clocks_give_the_datasheets_peaks():
    reported = json.loads((RECORDED / "driver.json").read_text())
    device = "cuda", reported["name"], Specs(**reported["specs"])
    listed, derived = table.load(None).resolve(*device), derive(*device)
    assert listed.card == "H100 SXM" and derived.gbps.value == pytest.approx(listed.gbps.value, rel=0.001)
    assert derived.tflops["fp32"].value == pytest.approx(listed.tflops["fp32"].value, rel=0.001)


@pytest.mark.parametrize(
    ("name", "ranges"),
    [("strided_copy.sqlite", {CAPTURE_RANGE: 1, "every_sixteenth": 10}), ("strided_copy.pt.trace.json.gz", {})],
)
def test_a_capture_holds_the_ten_calls_and_nothing_else(name, ranges):
    profile = read(RECORDED / name)
    (kernel,) = profile.kernels
    assert (kernel.name, kernel.launches, kernel.grid, kernel.registers) == ("strided_copy", 10, [1024, 1, 1], 18)
    assert kernel.mean_ns == pytest.approx(28_400, rel=0.01)
    assert {each.name: each.count for each in profile.ranges} == ranges


def test_ncus_advice_lands_on_the_triton_line_wherever_it_was_compiled(tmp_path):
    (report := tmp_path / "k.ncu-rep").write_bytes(gzip.decompress((RECORDED / "strided_copy.ncu-rep.gz").read_bytes()))
    (kernel,) = read_with_tools(report, tmp_path).kernels
    attribute([kernel], {"/elsewhere/k.py": STRIDED_COPY, "/elsewhere/old/k.py": "\n" * 20})
    best = kernel.advice[0]
    assert (kernel.library, best.rule, best.path, best.line) == (
        "Triton",
        "UncoalescedGlobalAccess",
        "/elsewhere/k.py",
        6,
    )
    assert "MemoryL2Compression" not in [each.rule for each in kernel.advice[:3]]
