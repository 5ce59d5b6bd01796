"""What each format version wrote still opens, whole.

`formats/1` is what `rigs/record_formats.py` left on an H100, less the card's UUID and the machine's own settings.
The others are from a CPU.
"""

import json
import shutil
from dataclasses import asdict
from functools import partial
from pathlib import Path

import pytest

from rigs.kernels import kernel
from rigs.paths import FORMATS
from rigs.service import act, differences, transact
from rooflens.analysis.comparison import from_stored, setup
from rooflens.present.editor.hover import hover
from rooflens.service.baselines import shared_files
from rooflens.service.baselines.saved_results import read_saved
from rooflens.service.options import definitions
from rooflens.service.trace import cache
from rooflens.store import ceilings, problems, runs
from rooflens.store.database import Store
from rooflens.store.schema import MIGRATIONS
from rooflens.store.snapshots import text_digest
from rooflens.worker.protocol import Operand, TraceJob

SOURCE = Path("/tmp/project/k.py")


@pytest.fixture(params=sorted(path.name for path in FORMATS.glob("[0-9]*")))
def written(request, tmp_path, monkeypatch):
    shutil.copytree(FORMATS / request.param, home := tmp_path / "home")
    monkeypatch.setenv("ROOFLENS_HOME", str(home))
    return home


def keeps(now, then):
    if isinstance(then, dict):
        return all(key in now and keeps(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(keeps, now, then))
    return now == then


def test_every_version_of_the_store_has_its_files():
    assert all((FORMATS / str(version + 1)).is_dir() for version in range(len(MIGRATIONS)))


def test_the_store(written):
    (then,) = json.loads((written / "saved.json").read_text())["results"]
    (run,) = transact(partial(runs.latest, path=str(SOURCE)))
    assert keeps(asdict(run.result), then)
    (standing,) = act("show", [(SOURCE, None)]).baselines
    assert (standing.baseline.kind, standing.setup, len(standing.history)) == ("pinned", setup(run.result), 2)
    (file,) = differences(SOURCE, then["function"], run.snapshot.texts[str(SOURCE)])
    old, new = ("(256, 2048)", "(32, 64)") if run.result.device.kind == "cuda" else ("spin(200)", "spin(400)")
    assert old in file.baseline and new in file.diff
    probes = transact(partial(ceilings.load, key=ceilings.device_key(run.result.device, {})))
    points = [point for probe in probes.values() if isinstance(probe.value, list) for point in probe.value]
    assert pytest.approx(then["roof"]["gbps"]) in [gbps for r in points for gbps in (r.stream_gbps, *r.ops.values())]
    shown = hover([run.result], None)
    assert all(
        words in shown for words in (then["device"]["name"], "pinned", "slower", "of the measured roof", "Advice")
    )


def test_saved_results_and_a_shared_baseline(written, tmp_path):
    (run,) = transact(partial(runs.latest, path=str(SOURCE)))
    _, figures = read_saved(written / "saved.json").match(run.result)
    (folder := shared_files.folder_of(tmp_path / "k.py")).mkdir(parents=True)
    shutil.copy(written / "shared.json", folder)
    (theirs,) = shared_files.read(tmp_path / "k.py").baselines
    assert keeps(theirs.model_dump(), json.loads((written / "shared.json").read_text()))
    assert theirs.setup == setup(run.result)
    assert theirs.version == transact(partial(runs.by_number, number=1)).snapshot.version
    assert from_stored(theirs.figures(), figures, False, 0.03).verdict == "slower"


def test_todays_signatures_and_digests_are_those_that_were_stored(bench, written):
    """Either changing would quietly part every stored baseline from its kernel."""
    then = json.loads((written / "shared.json").read_text())
    shape = then["inputs"][0].partition("float32")[2]
    assert then["setup"].endswith(bench(kernel(f"torch.zeros({shape})", "return x[0]")).signature)
    source = transact(partial(runs.by_number, number=1)).snapshot.texts[str(SOURCE)]
    assert text_digest(source) == then["texts"]["k.py"]


@pytest.mark.parametrize("written", sorted(path.parent.name for path in FORMATS.glob("*/trace.json")), indirect=True)
def test_a_cached_and_a_shared_trace_still_answer_to_their_key(written, tmp_path, monkeypatch):
    then = json.loads((written / "trace.json").read_text())
    ((own, _),) = cache.of_expression(Store(), "A @ A + 1", tmp_path, 9)
    (record,) = transact(lambda database: database.execute("SELECT record FROM setups").fetchone())
    setup = cache.DispatchConfig(own.dispatch.device, json.loads(record)["dispatch"])
    job = TraceJob(None, None, None, operands=[Operand("A", [256, 256], "float32")])
    assert cache.key_of("A @ A + 1", job, setup) == own.key == then["key"]
    shutil.copy(written / "trace.json", cache.share(own, tmp_path))
    monkeypatch.setenv("ROOFLENS_HOME", str(tmp_path / "another"))
    ((theirs, is_shared),) = cache.of_expression(Store(), "A @ A + 1", tmp_path, 9)
    assert is_shared and theirs.dispatch.kernels == own.dispatch.kernels and keeps(asdict(theirs), then)


@pytest.mark.parametrize("written", sorted(path.parent.name for path in FORMATS.glob("*/targets.toml")), indirect=True)
def test_a_target_and_its_history(written):
    target = definitions().target("far", "python")
    assert (target.launcher, target.setup) == (("env",), "export A=1")
    (standing,) = act("show", [(SOURCE.with_name("far.py"), None)], targets=["far"]).baselines
    assert (standing.target, standing.baseline.kind, len(standing.history)) == ("far", "best", 1)


def test_a_picked_problem(written, request):
    picked = transact(partial(problems.picked, solution=SOURCE.with_name("solution.py")))
    assert picked == (SOURCE.with_name("problem.py") if int(request.node.callspec.params["written"]) >= 4 else None)
