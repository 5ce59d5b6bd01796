"""Profilers as they are run: the real nsys and ncu, torch.profiler, and rocprofv3's documented command line."""

import os
import sqlite3
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from rigs import nsight, stand_in_drivers
from rigs.kernels import kernel
from rigs.lsp import PATIENCE, Client, wait_for
from rigs.paths import TESTS
from rigs.targets import Hang, gone, write_targets
from rigs.traces import PROFILES
from rigs.versions import write
from rooflens.errors import CannotRun
from rooflens.profilers.commands import counters, remedies
from rooflens.profilers.commands.lines import command_line
from rooflens.profilers.commands.options import ProfilerOptions
from rooflens.worker.machine import showing_only
from rooflens.worker.protocol import REPORT_MARK

STAND_IN = TESTS / "rigs/rocprofv3.py"
SECRET = "a-secret-value-0123"
# Only calls after the first are quick, so a capture that held it would show.
SLOW_AT_FIRST = kernel(
    "randn(64, 64)", "calls.append(time.sleep(0 if calls else 0.5))\nreturn x @ x", setup="calls = []\nprint('loaded')"
)


@pytest.fixture(scope="module")
def _daemon(tmp_path_factory, sshd, remote_python):
    tools = tmp_path_factory.mktemp("tools")
    (tools / "ncu").symlink_to(nsight.ncu())
    write(tools, {"rocprofv3": f'#!/bin/sh\nexec {sys.executable} {STAND_IN} "$@"\n'})
    (tools / "rocprofv3").chmod(0o700)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROOFLENS_HOME", str(tools / "home"))
        patch.setenv("PATH", f"{os.environ['PATH']}:{tools}")
        patch.setenv("MY_TOKEN", SECRET)
        write_targets(tools / "home", sshd.target(remote_python, setup=f"export PATH=$PATH:{tools}"))
        client = Client(tools.parent / "elsewhere")
    yield client
    client.close()


@pytest.fixture
def client(_daemon):
    _daemon.notifications.clear()
    yield _daemon
    _daemon.answer("profile", action="clear")


@pytest.fixture
def profile(client, tmp_path):
    write(tmp_path, {"pyproject.toml": "", "k.py": SLOW_AT_FIRST})
    return lambda **arguments: client.answer("profile", uri=(tmp_path / "k.py").as_uri(), show=False, **arguments)


@pytest.mark.parametrize("target", ["local", "box"])
def test_nsys_records_a_kernels_calls_and_its_report_comes_back(profile, tmp_path, target):
    (tmp_path / "mine.nsys-rep").write_text("an earlier report")
    answer = profile(tool="nsys", target=target, calls=3, output="mine", trace="cuda,osrt", extra="--sample=none")
    assert (answer["error"], answer["format"], answer["target"]) == (None, "nsys-rep", target)
    ((name, count, total),) = (each.values() for each in answer["ranges"])
    assert (name, count) == ("k", 3) and 0 < total < 0.5e9
    report = tmp_path / "mine-2.nsys-rep"
    assert answer["report"] == str(report) and report.stat().st_mode & 0o777 == 0o600
    assert (tmp_path / "mine.nsys-rep").read_text() == "an earlier report" and SECRET not in str(answer)
    assert {path.name for path in tmp_path.iterdir()} == {"pyproject.toml", "k.py", "mine.nsys-rep", report.name}
    if target == "box":
        assert profile(file=str(report), target=target)["ranges"][-1]["count"] == 3
        subprocess.run(
            [nsight.nsys(), "export", "-t", "sqlite", "-o", tmp_path / "db", report], check=True, capture_output=True
        )
        assert sqlite3.connect(tmp_path / "db").execute("SELECT count(*) FROM OSRT_API").fetchone() is not None


def test_the_lens_profiles_unsaved_text_and_then_says_what_it_found(client, profile, tmp_path):
    client.open(file := tmp_path / "k.py", text := SLOW_AT_FIRST.replace("x @ x", "x.mul_(2).softmax(0)"))
    lens = next(each["command"] for each in client.lenses(file) if each["command"]["title"] == "Profile")
    answer = client.execute(lens["command"], *lens["arguments"]).result(PATIENCE)
    assert (answer["tool"], answer["calls"]) == ("torch", 1) and "changes its inputs" in answer["notes"][0]
    assert {"aten::_softmax": 1, "aten::mul_": 1}.items() <= {
        op["name"]: op["count"] for op in answer["host_ops"]
    }.items()
    assert Path(answer["report"]).with_name(".gitignore").read_text().endswith("*\n")
    assert client.lenses(file)[-1]["command"]["title"].startswith("Profile: ")
    assert "aten::_softmax" in client.hover(file, text.count("\n") - 3)
    client.edit(file, text + "SCALE = 2\n")
    assert client.lenses(file)[-1]["command"]["title"].startswith("Profile (stale)")


def test_a_kernel_that_raises_is_a_finding_with_its_line(cli, tmp_path):
    write(tmp_path, {"k.py": kernel("0", "raise ValueError('no')")})
    done = cli("profile", "run", "k.py::k", "--json")
    assert (done.returncode, done.json["message"], done.json["report"]) == (1, "ValueError: no", None)
    assert done.json["frames"][-1]["path"] == str(tmp_path / "k.py")


def test_a_command_on_a_target_brings_its_source_and_keeps_its_words(client, profile, tmp_path):
    script = "import sys, torch, rooflens, model\nprint(sys.argv[1:])\nmodel.step(torch.ones(8, 8))\nsys.exit(3)\n"
    write(tmp_path, {"run/train.py": script, "run/model.py": "step = lambda x: x @ x"})
    answer = profile(command=["python", "train.py", "$(a) 'b'"], cwd=str(tmp_path / "run"), target="box")
    assert (answer["error"], answer["returncode"]) == (None, 3)
    assert "aten::mm" in [op["name"] for op in answer["host_ops"]]
    assert "exited with status 3" in answer["message"]
    assert """["$(a) 'b'"]""" in [each["message"] for each in client.received("window/logMessage")]


def test_a_duration_ends_a_command_and_a_cancel_leaves_nothing_running(client, profile, tmp_path):
    answer = profile(command=["sleep", "600"], duration=1)
    assert (answer["tool"], answer["error"], answer["message"]) == ("nsys", None, None) and answer["report"]
    answer = profile(command=["sh", "-c", "exit 7"], duration=20)
    assert "exited with status 7" in answer["message"]
    hang = Hang(tmp_path)
    write(tmp_path, {"k.py": hang.text})
    running = client.execute("rooflens.profile", {"uri": (tmp_path / "k.py").as_uri(), "tool": "nsys"})
    processes = hang.started()
    mark = psutil.Process(processes[1]).environ()["ROOFLENS_JOB"]
    processes += [
        p.pid for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get("ROOFLENS_JOB") == mark
    ]
    client.answer("cancel")
    assert "cancelled" in running.result(PATIENCE)["error"] and gone(processes)
    assert [path.name for path in (tmp_path / ".rooflens/profiles").glob(".*")] == [".gitignore"]


@pytest.mark.parametrize("of_kernel", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"set": "roofline", "kernel_include": "^gemm.*$", "launch_count": 3, "extra": "--clock-control base -c 1"},
        {"sections": "SpeedOfLight,Occupancy", "counters": "dram__bytes_read.sum"},
    ],
)
def test_the_real_ncu_accepts_our_flags(tmp_path, options, of_kernel):
    def complaint(*more):
        words = [
            word.replace(REPORT_MARK, str(tmp_path))
            for word in command_line("ncu", ProfilerOptions(**options), of_kernel).arguments
        ]
        return subprocess.run(
            [nsight.ncu(), *words, *more, "true"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ).stdout

    # It reads all of its options before it looks for a driver.
    assert "failed to connect to the CUDA driver" in complaint()
    assert "failed to connect" not in complaint("--cache-control=no-such-value")


def test_ncu_with_no_driver_is_explained(profile):
    assert "There is no NVIDIA driver here" in profile(tool="ncu")["error"]


def test_check_and_counters(profile):
    answer = profile(action="check", target="box")
    assert answer["error"] is None
    found = {each["name"]: each for each in answer["profilers"]}
    assert found["nsys"]["version"].startswith("2026.1") and found["ncu"]["found"] and found["torch"]["version"]
    listed = profile(action="counters", chip="gh100", match="DRAM__BYTES_READ")["counters"]
    assert listed == [{"name": "dram__bytes_read", "description": "# of bytes read from DRAM", "unit": "byte"}]
    assert "--chip gh100" in profile(action="counters")["error"]
    assert "as a target" in remedies.how_to_install("ncu", "darwin")


def test_rocprofv3_gets_its_documented_flags_and_only_counters_that_exist(profile, tmp_path):
    traces = dict.fromkeys(("hip_runtime_trace", "hip_compiler_trace", "hsa_trace", "memory_copy_trace"), True)
    patterns = {"kernel_include": "-?gemm", "kernel_exclude": "fill|copy"}
    answer = profile(format="pftrace", counters="SQ_WAVES", output_dir="out", output="run", **traces, **patterns)
    assert (answer["tool"], answer["report"], answer["error"]) == ("rocprofv3", str(tmp_path / "out/run"), None)
    assert [(each["name"], each["total_ns"]) for each in answer["kernels"]] == [("gemm", 500)]
    assert any("cannot be paused" in note for note in answer["notes"])
    assert (tmp_path / "out/run/asked").read_text() == (
        "kernel_trace hip_runtime_trace hip_compiler_trace hsa_trace marker_trace memory_copy_trace "
        "['SQ_WAVES'] -?gemm fill|copy ['pftrace', 'csv']"
    )
    assert (
        "no counter L2_CACHE_HITS. Did you mean L2CacheHit?"
        in profile(tool="rocprofv3", counters="L2_CACHE_HITS")["error"]
    )


@pytest.mark.skipif(not PROFILES.is_dir(), reason="../shared/profiles is absent")
@pytest.mark.parametrize("name", ["gfx1201_list_avail.txt", "docs2025_list_avail.txt"])
def test_real_lists_of_counters(name):
    text = (PROFILES / "rocprofv3" / name).read_text()
    listed = {each.name: each for each in counters.read_listing("rocprofv3", text.replace("\n", "\r\n"))}
    assert len(listed) == len({line.split()[-1] for line in text.splitlines() if line.startswith("Counter_Name")})
    assert listed["processor_id_low"].description.startswith("Constant value")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"tool": "torch", "set": "full"}, "--set is an option of ncu"),
        ({"duration": 1, "hsa_trace": True}, "--hsa-trace is an option of rocprofv3, and not of nsys"),
        ({"duration": 1}, "give --calls"),
        ({"tool": "nsys", "extra": "-o elsewhere"}, "Use --output"),
    ],
)
def test_options_that_do_not_go_together(options, expected):
    with pytest.raises(CannotRun, match=expected):
        command_line(ProfilerOptions(**options).possible_tools()[0], ProfilerOptions(**options), of_kernel=True)


def test_someone_elses_report_lands_on_its_source_only_where_the_line_still_reads_the_same(client, profile, tmp_path):
    report = nsight.sample("addConstDouble3")
    text = report.with_name("uncoalescedGlobalAccesses.cu").read_text()
    client.open(file := tmp_path / "uncoalescedGlobalAccesses.cu", text)
    assert profile(file=report.as_uri())["kernels"][0]["launches"] == 1

    def lines(start):
        found = wait_for(lambda: client.diagnostics.get(file.as_uri()))
        return [each["range"]["start"]["line"] + 1 for each in found if each["message"].startswith(start)]

    definition = text[: text.index("void addConstDouble3(")].count("\n") + 1
    assert lines("UncoalescedGlobalAccess") == [55] and lines("Compute 30%, memory 88%") == [definition]
    titles = [
        lens["command"]["title"] for lens in client.lenses(file) if lens["command"]["command"] == "rooflens.profile"
    ]
    assert [title.split(" · ")[0] for title in titles] == ["89.9 µs × 1 launch", "Clear profiles"]
    assert "speedup of 65%" in client.hover(file, definition - 1)
    client.edit(file, "\n\n" + text)
    wait_for(lambda: lines("UncoalescedGlobalAccess") == [definition + 2], 10)


def test_on_a_gpu_whose_counters_are_forbidden_another_profiler_stands_in(cli, tmp_path):
    refusal = "==ERROR== ERR_NVGPUCTRPERM - The user does not have permission to access NVIDIA GPU Performance Counters"
    write(tmp_path, {"k.py": kernel("randn(8)", "return x + 1"), "bin/ncu": f"#!/bin/sh\necho '{refusal}'; exit 1\n"})
    (tmp_path / "bin/ncu").chmod(0o700)
    driver = stand_in_drivers.cuda_driver(tmp_path, [{"name": "A GPU", "compute_capability": "9.0"}])
    env = {**os.environ, **driver, "PATH": f"{tmp_path}/bin:/usr/bin:/bin"}
    done = cli("profile", "run", "k.py", "--calls", "2", "--json", env=env)
    assert (done.returncode, done.json["calls"]) == (0, 2) and done.json["tool"] != "ncu"
    assert "NVreg_RestrictProfilingToAdminUsers=0" in done.json["notes"][0] and "rented" in done.json["notes"][0]


def test_a_command_sees_only_the_chosen_device(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-a, 5")
    assert [showing_only(each) for each in (None, "cpu", "cuda:1")] == [
        {},
        *({"CUDA_VISIBLE_DEVICES": v} for v in ("", "5")),
    ]
