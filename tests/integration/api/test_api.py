"""`rooflens.run`, `measure` and `check`: under pytest, in a script and in a Jupyter kernel."""

import os
import random
import signal
import subprocess
import sys

import numpy
import pytest
import torch
from jupyter_client.manager import start_new_kernel

import rooflens
from rigs.kernels import kernel
from rigs.lsp import PATIENCE
from rigs.targets import Hang, gone

QUICK = {"warmup": 0, "iters": 3}
INTERPRETED = """
import os
os.environ["TRITON_INTERPRET"] = "1"
import rooflens, torch, triton, triton.language as tl
from triton.runtime.interpreter import GridExecutor

@triton.jit
def double(x, y, BLOCK: tl.constexpr):
    tl.store(y + tl.arange(0, BLOCK), 2 * tl.load(x + tl.arange(0, BLOCK)))

def launch(x):
    double[(1,)](x, y := torch.empty_like(x), 64)
    return y

before = GridExecutor.__call__
for n in (64, 40):
    result = rooflens.measure(launch, args=lambda: (torch.randn(n),), ref=lambda x: 2 * x)
    print(result.status, result.median_us, GridExecutor.__call__ is before)
"""


def matrix(n=64):
    return (torch.randn(n, n),)


def softmax(x):
    return x.exp() / x.exp().sum(-1, keepdim=True)


def reference(x):
    return x.softmax(-1)


def script(folder, text):
    (folder / "script.py").write_text(text)
    return subprocess.run([sys.executable, "script.py"], cwd=folder, capture_output=True, text=True, timeout=300)


def test_measure_checks_times_and_counts_and_stores_nothing(home):
    result = rooflens.measure(softmax, args=matrix, ref=reference, name="mine", **QUICK)
    assert (result.name, result.function, result.path, result.correct) == ("mine", "softmax", __file__, True)
    assert (result.flops, result.bytes, len(result.samples_us)) == (5 * 64 * 64, 8 * 64 * 64, 3)
    assert result.pct_roofline and result.speedup_vs_ref and result.to_json()["median_us"] == result.median_us
    assert "mine" in repr(result) and "correct" in repr(result) and not home.exists()


def test_measure_reports_a_wrong_or_failing_function():
    wrong = rooflens.measure(lambda x: x.softmax(0), args=matrix, ref=reference, **QUICK)
    assert (wrong.status, wrong.speedup_vs_ref) == ("wrong", None) and wrong.mismatch.count
    failed = rooflens.measure(lambda x: x @ x[:3], args=matrix)
    assert failed.status == "error" and "cannot be multiplied" in failed.message


def test_check_passes_only_what_is_correct():
    assert rooflens.check(softmax, args=matrix, ref=reference, sweep={"n": [3, 64]}).correct
    for function, ref, said in [
        (
            lambda x: x.softmax(0) if len(x) == 3 else softmax(x),
            reference,
            "at n=3 is wrong. .* elements of the result",
        ),
        (softmax, None, "could not be checked. There is no `ref`"),
        (lambda x: 1 / 0, reference, "failed. ZeroDivisionError"),
    ]:
        with pytest.raises(AssertionError, match=said):
            rooflens.check(function, args=matrix, ref=ref, sweep={"n": [64, 3]})


def test_a_mistake_in_the_call_is_raised():
    with pytest.raises(TypeError, match="no keyword reference"):
        rooflens.measure(softmax, args=matrix, reference=reference)
    with pytest.raises(ValueError, match="`args` must be a function"):
        rooflens.check(softmax, args=matrix(), ref=reference)
    with pytest.raises(ValueError, match="one result"):
        rooflens.measure(softmax, args=matrix, sweep={"n": [1, 2]})
    with pytest.raises(TypeError, match="no keyword sweeps"):
        rooflens.run("k.py", sweeps="n=1")


@pytest.mark.parametrize("call", [rooflens.measure, rooflens.check])
@pytest.mark.parametrize("fails", [False, True])
def test_the_callers_state_is_left_as_it_was(call, fails):
    layer, held = torch.nn.Linear(8, 8), torch.randn(4, 8)
    layer(held).sum().backward()
    grad = layer.weight.grad

    def state():
        tensors = [torch.get_rng_state(), held, grad]
        settings = [torch.get_num_threads(), torch.is_grad_enabled(), torch.get_default_dtype(), sys.getprofile()]
        process = [dict(os.environ), list(sys.meta_path), len(os.listdir("/proc/self/fd"))]
        return [
            [t.tolist() for t in tensors],
            random.getstate(),
            numpy.random.get_state()[1].tolist(),
            settings,
            process,
        ]

    def step(x):
        os.environ["SET_BY_THE_KERNEL"] = "1"
        torch.set_num_threads(1)
        layer(x.mul_(2)).sum().backward()
        assert not fails

    call(softmax, args=matrix, ref=reference, **QUICK)  # imports may add to sys.meta_path
    before = state()
    try:
        outcome = call(step, args=lambda: (held,), ref=step, **QUICK)
    except AssertionError:
        outcome = None
    assert bool(outcome and outcome.correct) != fails
    assert state() == before and layer.weight.grad is grad


def test_an_interpreted_triton_kernel_is_never_timed(tmp_path):
    done = script(tmp_path, INTERPRETED)
    assert done.stdout.splitlines() == ["ok None True", "wrong None True"], done.stderr


def test_a_script_that_runs_itself(home, tmp_path):
    text = kernel("randn(8)", "return x + x", "return 2 * x")
    done = script(tmp_path, text + "if __name__ == '__main__':\n    print(rooflens.run(__file__, csv='out.csv'))\n")
    assert "correct" in done.stdout and (tmp_path / "out.csv").read_text().count("\n") == 2, done.stderr
    assert "Move the call under" in script(tmp_path, text + "print(rooflens.run(__file__))\n").stdout


def test_an_interrupt_ends_the_job_and_is_raised(home, tmp_path):
    (tmp_path / "k.py").write_text((hang := Hang(tmp_path)).text)
    program = "import rooflens, sys\ntry: rooflens.run('k.py')\nexcept KeyboardInterrupt: print('torch' in sys.modules)"
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as caller:
        processes = hang.started()
        caller.send_signal(signal.SIGINT)
        assert caller.communicate(timeout=PATIENCE)[0] == "False\n" and gone(processes)


def test_in_a_jupyter_kernel_a_result_is_a_table(home, tmp_path, monkeypatch):
    (tmp_path / "k.py").write_text(kernel("randn(8)", "return x + x", "return 2 * x"))
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    manager, client = start_new_kernel(cwd=str(tmp_path), startup_timeout=PATIENCE)

    def cell(code):
        shown = {}
        reply = client.execute_interactive(
            code, timeout=PATIENCE, output_hook=lambda message: shown.update(message["content"].get("data", {}))
        )
        return shown or reply["content"]

    try:
        cell("import rooflens, torch\nmake = lambda: (torch.randn(64),)")
        shown = cell("rooflens.measure(torch.relu, args=make, ref=lambda x: x.clamp(min=0), name='<b>$x$')")
        assert "<td>&lt;b&gt;$x$</td>" in shown["text/html"] and "correct" in shown["text/plain"]
        assert "<td>k</td>" in cell("rooflens.run('k.py')")["text/html"]
        assert "There is no file" in cell("rooflens.run('missing.py')")["text/html"]
        assert cell("rooflens.check(torch.abs, args=make, ref=torch.relu)")["ename"] == "AssertionError"
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
