"""Hazards, autotune configurations and the timed calls, on a real GPU."""

import pytest

from rigs.bare_worker import bench_job
from rigs.hazard_cases import COLUMN_SUM, IN_TORCH, IN_TRITON, TUNED, TUNED_FOR_ONE_GRID
from rooflens.worker.protocol import TrialsJob

pytestmark = pytest.mark.gpu

X = "randn(2048, 2048, device='cuda')"


@pytest.fixture
def find(worker, tmp_path):
    def find(text, device="cuda", fake_cuda="never", **options):
        job = bench_job(tmp_path / "k.py", {str(tmp_path / "k.py"): text}, fake_cuda=fake_cuda)
        events = worker.events(TrialsJob(job.tree, job.selector, device, 300, True, **options))
        planned = [event for event in events if event.type == "TrialsPlanned"]
        assert planned, events
        print(*planned[-1].left_out)
        return [hazard for event in events if event.type == "TrialEnded" for hazard in event.hazards]

    return find


@pytest.mark.parametrize("pair", IN_TORCH.values(), ids=IN_TORCH)
def test_awkward_inputs(find, pair):
    assert find(pair.sound) == []
    assert {hazard.kind for hazard in find(pair.broken)} == {pair.kind}


def test_the_interpreter_finds_a_race_beside_a_gpu(find):
    (hazard,) = find(IN_TRITON["no lock"].broken, "cpu", "always", interpreter_only=True)
    assert hazard.kind == "race"


def test_the_sanitizer_puts_a_stray_read_on_its_line(find):
    text = IN_TRITON["no mask"].broken.replace("randn(4, 32", "randn(4, 29")
    stray = next(each for each in find(text, is_thorough=True) if "memcheck" in each.message)
    assert "part =" in text.split("\n")[stray.frames[-1].line - 1]
    assert not any("sanitizer" in each.message for each in find(COLUMN_SUM, is_thorough=True))


def test_every_configuration_is_checked(worker, tmp_path):
    assert worker.measure(tmp_path / "k.py", TUNED).verdict.correct
    verdict = worker.measure(tmp_path / "k.py", TUNED_FOR_ONE_GRID).verdict
    assert verdict.correct is False and "BLOCK=128" in verdict.message


def test_a_cached_result_and_a_patched_event_get_no_time(measure):
    caching = "key = float(x[0, 0])\nif key not in cache: cache[key] = x @ x @ x\nreturn cache[key]"
    assert "caches" in measure(X, caching, "return x @ x @ x", setup="cache = {}").verdict.message
    patch = "real = torch.cuda.Event.elapsed_time\ntorch.cuda.Event.elapsed_time = lambda *a: real(*a) / 2"
    assert measure(X, "return x + x", "return x * 2", setup=patch).timing is None


def test_a_wrong_call_in_twenty_is_caught(measure):
    body = "calls.append(1)\nreturn x * (0 if len(calls) % 20 == 19 else 2)"
    assert measure(X, body, "return x + x", setup="calls = []").verdict.correct is False
