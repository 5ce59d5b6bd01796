import asyncio
import contextlib
import json
import subprocess
import sys

import pytest
from hypothesis import settings

from rigs.lsp import Client
from rigs.targets import HERE, Slurm, Sshd, bare_python
from rooflens.model.results import BenchReport
from rooflens.service.bench.selection import Selection
from rooflens.service.facade import Service
from rooflens.service.options import JobOptions
from rooflens.targets.target import IncludePattern, SyncOptions

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROOFLENS_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("CUDA_VISIBLE_DEVICES", "")  # tests/gpu is what runs on one
        yield


@pytest.fixture(scope="session")
def _warm_service(_private_home):
    loop, service = asyncio.new_event_loop(), Service()
    yield loop, service
    loop.run_until_complete(service.pool.close())
    loop.run_until_complete(asyncio.sleep(0))
    loop.close()


class Bench:
    """Runs source text through the service and a real worker, which stays warm between tests."""

    def __init__(self, loop, service, folder):
        self.loop, self.service, self.folder = loop, service, folder
        self.printed, self.stages = "", []
        self.target, self.include = HERE, ()

    def report(self, text, path="k.py", timeout=120, device="cpu", **selection):
        file = self.folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        if not file.exists():
            file.write_text(text)
        report = BenchReport()
        chosen = Selection(file, text, self.folder, self.folder, **selection)
        self.loop.run_until_complete(
            self.service.bench(
                [
                    (
                        chosen,
                        JobOptions(
                            self.target, device, timeout, sync=SyncOptions(tuple(map(IncludePattern, self.include)))
                        ),
                    )
                ],
                report,
                self,
            )
        )
        return report

    def all(self, text, **options):
        return self.report(text, **options).results

    def __call__(self, text, **options):
        (result,) = self.all(text, **options)
        return result

    def progress(self, message, fraction):
        self.stages.append(message)

    def output(self, text):
        self.printed += text

    def result(self, result):
        pass

    def kernel(self, runs, options):
        self.sources = runs[-1].snapshot.texts


@pytest.fixture
def bench(_warm_service, tmp_path):
    return Bench(*_warm_service, tmp_path)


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
