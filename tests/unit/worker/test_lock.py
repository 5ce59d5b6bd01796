import getpass
import os
import subprocess
import sys
from pathlib import Path

import pytest

from rooflens.worker.lock import DeviceLock


@pytest.fixture
def name():
    yield f"test-{os.getpid()}"
    for path in Path("/tmp").glob(f"rooflens-test-{os.getpid()}.lock*"):
        path.unlink()


def test_a_wait_for_the_device_ends_with_a_stage_that_restarts_the_time_out(name):
    holder, stages = DeviceLock(print), []
    holder.take(name, "cpu")
    waiter = DeviceLock(lambda stage: (stages.append(stage.waiting), holder.close()))
    waiter.take(name, "cpu")
    waiter.close()
    assert stages == [True, False]


def test_a_forked_child_does_not_keep_the_lock(name):
    program = (
        f"import os; from rooflens.worker.lock import DeviceLock; DeviceLock(print).take({name!r}, 'cpu')\n"
        "if not os.fork(): print(flush=True); os.read(0, 1)"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        parent.wait()
        lock = DeviceLock(lambda stage: pytest.fail(stage.name))
        lock.take(name, "cpu")
        lock.close()


def test_a_holder_that_only_inherited_the_lock_is_named_by_its_command_line(name):
    with open(f"/tmp/rooflens-{name}.lock", "w") as file:
        subprocess.run(["flock", str(file.fileno())], pass_fds=[file.fileno()], check=True)
        holder = subprocess.Popen(["sleep", "600"], pass_fds=[file.fileno()])
    stages = []
    waiter = DeviceLock(lambda stage: (stages.append(stage.name), holder.kill(), holder.wait()))
    waiter.take(name, "cpu")
    waiter.close()
    assert stages[0] == f"waiting for another job on cpu: pid {holder.pid} of {getpass.getuser()}, sleep 600"
