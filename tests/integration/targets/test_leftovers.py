"""Nothing of a job outlasts it, a wait for the device names its holder, and the project's folder may be replaced."""

import contextlib
import getpass
import os
import shutil
import signal
import subprocess
import sys

import psutil

from rigs.detached import Detaching
from rigs.kernels import kernel
from rigs.lsp import PATIENCE, is_running, wait_for
from rigs.targets import gone, write_targets
from rooflens.worker.lock import DeviceLock

HANG = "time.sleep(600)"
RIGHT = kernel("randn(64, 64)", "return x @ x", "return x @ x")  # MKL is what fails in a deleted folder


def test_detached_children_end_with_the_job_however_it_ends(connect, home, sshd, remote_python, tmp_path):
    write_targets(home, sshd.target(remote_python))
    client, file = connect(), tmp_path / "k.py"
    file.write_text("")
    client.open(file)

    def start(body, target):
        client.edit(file, (detaching := Detaching(tmp_path, body)).text)
        return client.execute("rooflens.bench", {"uri": file.as_uri(), "target": target}), *detaching.started()

    for target in ("local", "box"):
        for body, status in (("return x + x", "ok"), ("os._exit(3)", "error")):
            running, _, *processes = start(body, target)
            assert running.result(PATIENCE)["results"][0]["status"] == status
            assert not any(map(is_running, processes))

        running, _, *processes = start(HANG, target)
        client.answer("cancel")
        assert running.result(PATIENCE)["cancelled"] and gone(processes)

        running, supervisor, *processes = start(HANG, target)
        processes += [each.pid for each in psutil.Process(supervisor).children()]
        os.kill(supervisor, signal.SIGKILL)
        assert gone(processes) and running.result(PATIENCE)


def test_and_after_a_time_out(bench, tmp_path):
    assert bench(RIGHT).status == "ok"
    detaching = Detaching(tmp_path, HANG, ways=["with_no_environment"])
    assert bench(detaching.text, timeout=1).status == "timeout"
    assert not any(map(is_running, detaching.started()[1:]))


def test_a_wait_names_the_holder_in_the_terminal(home, tmp_path):
    (tmp_path / "k.py").write_text(RIGHT)
    command = [sys.executable, "-m", "rooflens", "bench", "k.py"]
    with contextlib.closing(DeviceLock(lambda _: None)) as lock:
        lock.take("cpu", "cpu")
        with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as waiter:
            said = waiter.stderr.readline()
            waiter.terminate()
    assert f"waiting for another job on cpu: pid {os.getpid()} of {getpass.getuser()}, python " in said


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
