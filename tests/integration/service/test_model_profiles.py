"""From a model's profile to a benchmark of one of its ops, through real workers."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rigs.paths import EXAMPLES
from rigs.traces import PROFILES, Trace, needs_profiles
from rooflens.errors import CannotRun
from rooflens.present.page.views import render_profile
from rooflens.present.terminal.profile import analysis
from rooflens.service.report.contents import ProfileEntry
from rooflens.service.requests import AnalyzeRequest, CaptureRequest, RecordRequest
from rooflens.worker.machine import heap

EXPECTED = json.loads((PROFILES / "more/expected_ops.json").read_text()) if PROFILES.is_dir() else [{"path": "absent"}]


@needs_profiles
@pytest.mark.parametrize("expected", EXPECTED, ids=lambda entry: entry["path"])
def test_a_real_trace_gives_the_figures_that_tracelens_publishes(bench, expected):
    answer = bench.handle(AnalyzeRequest, file=PROFILES / expected["path"])
    assert [answer.span_ns, answer.busy_ns] == pytest.approx([expected["span_ns"], expected["busy_ns"]], rel=1e-4)
    for wanted in expected["ops"]:
        (found,) = [
            each for each in answer.operations if [each.name, each.shapes] == [wanted["name"], wanted["shapes"]]
        ]
        figures = ("calls", "total_ns", "flops", "bytes")
        assert [getattr(found, key) for key in figures] == pytest.approx([wanted[key] for key in figures], rel=1e-3)
    counted = [each for each in answer.operations if each.flops is not None]
    assert sum(each.total_ns for each in counted) >= 0.99 * answer.total_kernel_ns
    assert (
        counted == sorted(counted, key=lambda each: -each.lost_ns) and max(each.pct_roofline for each in counted) < 100
    )
    assert analysis(answer).startswith(answer.summary[:100]) and max(map(len, analysis(answer).splitlines())) <= 160


def test_a_script_is_profiled_by_its_steps_and_its_top_op_runs_as_a_benchmark(bench, tmp_path):
    shutil.copytree(EXAMPLES / "transformer", tmp_path, dirs_exist_ok=True)
    script = tmp_path / "train.py"
    script.write_text(script.read_text().replace("optimizer = ", "torch.ones(77, 77).cumsum(0)\noptimizer = "))
    answer = bench.handle(RecordRequest, command=["python", "train.py"])
    steps, operations = answer.timelines[0].steps, answer.operations
    assert 2 <= len(steps) <= 6 and steps[-1].name == "step 8" and 0 < answer.busy_ns < answer.span_ns
    assert "aten::cumsum" in {each.name for each in answer.host_ops} - {each.name for each in operations}
    assert sum(each.total_ns for each in operations if each.pct_roofline) > 0.8 * sum(
        each.total_ns for each in operations
    )
    lines = (tmp_path / "model.py").read_text().splitlines()
    for name in ("aten::gelu", "aten::gelu_backward"):
        found = [each for each in operations if each.name == name]
        assert sum(each.calls for each in found) == 2 * len(steps)
        assert {(at.path, "F.gelu" in lines[at.line - 1]) for each in found for at in each.locations} == {
            (str(tmp_path / "model.py"), True)
        }
    again = bench.handle(AnalyzeRequest, file=Path(answer.report), extract=1)
    assert again.operations == operations and operations[0].name in again.benchmark.source
    assert bench(again.benchmark.source).correct
    # This comes last: set-up ops may need new ceilings, which would change the roofs that were just compared.
    assert "aten::cumsum" in {
        each.name for each in bench.handle(AnalyzeRequest, file=answer.report, whole=True).operations
    }


INFERENCE = """
import torch
model, x = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU()), torch.ones(64, 64)
with torch.no_grad():
    for _ in range(3):
        model(x)
torch.save(model, "model.pt")
open("tunables", "w").write(__import__("os").environ["GLIBC_TUNABLES"])
"""


def test_a_models_calls_are_steps_where_there_is_no_optimizer(bench, tmp_path):
    (tmp_path / "serve.py").write_text(INFERENCE)
    answer = bench.handle(RecordRequest, command=["python", "serve.py"], hardware="H100")
    assert {(each.name, each.calls, each.locations[0].line) for each in answer.operations} == {
        ("aten::addmm", 2, 6),
        ("aten::relu", 2, 6),
    }
    assert (
        any("ran on a CPU" in note for note in answer.notes) and b"rooflens" not in (tmp_path / "model.pt").read_bytes()
    )
    assert "tcache_count=0" in (tmp_path / "tunables").read_text() and "kept its freed memory" in " ".join(answer.notes)


def test_a_heap_that_the_user_has_tuned_is_left_alone():
    assert not heap.profiling_variables({"GLIBC_TUNABLES": "glibc.malloc.arena_max=2"})
    assert not heap.profiling_variables({"MALLOC_ARENA_MAX": "2"})


@pytest.mark.parametrize(
    ("first_line", "cause"),
    [("import absent", "has no module absent. Install it, or choose another"), ("1 / 0", "ZeroDivisionError")],
)
def test_a_program_that_fails_before_torch_gives_its_own_cause(bench, tmp_path, first_line, cause):
    (tmp_path / "serve.py").write_text(f"{first_line}\ndef f(x): pass")
    command = ["python", "serve.py"]
    with pytest.raises(CannotRun, match=f"^The command exited with status 1.*{cause}"):
        bench.handle(RecordRequest, command=command, tool="torch")
    assert cause in bench.handle(CaptureRequest, command=command, subject=f"{tmp_path}/serve.py::f").error


@pytest.fixture
def trace(tmp_path):
    made = Trace()
    made.kernel("gemm", 100, made.launch(2, made.op("aten::mm", 1, 5, shapes=[[512, 512], [512, 512]])))
    made.kernel("k", 500, made.launch(12, made.op("<script>my::op", 11, 5, shapes=[[4]])))
    (tmp_path / "t.json").write_text(made.text())
    return tmp_path / "t.json"


def test_an_unknown_card_keeps_the_counts_and_a_named_one_adds_the_roof(bench, trace):
    answer = bench.handle(AnalyzeRequest, file=trace)
    assert [(each.total_ns, each.flops, each.lost_ns) for each in answer.operations] == [
        (500_000, None, None),
        (100_000, 2 * 512**3, None),
    ]
    assert any("Test GPU is not in the table" in note and "--hardware" in note for note in answer.notes)
    named = bench.handle(AnalyzeRequest, file=trace, hardware="H100")
    least_ns = 3 * 4 * 512**2 / 3350
    assert (named.operations[0].pct_roofline, named.operations[0].lost_ns) == pytest.approx(
        (least_ns / 1e3, 100_000 - least_ns), rel=1e-3
    )
    page = render_profile(ProfileEntry("t.json", named))
    assert page.count("data-extract=") == 1 and "<script>my" not in page
    with pytest.raises(CannotRun, match="has no card 'H1000'"):
        bench.handle(AnalyzeRequest, file=trace, hardware="H1000")


def test_with_no_torch_the_times_stand_and_the_answer_says_what_is_missing(cli, trace, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    arguments = "profile", "analyze", trace, "--python", tmp_path / "bare/bin/python"
    done = cli(*arguments, "--json")
    assert done.returncode == 0 and [each["total_ns"] for each in done.json["operations"]] == [500_000, 100_000]
    assert done.json["busy_ns"] == 510_000 and any("needs torch" in note for note in done.json["notes"])
    for number, cause in ((1, "rooflens capture"), (3, "from 1 to 2")):
        refused = cli(*arguments, "--extract", number)
        assert (refused.returncode, refused.stdout) == (2, "") and cause in refused.stderr


def test_the_editor_holds_several_reports_and_overwrites_no_benchmark(connect, trace, tmp_path):
    client, other = connect(), shutil.copy(trace, tmp_path / "u.json")
    for file in (trace, other):
        client.answer("profile", action="analyze", file=file.as_uri(), hardware="H100", show=False)
    trace.unlink()
    assert "<h1>t.json</h1>" in client.answer("profile", action="show", file=str(trace), show=False)["html"]
    (tmp_path / "bench_mm.py").write_text("mine")
    written = client.answer("profile", action="extract", file=str(trace), extract=1, show=False)["benchmark"]
    assert (tmp_path / "bench_mm.py").read_text() == "mine"
    assert (tmp_path / "bench_mm_2.py").read_text() == written["source"] and "aten.mm(" in written["source"]
