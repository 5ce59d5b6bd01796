"""Nothing of a job outlasts it, a wait for the device names its holder, and the project's folder may be replaced."""

import getpass
import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from rigs.detached import Detaching
from rigs.kernels import kernel
from rigs.lsp import PATIENCE, is_running, wait_for
from rigs.targets import gone, write_targets

HANG = "time.sleep(600)"
RIGHT = kernel("randn(64, 64)", "return x @ x", "return x @ x")


@pytest.mark.parametrize("target", ["local", "box"])
def test_detached_children_end_with_the_job_however_it_ends(connect, home, sshd, remote_python, tmp_path, target):
    write_targets(home, sshd.target(remote_python))
    settings, file = {"check": "basic", "target": target}, tmp_path / "k.py"
    client = connect(settings=lambda _: settings)
    file.write_text("")
    client.open(file)

    def start(body):
        client.edit(file, (detaching := Detaching(tmp_path, body)).text)
        return client.click(file), *detaching.started()

    for body, status in (("return x + x", "ok"), ("os._exit(3)", "error")):
        running, _, *processes = start(body)
        assert running.result(PATIENCE)["results"][0]["status"] == status
        assert not any(map(is_running, processes))

    running, _, *processes = start(HANG)
    client.answer("cancel")
    assert running.result(PATIENCE)["cancelled"] and gone(processes)

    running, supervisor, *processes = start(HANG)
    processes += [each.pid for each in psutil.Process(supervisor).children()]
    os.kill(supervisor, signal.SIGKILL)
    assert gone(processes)


def test_and_after_a_time_out(bench, tmp_path):
    assert bench(RIGHT).status == "ok"
    detaching = Detaching(tmp_path, HANG, ways=["with_no_environment"])
    assert bench(detaching.text, timeout=1).status == "timeout"
    assert not any(map(is_running, detaching.started()[1:]))


def test_a_wait_names_the_holder_in_the_terminal(connect, home, tmp_path):
    client, file = connect(), tmp_path / "slow.py"
    file.write_text((detaching := Detaching(tmp_path, HANG, ways=[])).text)
    (tmp_path / "k.py").write_text(RIGHT)
    client.open(file)
    client.click(file)
    named = (
        f"waiting for another job on cpu: pid {detaching.started()[1]} of {getpass.getuser()}, rooflens bench slow.py"
    )
    command = [sys.executable, "-m", "rooflens", "bench", "k.py"]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as waiter:
        try:
            assert waiter.stderr.readline().strip().endswith(named)
        finally:
            waiter.terminate()


def test_the_projects_folder_is_deleted_and_made_again(connect, home, tmp_path, monkeypatch):
    project = tmp_path / "project"
    file = project / "k.py"

    def make_again():
        shutil.rmtree(project, ignore_errors=True)
        project.mkdir()
        file.write_text(RIGHT)

    make_again()
    with monkeypatch.context() as patch:
        patch.chdir(project)
        client = connect(project)
    client.open(file)
    wait_for(lambda: any(each["state"] == "ready" for each in client.received("rooflens/status")))
    make_again()
    assert client.bench(file)["correct"]  # on the warm worker
    (worker,) = psutil.Process(client.process.pid).children()
    assert os.path.samefile(f"/proc/{worker.pid}/cwd", project)
    worker.kill()
    gone([worker.pid])
    make_again()
    assert client.bench(file)["correct"] and client.hover(file, RIGHT.count("\n") - 2)  # on a new one
