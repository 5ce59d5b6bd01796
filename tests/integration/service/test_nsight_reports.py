"""Binary reports, through the real ncu and nsys."""

import subprocess
import sys

import pytest

from rigs import nsight, reports
from rigs.reports import SECRET, answered, read_with_tools, saved
from rooflens.errors import CannotRun
from rooflens.present.terminal.profile import analysis
from rooflens.profilers.exports import read_exported
from rooflens.profilers.reading import read


@pytest.mark.parametrize(
    ("sample", "rule", "blamed"),
    [
        ("transposeCoalesced", "UncoalescedSharedAccess", "= tile[threadIdx.x]["),
        ("addConstDouble3", "UncoalescedGlobalAccess", "d_in[index]"),
    ],
)
def test_the_best_advice_is_on_the_line_that_the_sample_is_about(sample, rule, blamed, tmp_path):
    report = nsight.sample(sample)
    profile = read_with_tools(report, tmp_path)
    (kernel,) = profile.kernels
    best, (source,) = kernel.advice[0], report.parent.glob("*.cu")
    assert (profile.format, profile.devices, best.rule) == ("ncu-rep", ["NVIDIA RTX A4500"], rule)
    assert best.path.endswith(source.name) and blamed in source.read_text().splitlines()[best.line - 1]
    assert f"{source.name}:{best.line}" in analysis(answered(profile))

    (by_label,) = read(tmp_path / "details.csv").kernels
    assert len(kernel.throughput) == 6 and by_label.throughput == pytest.approx(kernel.throughput, abs=0.01)
    for field in ("total_ns", "grid", "block", "registers", "shared_bytes"):
        assert getattr(by_label, field) == getattr(kernel, field) is not None


def test_a_recording_without_a_gpu_has_no_kernels_and_keeps_its_environment_to_itself(tmp_path):
    record = [nsight.nsys(), "profile", "--trace=nvtx", "--sample=none", "--cpuctxsw=none", "-o", tmp_path / "cpu"]
    subprocess.run([*record, sys.executable, "-c", ""], env={"TOKEN": SECRET}, check=True, capture_output=True)
    profile = read_with_tools(tmp_path / "cpu.nsys-rep", tmp_path)
    assert SECRET.encode() in (tmp_path / "export.sqlite").read_bytes()
    assert (profile.format, profile.kernel_launches, profile.total_kernel_ns) == ("nsys-rep", 0, 0)
    assert SECRET not in repr(profile)


def test_optional_pages_may_be_absent_or_broken(tmp_path):
    with pytest.raises(CannotRun, match=r"^What ncu exported from the report is empty"):
        read_exported("ncu", saved(tmp_path, "", "raw.csv").parent)
    saved(tmp_path, reports.NCU_RAW, "raw.csv")
    assert "no advice" in read_exported("ncu", tmp_path).notes[0]
    saved(tmp_path, reports.NCU_DETAILS, "details.csv")
    profile = read_exported("ncu", tmp_path)
    assert (profile.total_kernel_ns, len(profile.kernels[0].advice)) == (236_000, 3)
    assert "-lineinfo" in profile.notes[0]


def test_blame_is_summed_over_a_kernels_own_files_and_launches(tmp_path):
    def section(function, path, *amounts):
        rows = [["File Path", path], ["Function Name", function]]
        rows.append(
            ["Line No", "Source", "Address", "Source", "Access Operation", "L2 Theoretical Sectors Global Excessive"]
        )
        for line, amount in enumerate(amounts, 1):
            rows += [
                [line, 'x = tl.load(p, "a,b")\n', "-", "-", "Load(2)", amount],
                ["", "", "0x10", "LDG.E R2", "Load", amount],
            ]
        return rows

    saved(tmp_path, reports.NCU_RAW, "raw.csv")
    saved(
        tmp_path, reports.as_csv(reports.NCU_DETAILS).replace("Uncoalesced", "UncoalescedGlobalAccess"), "details.csv"
    )
    rows = section(reports.SCALE, "a.py", 0, "1,500") + section("other", "c.py", 9000)
    saved(tmp_path, rows + 2 * section(reports.SCALE, "b.py", 0, 5, 800), "source.csv")
    places = [(each.path, each.line) for each in read_exported("ncu", tmp_path).kernels[0].advice]
    assert places == [("b.py", 3), (None, None), (None, None)]
