"""Live traces on the CPU, through real workers."""

import json
import os
import subprocess
import sys
import sysconfig
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
import torch

from rigs.kernels import kernel
from rigs.lsp import PATIENCE, wait_for
from rigs.paths import EXAMPLES
from rigs.service import transact
from rooflens.errors import CannotRun
from rooflens.present.terminal.trace import traces
from rooflens.profilers.kineto import live
from rooflens.service.requests import TraceRequest
from rooflens.service.trace import cache

QUICK = ("--warmup", 1, "--runs", 3)
needs_mkl = pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="this torch has no MKL")


@pytest.fixture
def trace(bench):
    def run(expression, cache="off", timeout=240, options=(), **shapes):
        fields = {"warmup": 1, "runs": 3, "cache": cache, "timeout": timeout, **dict(options)}
        return bench.handle(TraceRequest, expression=expression, shapes=shapes, **fields)

    return run


def steps(path):
    return [name for step in path for name in (step.name, *steps(step.children))]


QKV = dict.fromkeys("qkv", "1,4,16,8")


@pytest.mark.parametrize(
    ("expression", "shapes", "ops", "flops"),
    [
        ("torch.matmul(A, B)", {"A": "64,32", "B": "32,16"}, ["aten::mm"], 2 * 64 * 32 * 16),
        ("F.conv2d(x, w, padding=1)", {"x": "4,8,16,16", "w": "8,8,3,3"}, ["aten::convolution"], 2 * 8192 * 72),
        ("F.scaled_dot_product_attention(q, k, v)", QKV, ["aten::_scaled_dot_product_flash_attention_for_cpu"], 32_768),
        ("F.scaled_dot_product_attention(q, k, v, is_causal=True)", QKV, None, 17_408),
        ("F.layer_norm(x, (64,))", {"x": "8,64"}, ["aten::native_layer_norm"], 5 * 512),
        ("x.softmax(dim=-1)", {"x": "8,64"}, ["aten::_softmax"], 5 * 512),
        ("F.embedding(i, W)", {"i": "32:int64", "W": "100,8"}, ["aten::embedding"], 0),
        ("torch.relu(A @ A.T + b)", {"A": "8,4", "b": "8"}, ["aten::add", "aten::mm", "aten::relu"], 512 + 128),
    ],
)
def test_ops_kernels_and_rates(trace, expression, shapes, ops, flops):
    found = trace(expression, **shapes)
    inside = [each for each in found.kernels if each.op]
    assert (found.status, found.flops, found.exit_status) == ("ok", flops, 0)
    assert ops is None or sorted(each.op for each in inside) == ops
    assert all(each.launches == 1 and each.library != "unknown" and each.op in steps(found.path) for each in inside)
    assert found.total_duration_us == pytest.approx(sum(each.duration_us for each in found.kernels))
    assert found.primary_kernel == found.kernels[0] and found.primary_kernel.name in traces(found)
    assert (found.roofline.tflops or 0) == pytest.approx(flops / found.total_duration_us / 1e6)
    assert found.roofline.pct_roofline == pytest.approx(max(found.roofline.pct_memory, found.roofline.pct_compute or 0))


@needs_mkl
def test_each_op_gets_its_own_routine(trace):
    found = trace("(A @ A, D @ D, A @ A, F.conv2d(x, w))", A="64,64", D="64,64:float64", x="8,16,16,16", w="16,16,3,3")
    named = {each.name.split()[0]: (each.library, each.launches) for each in found.kernels if each.op}
    assert named == {"SGEMM": ("MKL", 2), "DGEMM": ("MKL", 1), "convolution": ("oneDNN", 1)}
    assert steps(found.path)[:3] == ["aten::matmul", "aten::mm", "SGEMM"]


@pytest.mark.parametrize(
    ("expression", "shapes", "values"),
    [
        ("W[:, i]", {"W": "900,7"}, "from 0 to 6"),
        ("torch.gather(W, 0, i.long().view(8, 8))", {"W": "5,8"}, "from 0 to 4"),
        ("F.cross_entropy(W, i)", {"W": "64,10"}, "from 0 to 9"),
        ("W.index_add_(0, i, S) + V[i].sum()", {"W": "9,2", "S": "64,2", "V": "3"}, "from 0 to 2"),
        ("i // i", {}, "from 1 to 99"),
        ("F.one_hot(i, 5)", {"i": "64:int64:5"}, "from 0 to 4"),
        ("W[i]", {"W": "64", "i": "64:bool"}, "half true"),
    ],
)
def test_indices_span_what_they_index(trace, expression, shapes, values):
    found = trace(expression, **{"i": "64:int64", **shapes})
    assert found.status == "ok" and any(each.startswith("i:") and each.endswith(values) for each in found.inputs)


@pytest.mark.parametrize(
    ("expression", "shapes", "least", "most"),
    [
        ("F.embedding_bag(i, w)", {"i": "8,4:int64", "w": "100000,64"}, 9_000, 11_000),
        ("F.nll_loss(x, t)", {"x": "64,4K", "t": "64:int64"}, 768, 780),
        ("nn.Linear(64, 32, bias=False)(x)", {"x": "8,64:bfloat16"}, 5632, 5632),
        ("(x.requires_grad_() * 2).sum().backward()", {"x": "100"}, 800, 800),
        ("torch.searchsorted(x, y)", {"x": "1M", "y": "8"}, None, None),
        ("F.interpolate(x, size=(8, 8))", {"x": "1,3,256,256"}, None, None),
    ],
)
def test_bytes_are_those_that_a_call_touches_or_unknown(trace, expression, shapes, least, most):
    found = trace(expression, **shapes)
    assert found.status == "ok" and not {"aten::uniform_", "aten::add_"} & {each.op for each in found.kernels}
    assert least <= found.bytes <= most if least else (found.bytes, found.roofline) == (None, None)


def test_every_call_of_an_in_place_op_sees_the_same_input(trace):
    assert trace("torch._assert(x.add_(9).max() < 16, 'grew') or x", x="64").status == "ok"


def test_a_view_has_no_time_and_work_outside_torch_is_not_hidden(trace):
    view = trace("A.T", A="8,8")
    assert (view.status, view.total_duration_us, view.roofline) == ("ok", None, None) and "no kernel" in view.notes[-1]
    slow = trace("(sum(range(300_000)), A + A)[1]", A="8,8")
    assert slow.primary_kernel.name == "(outside torch's ops)" and slow.total_duration_us == slow.call_us


def test_the_compiled_version_stands_beside_eager(trace):
    found = trace("(A @ A).sin().cos()", options={"compile": True}, A="64,64")
    assert {"aten::sin", "aten::cos"} <= {each.name for each in found.kernels}
    libraries = {each.library for each in found.compiled.kernels if each.op}
    assert "Inductor" in libraries and ("MKL" in libraries) == torch.backends.mkl.is_available()
    assert found.compiled.flops == found.flops and "side by side" in traces(found)


@pytest.mark.parametrize(
    ("expression", "shapes", "status", "cause"),
    [
        ("A @ B", {"A": "2,3", "B": "2,3"}, "error", "cannot be multiplied"),
        ("F.embedding(i, W)", {"i": "4", "W": "9,2"}, "error", "-s idx=512:int64"),
        ("A + 1", {"A": "1M,1M"}, "error", "smaller shapes"),
        ("A + max(iter(int, 1))", {"A": "1"}, "timeout", "--timeout"),
    ],
)
def test_a_failure_is_explained_and_never_kept(trace, expression, shapes, status, cause):
    for _ in range(2):
        found = trace(expression, cache="use", timeout=2 if status == "timeout" else 60, **shapes)
        assert (found.status, found.from_cache, found.exit_status, found.total_duration_us) == (status, False, 1, None)
        assert cause in found.error and ("indices and masks" in found.error) == ("idx" in cause)


def test_what_the_cache_answers_and_what_it_does_not(trace, tmp_path, monkeypatch):
    monkeypatch.setenv("ROOFLENS_HOME", str(tmp_path))
    assert not trace("A.exp()", A="1K").from_cache
    assert transact(lambda db: db.execute("SELECT * FROM traces UNION SELECT *, 0 FROM setups").fetchall()) == []
    first, again = trace("A.exp()", "use", A="1K"), trace(" (A) . exp( )", "use", options={"dtype": "fp32"}, A="1024")
    assert (first.from_cache, again.from_cache, again.kernels) == (False, True, first.kernels)
    assert "From the cache" in traces(again) and again.raw_table is None
    assert "Self CPU" in trace("A.exp()", "use", options={"verbose": True}, A="1K").raw_table
    others = [trace("A.exp()", "use", A=shape) for shape in ("1,1K", "1K:float64")]
    assert not any(each.from_cache for each in [*others, trace("A.exp()", "off", A="1K")])
    fresh = trace("A.exp()", "refresh", A="1K")
    assert not fresh.from_cache and trace("A.exp()", "use", A="1K").total_duration_us == fresh.total_duration_us

    on_h100 = trace("A.exp()", "use", options={"hardware": "h100"}, A="1K")
    assert (on_h100.from_cache, on_h100.hardware, on_h100.roofline.peak_gbps) == (True, "H100 SXM", 3350)
    assert "not on H100 SXM" in on_h100.warnings[0]
    (tmp_path / "hardware.toml").write_text('[cards."H100 SXM"]\ngbps = 1000\n')
    assert trace("A.exp()", "use", options={"hardware": "h100"}, A="1K").roofline.peak_gbps == 1000
    with pytest.raises(CannotRun, match="no card 'h1000'"):
        trace("A.exp()", options={"hardware": "h1000"}, A="1K")


def test_a_trace_taken_beside_other_work_lapses(trace, monkeypatch):
    def as_if_busy(*sent, read=live.read_dispatch):
        return replace(read(*sent), busy=True)

    monkeypatch.setattr(live, "read_dispatch", as_if_busy)
    assert [trace("A.neg()", "use", A="7").from_cache for _ in range(2)] == [False, True]
    monkeypatch.setattr(cache, "BUSY_LIFETIME", timedelta(0))
    assert not trace("A.neg()", "use", A="7").from_cache


def test_one_persons_trace_serves_the_team(trace, tmp_path, monkeypatch):
    monkeypatch.setenv("ROOFLENS_HOME", str(tmp_path / "first"))
    theirs = trace("A.tanh()", "use", options={"share": True}, A="99")
    (file,) = map(Path, theirs.files)
    assert file.parent == tmp_path / ".rooflens/traces" and theirs.device.identity not in file.read_text()
    monkeypatch.setenv("ROOFLENS_HOME", str(tmp_path / "second"))
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    mine = trace("A.tanh()", "use", A="99")
    assert (mine.from_cache, mine.shared, mine.kernels) == (True, True, theirs.kernels) and mine.roofline.pct_roofline

    document = json.loads(file.read_bytes())
    impossible = {**document, "dispatch": {**document["dispatch"], "total_duration_us": -1}}
    for text, cause in ((json.dumps(impossible), "no trace could"), ('{"format": 2}', "newer"), ("{", "not JSON")):
        monkeypatch.setenv("ROOFLENS_HOME", str(tmp_path / cause))
        file.write_text(text)
        again = trace("A.tanh()", "use", A="99")
        assert (again.status, again.from_cache) == ("ok", False) and cause in again.warnings[0]


@pytest.fixture
def own_torch(tmp_path):
    """An interpreter whose torch is links to ours, but for version.py, which logs each import."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    (packages,) = (tmp_path / "env").glob("lib/*/site-packages")
    (packages / "rest.pth").write_text(sysconfig.get_path("purelib"))
    (packages / "torch").mkdir()
    for entry in Path(torch.__file__).parent.iterdir():
        if entry.name not in ("version.py", "__pycache__"):
            (packages / "torch" / entry.name).symlink_to(entry)
    version = packages / "torch/version.py"
    version.write_text(
        Path(torch.version.__file__).read_text() + f"\nopen({str(tmp_path / 'imports')!r}, 'a').write('.')\n"
    )
    return tmp_path / "env/bin/python", version


def test_a_hit_imports_no_torch_and_another_torch_or_setting_is_a_miss(cli, tmp_path, own_torch):
    python, version = own_torch

    def run(**variables):
        arguments = ("trace", "A @ A", "-s", "A=8,8", *QUICK, "--python", python, "--json")
        return cli(*arguments, env={**os.environ, **variables}).json

    assert not run()["from_cache"]
    imports = (tmp_path / "imports").read_text()
    assert run(UNRELATED="1")["from_cache"] and (tmp_path / "imports").read_text() == imports
    assert not run(ATEN_CPU_CAPABILITY="default")["from_cache"]
    version.write_text(version.read_text() + "__version__ = '2.99.0'\n")
    changed = run()
    assert (changed["from_cache"], changed["device"]["torch"]) == (False, "2.99.0")


def test_a_warm_worker_notices_another_torch_too(connect, own_torch):
    python, version = own_torch
    client = connect(settings=lambda _: {"python": str(python)})
    request = {"expression": "-A", "shapes": {"A": [8]}, "warmup": 1, "runs": 3, "show": False}
    assert [client.execute("rooflens.trace", request).result(PATIENCE)["from_cache"] for _ in range(2)] == [False, True]
    version.write_text(version.read_text() + "__version__ = '2.99.0'\n")
    changed = client.execute("rooflens.trace", request).result(PATIENCE)
    assert (changed["from_cache"], changed["device"]["torch"]) == (False, "2.99.0")


def test_a_name_may_be_a_value_and_each_value_has_its_own_trace(trace):
    expression = "torch.softmax(nn.Linear(n, n)(y) * scale, dim=dim, dtype=self.dtype).sum(0, keepdim=keep)"
    given = {"n": 8, "y": "4,8", "scale": "0.5", "self.dtype": "float64", "keep": True}
    first, other, again = (trace(expression, "use", dim=dim, **given) for dim in ("-1", "0", -1))
    assert [(each.status, each.from_cache) for each in (first, other, again)] == [("ok", False)] * 2 + [("ok", True)]
    assert again.inputs == [
        "y: float32[4, 8]",
        "n = 8",
        "scale = 0.5",
        "dim = -1",
        "self.dtype = torch.float64",
        "keep = True",
    ]
    assert "dim = 0" in other.inputs and "aten::uniform_" not in steps(first.path)
    assert "out of range" in trace("y.softmax(dim)", y="4,8", dim="2").error


def test_the_command_line(cli):
    done = cli("trace", "-A.float() @ B", "-s", "A=8,1K", "-s", "B=1K,8", "-d", "A=int8", *QUICK, "--no-cache", "-v")
    said = [line for line in done.stderr.splitlines() if "waiting for another job" not in line]  # another test's
    assert (done.returncode, said) == (0, []) and "int8[8, 1024]" in done.stdout and "Self CPU" in done.stdout
    for arguments, cause in (
        (["A @ B", "-s", "A=2,2"], "B has no shape"),
        (["A", "-s", "2,2"], "NAME=VALUE"),
        (["A", "-s", "A=2", "--runs", "0"], "--runs"),
        (["A", "-s", "A=2", "--device", "cuda"], "no device 'cuda'"),
        (["A", "-s", "A=2", "--runs", "many"], "--runs"),
    ):
        done = cli("trace", *arguments, "--json")
        assert (done.returncode, done.json["schema"], done.json["kernels"]) == (2, 1, []) and cause in done.json[
            "error"
        ]


def test_the_lens_traces_the_unsaved_kernel_beside_its_reference(connect, tmp_path):
    client, path = connect(), tmp_path / "k.py"
    client.open(path, kernel("randn(8, 64)", "e = x.exp(); return e / e.sum(-1, True)", "return x.softmax(-1)"))
    (lens,) = [each["command"] for each in client.lenses(path) if each["command"]["title"] == "Trace PyTorch dispatch"]
    found = client.execute(lens["command"], *lens["arguments"]).result(PATIENCE)
    assert {each["op"] for each in found["kernels"]} - {None} == {"aten::exp", "aten::sum", "aten::div"}
    assert (
        found["reference"]["primary_kernel"]["op"] == "aten::_softmax" and found["flops"] == found["reference"]["flops"]
    )
    assert "reference: " in client.received("window/showMessage")[-1]["message"]


def test_an_interpreted_triton_kernel_has_no_trace_but_its_reference_has(cli):
    pytest.importorskip("triton")
    done = cli("trace", EXAMPLES / "triton_swiglu.py", *QUICK, "--json")
    assert (done.returncode, done.json["total_duration_us"]) == (1, None) and "interpreter" in done.json["message"]
    assert {each["op"] for each in done.json["reference"]["kernels"]} - {None} == {"aten::silu", "aten::mul"}


def test_hovering_a_traced_expression_shows_its_baseline(connect, tmp_path):
    client, path = connect(), tmp_path / "model.py"
    line = "s = 'é😋'; y = torch.nn.functional.softmax( scores, -1 ) + other.abs()"
    client.open(path, f"import torch\n{line}\n")
    at = {"line": 1, "character": line.index("scores") + 2}

    def hover(position):
        return (client.ask("hover", path, position=position) or {}).get("contents", {}).get("value")

    found = client.execute("rooflens.expression", {"uri": path.as_uri(), **at}).result(PATIENCE)
    assert (found["expression"], found["names"], hover(at)) == ("F.softmax(scores, -1)", ["scores"], None)
    request = {"uri": path.as_uri(), "expression": found["expression"], "shapes": {"scores": [8, 64]}, "runs": 3}
    client.execute("rooflens.trace", request).result(PATIENCE)
    assert all(
        part in hover(at) for part in ("PyTorch baseline", "float32\\[8, 64\\]", "softmax (ATen)", "of roofline")
    )
    assert hover({"line": 1, "character": line.index("abs")}) is None


def test_a_trace_can_be_cancelled(connect):
    client = connect()
    running = client.execute("rooflens.trace", {"expression": "A + max(iter(int, 1))", "shapes": {"A": "1"}})
    wait_for(lambda: any("first call" in str(each) for each in client.received("$/progress")))
    assert client.execute("rooflens.cancel").result(PATIENCE)["cancelled"] == 1
    assert "cancelled" in running.result(PATIENCE)["error"]
