import csv
import os
import signal
import subprocess
import sys

import pytest

from rigs.kernels import QUICK, kernel, source
from rigs.lsp import wait_for

CONTRACT = "name params status correct median_us flops bytes pct_roofline bound speedup_vs_ref message comparison"
TWO = source(f"""
print("loading")
@rooflens.benchmark("=SUM([red]1)", args=lambda n, dtype=None: (randn(n, dtype=dtype),), ref=torch.neg,
                    sweep={{"n": [8]}}, {QUICK})
def right(x): return -x
@rooflens.benchmark(args=lambda: (randn(8),), ref=torch.neg, {QUICK})
def wrong(x): return x
""")


@pytest.fixture(autouse=True)
def _file(tmp_path):
    (tmp_path / "k.py").write_bytes(b"\xef\xbb\xbf" + TWO.replace("\n", "\r\n").encode())


def test_json_and_a_finding(cli):
    done = cli("bench", "k.py", "--json")
    assert (done.returncode, done.json["schema"], done.json["error"]) == (1, 1, None)
    assert [result["status"] for result in done.json["results"]] == ["ok", "wrong"]
    assert all(result.keys() >= set(CONTRACT.split()) for result in done.json["results"])
    assert "loading" in done.stderr


def test_a_table_and_csv_of_an_overridden_sweep(cli, tmp_path):
    sweeps = ["--sweep", "n=1K,0.5M", "--sweep", "dtype=float64"]
    done = cli("bench", "k.py::right", *sweeps, "--csv", "out.csv", env={**os.environ, "COLUMNS": "40"})
    assert done.returncode == 0 and "=SUM([red]1) [n=1024, dtype=float64]" in done.stdout and "…" not in done.stdout
    rows = list(csv.DictReader((tmp_path / "out.csv").open()))
    assert [(row["name"], row["params.n"], row["bytes"]) for row in rows] == [
        ("'=SUM([red]1)", "1024", "16384"),
        ("'=SUM([red]1)", "524288", "8388608"),
    ]


def test_a_folder_imports_only_files_with_kernels_and_the_project_sets_the_timeout(cli, tmp_path):
    (tmp_path / "k.py").write_text(kernel("0", "time.sleep(600)"))
    (tmp_path / "train.py").write_text("open('ran', 'w')  # not a benchmark")
    (tmp_path / "pyproject.toml").write_text("[tool.rooflens]\ntimeout = 1\npython = '/bin/false'\n")
    done = cli("bench", ".", "--json")
    assert (done.returncode, done.json["results"][0]["status"]) == (1, "timeout")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Missing argument"),
        ("k.py --nope", "No such option"),
        ("missing.py", "There is no file"),
        ("empty.py", "has no kernels"),
        ("utf16.py", "Save it as UTF-8"),
        ("k.py::nope", "It has: right, wrong"),
        ("k.py --timeout nan", "--timeout"),
        ("k.py --python /no/python", "cannot be started"),
        ("k.py --python /bin/false", "did not start"),
        ("k.py --sweep n", "KEY=VALUE"),
        ("k.py::right --sweep size=4", "--sweep size had no effect"),
        ("k.py --csv no/where.csv", "folder that exists"),
        ("--csv k.py k.py", "would overwrite"),
        ("bad/k.py", "Correct [tool.rooflens]"),
        ("typo/k.py", "Did you mean timeout?"),
    ],
)
def test_what_cannot_run_says_why_in_json(cli, tmp_path, arguments, message):
    (tmp_path / "empty.py").write_text("x = 1")
    (tmp_path / "utf16.py").write_text(TWO, encoding="utf-16")
    for folder, setting in (("bad", "timeout = 'soon'"), ("typo", "timout = 5")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "k.py").write_text(TWO)
        (tmp_path / folder / "pyproject.toml").write_text(f"[tool.rooflens]\n{setting}")
    done = cli("bench", *arguments.split(), "--json")
    assert (done.returncode, done.json["schema"]) == (2, 1)
    assert message in done.json["error"] and "Traceback" not in done.stderr


def test_ctrl_c_keeps_what_finished(tmp_path):
    (tmp_path / "k.py").write_text(TWO.replace("return x\n", "open('hung', 'w'); time.sleep(600)\n"))
    command = [sys.executable, "-m", "rooflens", "bench", "k.py", "--csv", "-"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        wait_for((tmp_path / "hung").exists)
        process.send_signal(signal.SIGINT)
        assert [row["status"] for row in csv.DictReader(process.stdout)] == ["ok"]
    assert process.returncode == 2
