import asyncio
import contextlib
import gc
import json
import signal
import subprocess
import sys

import pytest
from hypothesis import settings

from rigs.lsp import Client
from rigs.service import Bench
from rigs.targets import Slurm, Sshd, bare_python
from rooflens.targets.pool import Pool
from rooflens.worker.common import collector

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell's background job ignores SIGINT, and so would every process that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Garbage collection would search torch and every parsed test file again and again, now and in each test."""
    with collector.paused():
        collected = yield
        gc.freeze()
    return collected


def pytest_unconfigure():
    gc.unfreeze()  # or Triton reports its frozen objects as leaks


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"bench", "cli", "connect"} & set(item.fixturenames):
            item.add_marker("processes")


@pytest.fixture(scope="session", autouse=True)
def _private_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROOFLENS_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("CUDA_VISIBLE_DEVICES", "")  # tests/gpu is what runs on one
        patch.setenv("COLUMNS", "")  # readline exports the size of the terminal that runs the tests
        yield


@pytest.fixture(scope="session")
def _warm_pool(_private_home):
    loop, pool = asyncio.new_event_loop(), Pool()
    yield loop, pool
    loop.run_until_complete(pool.close())
    loop.run_until_complete(asyncio.sleep(0))
    loop.close()


@pytest.fixture
def bench(_warm_pool, tmp_path):
    return Bench(*_warm_pool, tmp_path)


@pytest.fixture(scope="session")
def remote_python(tmp_path_factory):
    return bare_python(tmp_path_factory.mktemp("remote"))


@pytest.fixture(scope="session")
def sshd(tmp_path_factory):
    with contextlib.closing(Sshd(tmp_path_factory.mktemp("sshd"))) as server:
        yield server


@pytest.fixture(scope="session")
def slurm(tmp_path_factory):
    with contextlib.closing(Slurm(tmp_path_factory.mktemp("slurm"))) as cluster:
        yield cluster


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A store and settings of this test's own."""
    monkeypatch.setenv("ROOFLENS_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def connect(tmp_path):
    clients = []

    def connect(*folders, **options):
        options.setdefault("settings", lambda _: {"check": "basic"})  # tests of hazards bring their own
        clients.append(Client(*(folders or [tmp_path]), **options))
        return clients[-1]

    yield connect
    for client in clients:
        client.close()


@pytest.fixture
def cli(tmp_path):
    def run(*arguments, **options):
        command = [sys.executable, "-m", "rooflens", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=300, **options)
        done.json = json.loads(done.stdout) if "--json" in arguments else None
        return done

    return run
