import sqlite3
import sys

import pytest

from rigs.targets import bare_python, free_port, gone, write_targets
from rooflens.model.doctor import DoctorResponse, Finding
from rooflens.present.terminal.doctor import diagnosis
from rooflens.targets.target import Target

pytestmark = pytest.mark.usefixtures("home")


def by_name(done):
    return {(each["target"], each["name"]): each for each in done.json["checks"]}


def failed(done):
    return {key: each["remedy"] for key, each in by_name(done).items() if each["status"] == "failed"}


def test_a_machine_that_works_and_a_launcher_that_is_not_entered(cli, home, tmp_path):
    write_targets(home, Target("queue", sys.executable, launcher=("touch", str(tmp_path / "entered"))))
    done = cli("doctor", "--json")
    checks = by_name(done)
    assert (done.returncode, done.json["schema"], done.json["ready"], failed(done)) == (0, 1, ["local"], {})
    assert sys.executable in checks["local", "python"]["found"]
    assert [checks["local", name]["status"] for name in ("torch", "devices", "triton", "nvcc")] == ["ok"] * 4
    assert all(checks["local", name]["found"] or checks["local", name]["remedy"] for name in ("nsys", "rocprofv3"))
    assert str(home) in checks[None, "store"]["found"]
    assert "--target queue" in checks["queue", "launcher"]["remedy"] and not (tmp_path / "entered").exists()


def test_it_goes_on_past_everything_that_is_broken(cli, home, tmp_path, sshd):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHONPATH", raising=False)
        python = bare_python(tmp_path / "bare", torch=False)
    write_targets(home, sshd.target(python), sshd.target(python, "off", free_port()))
    with open(home / "targets.toml", "a") as file:
        file.write('[typo]\nhots = "box"\n')
    (home / "hardware.toml").write_text("[cards.X1]\ngbps = 'fast'\n")
    (tmp_path / "pyproject.toml").write_text("[tool.rooflens]\ntimeout = -1\n")
    with sqlite3.connect(home / "rooflens.sqlite") as store:
        store.execute("PRAGMA user_version = 999")
    done = cli("doctor", "--json", "--python", python)
    expected = {
        ("local", "torch"): "pip install torch",
        ("box", "torch"): "under [box] in targets.toml",
        ("off", "connection"): "127.0.0.1",
        ("typo", "definition"): "Did you mean host?",
        (None, "settings"): "Correct [tool.rooflens]",
        (None, "hardware.toml"): "gbps is not a number",
        (None, "store"): "newer Rooflens",
    }
    assert (done.returncode, done.json["ready"], done.json["error"]) == (1, [], None)
    assert failed(done).keys() == expected.keys()
    assert all(words in failed(done)[key] for key, words in expected.items()), failed(done)


def test_named_targets_that_hang_are_entered_together_and_ended(cli, home, tmp_path):
    # Each says that it has started only once it has seen the other.
    script = "echo $$ > {0}; until [ -s {1} ]; do sleep 0.01; done; touch {0}.met; sleep 600"
    write_targets(
        home,
        Target("a", sys.executable, launcher=("sh", "-c", script.format("a", "b"))),
        Target("b", sys.executable, setup=script.format("b", "a")),
    )
    done = cli("doctor", "--json", "--target", "a", "--target", "b", "--timeout", "1.5")
    assert done.returncode == 1 and failed(done).keys() == {("a", "answer"), ("b", "answer")}
    assert "No answer within 1.5 s (waiting for sh)" in failed(done)["a", "answer"]
    assert (tmp_path / "a.met").exists() and (tmp_path / "b.met").exists()
    gone([int((tmp_path / name).read_text()) for name in "ab"])


def test_this_machine_needs_no_python_if_the_project_runs_elsewhere(cli, home, tmp_path):
    write_targets(home, Target("queue", "python3", launcher=("false",)))
    (tmp_path / "pyproject.toml").write_text('[tool.rooflens]\ntarget = "queue"\n')
    done = cli("doctor", "--python", "/no/python")
    assert done.returncode == 0 and "warning  python" in done.stdout and "skipped  launcher" in done.stdout


def test_a_mistyped_target_cannot_be_checked(cli):
    done = cli("doctor", "--json", "--target", "nowhere")
    assert done.returncode == 2 and "There is no target 'nowhere'" in done.json["error"]


def test_the_text_gives_each_remedy_and_no_control_character():
    checks = [Finding("torch", "failed", remedy="Install\x1b[2J it.", target="box"), Finding("store", "ok", "here")]
    assert diagnosis(DoctorResponse(checks, ["local"])).split("\n") == [
        *("Target box", "  FAILED   torch          Install [2J it.", ""),
        *("Files", "  ok       store          here", ""),
        *("Kernels can run on: local. To mend: torch on box.", ""),
    ]
