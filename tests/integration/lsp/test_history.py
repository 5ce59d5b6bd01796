"""Baselines and history in the editor, through the daemon over stdio."""

import contextlib
import sqlite3
import sys
from pathlib import Path

import pytest

from rigs.lsp import wait_for
from rigs.service import act
from rigs.versions import HELPER, SPIN, calling, commit, spinning, write

DEF_LINE = calling().count("\n") - 2


@pytest.fixture
def path(tmp_path):
    write(tmp_path, {"k.py": calling(), "helper.py": HELPER.format(200)})
    return tmp_path / "k.py"


def opened(connect, path, **options):
    client = connect(**options)
    client.open(path)
    return client


def warnings(client, path):
    return [each["message"] for each in client.diagnostics.get(path.as_uri(), []) if each["severity"] == 2]


def choose(client, path, title):
    (command,) = [action["command"] for action in client.actions(path, DEF_LINE) if action["title"] == title]
    return client.execute(command["command"], *command["arguments"]).result(120)


def save(client, path, text):
    path.write_text(text)
    client.edit(path, text)
    client.notify("textDocument/didSave", {"textDocument": {"uri": path.as_uri()}})


def test_a_slowdown_is_a_warning_that_survives_a_restart_until_it_is_accepted(connect, path, tmp_path):
    head = commit(tmp_path, {})
    first = opened(connect, path)
    first.bench(path)
    write(tmp_path, {"helper.py": HELPER.format(600)})
    first.bench(path)
    first.close()

    client = opened(connect, path)
    assert client.titles(path)[1].startswith("⚠ ") and "slower than baseline" in client.titles(path)[1]
    assert "Edited: helper.py" in wait_for(lambda: warnings(client, path))[0]
    hover = client.hover(path, DEF_LINE)
    for expected in (
        "  current  ",
        "  baseline (best so far)  ",
        "  PyTorch",
        f"{head[:7]} + edits",
        "**History:** ▁█",
    ):
        assert expected in hover
    assert "+    spin(600)" in choose(client, path, "Diff against the baseline")["files"][0]["diff"]
    assert "spin(600)" in Path(client.received("window/showMessage")[-1]["message"].removeprefix("See ")).read_text()
    assert choose(client, path, "Measure again")["results"][0]["comparison"]["verdict"] == "slower"
    assert choose(client, path, "Accept as baseline")["changed"] == 1
    assert "⚠" not in client.titles(path)[1] and not warnings(client, path)
    assert "⚠" not in opened(connect, path).titles(path)[1]


def test_restored_results_follow_their_kernel_and_go_stale(connect, path, tmp_path):
    opened(connect, path).bench(path)
    path.write_text("# a new first line\n" + calling())
    client = opened(connect, path)
    wait_for(lambda: client.received("rooflens/status")[1:])
    assert "correct" in client.titles(path)[1] and "stale" not in client.titles(path)[1]
    write(tmp_path, {"helper.py": HELPER.format(201)})
    assert "helper.py has changed" in client.hover(path, DEF_LINE + 1)


def test_a_result_from_another_environment_is_stale(connect, path, tmp_path_factory, monkeypatch):
    opened(connect, path).bench(path)
    packages = tmp_path_factory.mktemp("packages")
    (packages / "torch-99.0.dist-info").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(packages))
    client = opened(connect, path)
    wait_for(lambda: client.titles(path)[1].startswith("stale"))
    assert "torch has changed" in client.hover(path, DEF_LINE)
    client.bench(path)
    assert not client.titles(path)[1].startswith("stale")


def test_a_terminal_s_results_and_choices_reach_an_open_editor(connect, cli, path, tmp_path):
    client = opened(connect, path)
    client.bench(path)
    write(tmp_path, {"helper.py": HELPER.format(600)})
    assert cli("bench", "k.py", "--python", sys.executable).returncode == 1
    wait_for(lambda: warnings(client, path))
    act("accept", [(path, None)])
    wait_for(lambda: not warnings(client, path))


def test_a_shared_baseline_shows_with_nothing_run(connect, bench, tmp_path, monkeypatch):
    path = tmp_path / "k.py"
    bench(spinning(200, setup="open('ran', 'w')"))
    (tmp_path / "ran").unlink()
    act("share", [(path, None)])
    monkeypatch.setenv("ROOFLENS_HOME", str(tmp_path / ".teammate"))
    client = opened(connect, path)
    assert client.titles(path)[1].startswith("Team baseline: ")
    assert "team's baseline" in client.hover(path, path.read_text().count("\n") - 3)
    wait_for(lambda: client.received("rooflens/status")[1:])
    assert not (tmp_path / "ran").exists()


def test_a_git_ref_in_the_editor_and_unsaved_text_is_only_the_new_version(connect, path, tmp_path):
    commit(tmp_path, {})
    client = opened(connect, path)
    client.open(tmp_path / "helper.py", HELPER.format(600))
    client.execute("rooflens.bench", {"uri": path.as_uri(), "against": "HEAD"}).result(120)
    assert "slower than HEAD" in client.titles(path)[1]
    assert choose(client, path, "Measure again")["results"][0]["baseline"]["label"] == "HEAD"
    assert choose(client, path, "Diff against the baseline")["files"][0]["baseline"] == HELPER.format(200)


def test_a_locked_store_does_not_hold_up_the_editor(connect, path, tmp_path, monkeypatch):
    monkeypatch.setenv("ROOFLENS_HOME", str(tmp_path / ".home"))
    opened(connect, path).bench(path)
    with contextlib.closing(sqlite3.connect(tmp_path / ".home/rooflens.sqlite", isolation_level=None)) as database:
        database.execute("BEGIN EXCLUSIVE")
        client = opened(connect, path)
        assert client.titles(path) == ["Benchmark this kernel"]
    wait_for(lambda: len(client.titles(path)) == 2)


class TestOnSave:
    TEXT = (
        "import time, rooflens, helper\n"
        + SPIN
        + """
@rooflens.benchmark(args=tuple, warmup=0, iters=1)
def a(): time.sleep({}); helper.work(1)
@rooflens.benchmark(args=tuple, warmup=0, iters=1)
def b(): spin({})
"""
    )

    def ran(self, client):
        lines = [each["message"] for each in client.received("window/logMessage")]
        return [line[0] for line in lines if line.startswith(("a: ", "b: "))]

    def both_have_results(self, client, path):
        titles = client.titles(path)
        return len(titles) == 4 and "click to cancel" not in str(titles)

    def test_it_is_off_unless_asked_for(self, connect, path):
        client = opened(connect, path)
        save(client, path, self.TEXT.format(0, 1))
        client.bench(path, 1)
        assert self.ran(client) == ["b"]

    def test_only_changed_kernels_run_and_a_newer_save_replaces_the_queued_run(self, connect, path, tmp_path):
        path.write_text(self.TEXT.format(0, 1))
        client = opened(connect, path, settings=lambda _: {"benchOnSave": True})
        save(client, path, self.TEXT.format(600, 2))
        wait_for(lambda: "first call" in str(client.received("$/progress")))
        for text in (self.TEXT.format(600, 3), "def broken(", self.TEXT.format(600, 4), self.TEXT.format(0.0, 4)):
            save(client, path, text)
        wait_for(lambda: self.both_have_results(client, path))
        assert sorted(self.ran(client)) == ["a", "b"] and "stale" not in str(client.titles(path))

        save(client, path, "# only a comment\n" + self.TEXT.format(0.0, 5))
        wait_for(lambda: self.ran(client)[2:] and "click to cancel" not in str(client.titles(path)))
        client.open(tmp_path / "helper.py")
        save(client, tmp_path / "helper.py", HELPER.format(300))
        wait_for(lambda: self.ran(client)[4:])
        assert self.ran(client)[2:] == ["b", "a", "b"]
