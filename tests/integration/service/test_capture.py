"""Capturing a function's real calls, through real workers and commands."""

import importlib.util
import runpy
from pathlib import Path

import pytest
import torch

from rigs.targets import write_targets
from rigs.versions import write
from rooflens.errors import CannotRun
from rooflens.service.requests import CaptureRequest

LIBRARY = """
import dataclasses, enum, functools, torch

class Mode(enum.Enum):
    FAST = 1

@dataclasses.dataclass
class Options:
    mode: Mode
    dtype: torch.dtype

def logged(function):
    @functools.wraps(function)
    def wrapper(*arguments, **keywords):
        return function(*arguments, **keywords)
    return wrapper

@logged
def lookup(table, ids, /, same=None, *more, scale=1.0, **extra):
    return table[ids] * scale

def stream(x):
    yield x
"""
SCRIPT = """
import copy, logging, threading, torch
from zoo.ops import Mode, Options, lookup

torch.manual_seed(0)
SECRET = 0.7236

class Head(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x) * FACTOR

FACTOR = 2
table, ids = torch.full((5000, 8), SECRET).T.contiguous().T, torch.randint(5000, (40, 30))[:, 1:]
torch.save(ids, "ids.pt")
worker = threading.Thread(target=lookup, args=(table[:9], torch.tensor([8, -1])))
worker.start()
worker.join()
for _ in range(3):
    lookup(table, ids, table, [SECRET] * 20, scale=0.5, options=Options(Mode.FAST, torch.half), log=logging.getLogger(),
           text='a"\\n', layer=copy.deepcopy(torch.nn.Linear(3, 4, bias=False)).eval(), mask=torch.ones(9, 9).tril().bool())
with torch.autocast("cpu"):
    Head(8, 2)(table)
print("trained")
"""


@pytest.fixture
def capture(bench, tmp_path):
    write(
        tmp_path, {"pyproject.toml": "", "lib/zoo/__init__.py": "", "lib/zoo/ops.py": LIBRARY, "lib/train.py": SCRIPT}
    )
    return lambda name, *command, **fields: bench.handle(
        CaptureRequest, subject=f"{tmp_path}/lib/{name}", command=list(command or ["python", "lib/train.py"]), **fields
    )


def test_calls_keep_their_layouts_keywords_and_indices_and_no_floats(capture, bench, tmp_path, monkeypatch):
    answer = capture("zoo/ops.py::lookup")
    source = answer.benchmark.source
    assert (answer.calls, answer.points, "trained" in bench.printed) == (4, [3, 1], True) and "7236" not in source
    assert [result.status for result in bench.all(source)] == ["ok", "ok"]

    monkeypatch.syspath_prepend(tmp_path)
    inputs = runpy.run_path(str(tmp_path / "k.py"))["inputs"]
    first, ids = inputs(1), torch.load(tmp_path / "ids.pt")
    assert first["table"].stride() == (1, 5000) and first["same"] is first["table"] and first["scale"] == 0.5
    assert torch.equal(first["ids"], ids) and first["ids"].stride() == ids.stride() and len(first["more"][0]) == 20
    extra = first["extra"]
    assert (extra["options"].mode.name, extra["options"].dtype, extra["text"]) == ("FAST", torch.half, 'a"\n')
    assert (extra["layer"].weight.shape, extra["layer"].bias, extra["layer"].training) == ((4, 3), None, False)
    assert torch.equal(extra["mask"], torch.ones(9, 9).tril().bool()) and inputs(2)["ids"].tolist() == [8, -1]
    assert extra["log"] is None and any("`extra.log` is None" in warning for warning in answer.warnings)


def test_a_method_of_a_script_with_no_main_guard_is_captured_on_a_target(
    cli, capture, bench, home, sshd, remote_python
):
    write_targets(home, target := sshd.target(remote_python))
    done = cli("capture", "lib/train.py::forward", "--target", target.name, "--", "python", "lib/train.py")
    assert done.returncode == 0 and "trained" in done.stderr and "trained" not in done.stdout
    assert "FACTOR = 2" in done.stdout and "torch.autocast" in done.stdout and "manual_seed" not in done.stdout
    assert bench(done.stdout).status == "ok"


PLAIN = "import sys, time\ndef f(n): pass\nfor n in [*range(300), 999, 999, 999, 0]: f(n)\ntime.sleep(int(sys.argv[1]))\nsys.exit(3)"


@pytest.mark.parametrize(("sleep", "status", "warning"), [(0, 1, "exited with status 3"), (100, 0, "ended after 3 s")])
def test_a_command_that_fails_or_runs_on_keeps_its_calls(capture, tmp_path, sleep, status, warning):
    write(tmp_path, {"lib/plain.py": PLAIN})
    answer = capture("plain.py::f", "python", "lib/plain.py", str(sleep), timeout=3 if sleep else 100)
    assert (answer.exit_status, answer.calls, answer.points) == (status, 304, [3, 2] + [1] * 18)
    assert warning in " ".join(answer.warnings) and "20 most frequent of 301" in answer.benchmark.source


EFFECTS = """
import argparse, dataclasses, torch
from zoo.state import step

@dataclasses.dataclass
class Cache:
    keys: list
    def grow(self, x):
        self.keys.append(x * GAIN[1])

with open("log.txt", "a") as log:
    GAIN = {n: argparse.ArgumentParser().parse_args() and 3 * n for n in range(2)}
    log.write("ran")
x = torch.ones(4, requires_grad=True)
labels = torch.where(torch.rand(300_000) < 0.5, -100, torch.randint(50_000, (300_000,)))
rows = torch.full((8, 8), 0.7236)
step(Cache([]), x * 2, x * 3, labels, [rows.tolist(), list(rows[0].repeat(2).numpy())], rows.bfloat16().repeat(9, 1).view(torch.int16).cumsum(0).short())
"""
STEP = """
def step(cache, x, updated, labels, rows, bits):
    cache.grow(x)
    assert len(cache.keys) == 1 and bool(((labels == -100) | (labels >= 0)).all())
    return (x * updated.mul_(2)).sum().backward()
"""


def test_a_benchmark_repeats_none_of_the_scripts_effects_and_keeps_its_arguments_valid(capture, bench, tmp_path):
    write(tmp_path, {"lib/run-it.py": EFFECTS, "lib/zoo/state.py": STEP})
    source = capture("zoo/state.py::step", "python", "lib/run-it.py").benchmark.source
    assert "GAIN = {0: 0, 1: 3}" in source and "7236" not in source and source.count("VALUES_") == 2
    assert bench(source).status == "ok" and (tmp_path / "log.txt").read_text() == "ran"
    with pytest.raises(CannotRun, match="must keep PYTHONPATH"):
        capture("zoo/state.py::step", "python", "-I", "-c", "pass")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("zoo/ops.py", "Name the function"),
        ("zoo/ops.py::lokup", "Name one of lookup"),
        ("zoo/ops.py::stream", "until it is iterated"),
        ("zoo/ops.py::logged", "never called logged"),
        ("absent.py::f", "There is no file"),
    ],
)
def test_what_cannot_be_captured_says_why(capture, name, cause):
    with pytest.raises(CannotRun, match=cause):
        capture(name, "python", "-c", "pass")


def test_a_lens_on_a_plain_function_saves_a_benchmark_beside_it(connect, tmp_path):
    text = "import torch\ndef f(x): return x\ndef main(): f(torch.ones(2))\nif __name__ == '__main__': main()"
    write(tmp_path, {"net.py": text, "other.py": "def f(x): pass"})
    client = connect()
    for name in ("net.py", "other.py"):
        client.open(tmp_path / name)
    assert [lens["range"]["start"]["line"] for lens in client.lenses(tmp_path / "net.py")] == [1]
    assert client.lenses(tmp_path / "other.py") == []
    client.edit(tmp_path / "net.py", "half = (\n" + text)
    assert [lens["range"]["start"]["line"] for lens in client.lenses(tmp_path / "net.py")] == [2]
    saved = client.press(tmp_path / "net.py", "Capture its calls")["benchmark"]["file"]
    assert (
        saved == str(tmp_path / "bench_f_calls.py")
        and "from net import f" in (tmp_path / "bench_f_calls.py").read_text()
    )

    write(tmp_path, {"main.py": "import torch; torch.nn.functional.glu(torch.ones(2))"})
    library = Path(importlib.util.find_spec("torch").origin).with_name("nn") / "functional.py"
    answer = client.answer("capture", uri=library.as_uri(), function="glu", command="python main.py")
    assert answer["benchmark"]["file"] == str(tmp_path / "bench_glu_calls.py")
