"""Whole commands on a real GPU: through a launcher, and under each profiler that is installed."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rigs import gpumode, machine_code_cases, scripts
from rigs.gpu_kernels import ROW_SUM, STRIDED_COPY
from rigs.kernelbench import PROBLEM, WRONG, solution
from rigs.kernels import kernel, source
from rigs.manual import VERDICTS, manual_files
from rigs.paths import EXAMPLES
from rigs.versions import write

pytestmark = pytest.mark.gpu


@pytest.fixture
def rooflens(tmp_path):
    for library in ("pydantic", "platformdirs", "typer", "yaml"):
        pytest.importorskip(library)
    (tmp_path / "k.py").write_text(STRIDED_COPY)
    (tmp_path / "targets.toml").write_text(
        f"[far]\nlauncher = ['env']\npython = {json.dumps(sys.executable)}\ncache = {json.dumps(str(tmp_path))}\n"
    )

    def run(*arguments):
        command, env = [sys.executable, "-m", "rooflens", *arguments], {**os.environ, "ROOFLENS_HOME": str(tmp_path)}
        return json.loads(subprocess.run(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE).stdout)

    return run


def test_a_benchmark_through_a_launcher(rooflens):
    (result,) = rooflens("bench", "k.py", "--target", "far", "--json")["results"]
    assert (result["correct"], result["target"], result["conditions"]["clock"]) == (True, "far", "events")
    assert 0 < result["pct_roofline"] < 100 and result["resources"][0]["path"] == result["path"]


@pytest.mark.parametrize("tool", ["torch", "nsys", "ncu", "rocprofv3"])
def test_a_profile_has_the_calls_and_not_the_warm_up(rooflens, tmp_path, tool):
    if not any(each["found"] and each["name"] == tool for each in rooflens("profile", "check", "--json")["profilers"]):
        pytest.skip(f"{tool} is not installed")
    answer = rooflens("profile", "run", "k.py", "--tool", tool, "--calls", "2", "--target", "far", "--json")
    assert answer["error"] is None
    (kernel,) = answer["kernels"]
    assert (kernel["name"].removesuffix(".kd"), kernel["launches"]) == ("strided_copy", 2) and kernel["total_ns"] > 0
    if tool == "ncu":
        advice = next(each for each in kernel["advice"] if each["rule"] == "UncoalescedGlobalAccess")
        assert advice["path"] == str(tmp_path / "k.py") and "tl.load" in STRIDED_COPY.split("\n")[advice["line"] - 1]


def test_a_regression_is_put_on_the_line_that_lost_its_vector_width(rooflens, tmp_path):
    large = (
        machine_code_cases.ADD.replace("4096", "(1 << 26)")
        .replace("[(2,)]", "[(1 << 15,)]")
        .replace(", warmup=0, iters=2", "")
    )
    write(tmp_path, {"k.py": large})
    rooflens("bench", "k.py", "--check", "basic", "--json")
    write(tmp_path, {"k.py": large.replace("out, (1 << 26),", "out, (1 << 26) - 1,")})
    (result,) = rooflens("bench", "k.py", "--check", "basic", "--json")["results"]
    line = machine_code_cases.line_of(large, "tl.load")
    assert [(each["kind"], each["line"]) for each in result["resources"][0]["findings"]] == [("narrow_access", line)]
    assert result["comparison"]["changes"][0].startswith(f"k.py:{line}: ")


def test_the_cuda_example_runs_and_its_slowdown_has_a_line(rooflens, tmp_path):
    text = (EXAMPLES / "cuda_relu.py").read_text()
    write(tmp_path, {"k.py": text})
    assert [each["correct"] for each in rooflens("bench", "k.py", "--json")["results"]] == [True, True]
    slow = "  for (int k = 0; k < 64; k++) v.x = v.x * 1.0000000001 - 1e-12;\n  v = {fmaxf(v.x, v.x * 0.01f)"
    write(tmp_path, {"k.py": text.replace("  v = {fmaxf(v.x, v.x * 0.01f)", slow)})
    (result,) = rooflens("bench", "k.py::wide", "--timeout", "600", "--json")["results"]
    assert any("float64 arithmetic is new" in each for each in result["comparison"]["changes"])


def test_a_kernelbench_solution_is_moved_to_the_gpu(rooflens, tmp_path):
    write(tmp_path, {"problem.py": PROBLEM, "right.py": solution(), "wrong.py": solution(WRONG)})
    flags = ("--problem", "problem.py", "--sweep", "rows=1K", "--json")
    right, wrong = rooflens("bench", "right.py", "wrong.py", *flags)["results"]
    assert (right["correct"], right["conditions"]["clock"], wrong["status"]) == (True, "events", "wrong")
    (huge,) = rooflens("bench", "problem.py", "--sweep", "rows=64G", "--json")["results"]
    assert "too large for cuda:0" in huge["message"] and "--sweep" in huge["message"]


@pytest.mark.parametrize("name", VERDICTS)
def test_each_form_in_the_manual(rooflens, tmp_path, name):
    write(tmp_path, manual_files())
    results = rooflens("bench", name, "--json")["results"]
    assert [(each["status"], each["correct"]) for each in results] == [("ok", each) for each in VERDICTS[name]]
    assert results[-1]["conditions"]["clock"] == "events" and 0 < results[-1]["pct_roofline"] < 100


def test_triton_in_a_report_and_a_submission(rooflens, tmp_path):
    right = scripts.report(sizes=(1 << 24,))
    wrong = right.replace(") + tl.load(y", ") - tl.load(y")
    write(tmp_path, {"right.py": right, "wrong.py": wrong, "backward.py": scripts.backward_report()})
    write(tmp_path, gpumode.files(gpumode.TRITON))
    flags = ("--sweep", "provider=triton", "--json")
    results = rooflens("bench", "right.py", "backward.py", "wrong.py", *flags)["results"]
    assert [each["correct"] for each in results] == [True, True, False]
    assert results[0]["speedup_vs_ref"] and results[0]["resources"][0]["name"] == "blend_kernel"
    assert rooflens("bench", "magnitude/submission.py", "--json")["geometric_means"][0]["benchmarks"] == 2


def test_the_interpreter_is_used_only_when_asked_for(rooflens, tmp_path, monkeypatch):
    write(tmp_path, {"k.py": scripts.report()})
    flags = ("--sweep", "provider=triton", "--json")
    (on_cpu,) = rooflens("bench", "k.py", "--device", "cpu", *flags)["results"]
    assert (on_cpu["correct"], on_cpu["median_us"], on_cpu["device"]["kind"]) == (True, None, "cpu")
    monkeypatch.setenv("TRITON_INTERPRET", "false")
    assert rooflens("bench", "k.py", *flags)["results"][0]["conditions"]["clock"] == "events"


def test_measure_and_check_leave_the_gpus_random_state_alone(rooflens):
    program = """
import torch, rooflens
torch.manual_seed(1)
before = torch.cuda.get_rng_state()
options = dict(args=lambda: (torch.randn(4096, 4096, device=rooflens.device()),), ref=lambda x: 2 * x)
result = rooflens.measure(lambda x: x + x, **options)
assert rooflens.check(lambda x: x + x, **options).correct and torch.equal(torch.cuda.get_rng_state(), before)
assert result.correct and result.conditions.clock == "events" and 0 < result.pct_roofline < 100
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


BLOCKS = """
@rooflens.benchmark(args=lambda n: (randn(n, device="cuda"),), ref=lambda x: x * 2, sweep={"n": [1 << 22], "parts": [1, 8, 64]})
def k(x, parts):
    out = torch.empty_like(x)
    for source, place in zip(x.chunk(parts), out.chunk(parts)):
        torch.add(source, source, out=place)
    return out
"""


def test_kernel_time_the_speedup_and_a_ranking(rooflens, tmp_path):
    write(tmp_path, {"k.py": source(BLOCKS)})
    results = rooflens("bench", "k.py", "--json")["results"]
    assert [each["rank"] for each in results] == [1, 2, 3]
    assert all(each["rates_from"] == "kernel_us" and each["kernel_us"] < 1.03 * each["median_us"] for each in results)
    assert results[0]["speedup_low"] < 1.1 and results[0]["speedup_high"] > 0.9


def test_an_autotuners_configurations_are_listed(rooflens, tmp_path):
    write(tmp_path, {"k.py": ROW_SUM})
    (result,) = rooflens("bench", "k.py", "--json")["results"]
    assert len(result["autotune"]) > 1 and all(each["tuned_us"] and each["registers"] for each in result["autotune"])
    assert min(result["autotune"], key=lambda each: each["tuned_us"])["autotune"] == "chosen"


def test_workers_take_a_gpu_each(rooflens, tmp_path):
    import torch

    if torch.cuda.device_count() < 2:
        pytest.skip("it needs two GPUs")
    write(tmp_path, {"k.py": source(BLOCKS)})
    results = rooflens("bench", "k.py", "--sweep", "n=1M,2M,3M,4M", "--workers", "2", "--json")["results"]
    assert all(each["correct"] and each["rank"] for each in results)
    assert {each["device"]["id"] for each in results} == {"cuda:0", "cuda:1"}


def test_the_processes_kept_for_a_sweep_are_not_taken_for_other_users(rooflens, tmp_path):
    busy = []
    for text in (BLOCKS, BLOCKS.replace("source, source", "source, source, alpha=1")):
        write(tmp_path, {"k.py": source(text)})
        results = rooflens("bench", "k.py", "--sweep", "n=1M,2M", "--json")["results"]
        busy.append([each["conditions"]["busy"] for each in results])
    assert busy[1] == [busy[0][0]] * len(results)


def test_work_on_a_generic_stream_is_timed_in_full_or_not_at_all(rooflens, tmp_path):
    body = "with side: y = x + 1\nside.synchronize()\nreturn y[:8] + 1"
    write(tmp_path, {"k.py": kernel("randn(1 << 26, device='cuda')", body, None, "", "side = torch.Stream('cuda')")})
    (result,) = rooflens("bench", "k.py", "--json")["results"]
    assert "on a stream" in result["message"] if result["median_us"] is None else result["median_us"] > 50


def test_a_models_profile_leads_to_a_benchmark(rooflens, tmp_path):
    shutil.copytree(EXAMPLES / "transformer", tmp_path, dirs_exist_ok=True)
    found = rooflens("profile", "run", "--tool", "torch", "--json", "--", "python", "train.py")
    counted = [each for each in found["operations"] if each["pct_roofline"]]
    assert 0 < found["busy_ns"] < found["span_ns"] and found["timelines"][0]["steps"][-1]["name"] == "step 8"
    assert sum(each["total_ns"] for each in counted) > 0.85 * sum(each["total_ns"] for each in found["operations"])
    assert {"launch_bound", "float32_matmul"} <= {each["kind"] for each in found["advice"]}
    backward = next(each for each in counted if each["name"] == "aten::gelu_backward")
    assert backward["locations"][0]["path"].endswith("model.py")
    written = rooflens("profile", "analyze", found["report"], "--extract", "1", "--json")["benchmark"]
    (tmp_path / "op.py").write_text(written["source"])
    assert rooflens("bench", "op.py", "--json")["results"][0]["correct"]


def test_captured_calls_run_on_the_gpu(rooflens, tmp_path):
    shutil.copytree(EXAMPLES / "transformer", tmp_path, dirs_exist_ok=True)
    captured = rooflens("capture", "model.py::Block.forward", "--json", "--", "python", "train.py")
    (tmp_path / "calls.py").write_text(captured["benchmark"]["source"])
    results = rooflens("bench", "calls.py", "--json")["results"]
    assert captured["points"] == [12, 4] and [each["conditions"]["clock"] for each in results] == ["events"] * 2


def test_a_detached_child_that_holds_the_gpu_ends_with_its_job(rooflens, tmp_path):
    child = "import torch, time; x = torch.ones(8, device='cuda'); print(flush=True); time.sleep(600)"
    setup = f"""
        import subprocess
        child = subprocess.Popen([sys.executable, "-c", {child!r}], stdout=subprocess.PIPE, start_new_session=True)
        assert child.stdout.readline()
        open("child", "w").write(str(child.pid))
    """
    write(tmp_path, {"k.py": kernel("randn(64, device='cuda')", "return x + x", setup=setup)})
    (result,) = rooflens("bench", "k.py", "--check", "basic", "--json")["results"]
    memory_map = Path("/proc", (tmp_path / "child").read_text(), "maps")  # a zombie's is empty
    assert result["status"] == "ok" and not (memory_map.exists() and memory_map.read_text())
