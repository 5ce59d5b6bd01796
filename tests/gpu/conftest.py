import pytest

from rigs.bare_worker import BareWorker
from rigs.kernels import kernel
from rooflens.worker import protocol


@pytest.fixture(scope="session")
def worker():
    with BareWorker() as started:
        events = started.run(protocol.DescribeJob("cuda"))
        assert "Described" in events, events
        yield started


@pytest.fixture
def measure(worker, tmp_path):
    def measure(args, body, ref=None, options="", **more):
        return worker.measure(tmp_path / "k.py", kernel(args, body, ref, options, **more))

    return measure
