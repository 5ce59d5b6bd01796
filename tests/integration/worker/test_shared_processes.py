"""The points of a sweep share a process, and none can tell that another has run."""

import re

import pytest

from rigs.kernels import source
from rigs.lsp import is_running, wait_for
from rigs.versions import write


def sweep(body, setup="", points=4):
    return source(f"""
import helper
{setup}
def inputs(n):
    print("point", n, "in", os.getpid())
    return (randn(n),)
# With no work declared no ceiling is measured, which would end the shared processes.
@rooflens.benchmark(args=inputs, ref=lambda x: x * 2, sweep={{"n": range(1, {points + 1})}}, warmup=0, iters=1,
                    flops_per_call=0, bytes_per_call=0)
def k(x):
    {body}
    return x + x
""")


@pytest.fixture
def processes(bench, tmp_path):
    write(tmp_path, {"helper.py": "sizes = set()"})
    return lambda: list(dict.fromkeys(map(int, re.findall(r"point \d+ in (\d+)", bench.printed))))


def test_each_point_has_fresh_modules_and_settings(bench, processes):
    setup = "assert torch.is_grad_enabled() and 'MARK' not in os.environ\ntorch.set_grad_enabled(False)"
    results = bench.all(
        sweep("helper.sizes.add(len(x)); os.environ['MARK'] = '1'; assert len(helper.sizes) == 1", setup)
    )
    assert [each.correct for each in results] == [True] * 4 and str(bench.folder / "helper.py") in bench.sources
    assert len(processes()) == 2  # the first job is the one that finds the sweep
    wait_for(lambda: not any(map(is_running, processes())))


@pytest.mark.parametrize(
    "setup",
    [
        "torch.relu = lambda x: x",
        "import threading; threading.Thread(target=time.sleep, args=(60,), daemon=True).start()",
        "import subprocess; subprocess.Popen(['sleep', '60'])",
        "torch.backends.mkldnn.enabled = False",
        "torch.nn.modules.module.register_module_forward_hook(print)",
    ],
)
def test_a_process_that_cannot_be_put_back_is_not_shared(bench, processes, setup):
    assert all(each.correct for each in bench.all(sweep("pass", setup, points=3))) and len(processes()) == 3


@pytest.mark.parametrize("fault", ["os.abort()", "x = x + 1", "1 / 0"])
def test_a_failure_that_an_earlier_point_caused_is_not_reported(bench, processes, fault):
    body = f"if vars(sys).setdefault('size', len(x)) != len(x): {fault}"
    assert [each.correct for each in bench.all(sweep(body, points=3))] == [True] * 3


def test_a_point_that_crashes_takes_no_other_with_it(bench, processes):
    results = bench.all(sweep("if len(x) == 3: os.abort()"))
    assert [each.status for each in results] == ["ok", "ok", "error", "ok"] and "SIGABRT" in results[2].message


def test_an_edited_sweep_is_compared_and_searched_in_shared_processes(bench, processes):
    bench.all(sweep("pass"))
    bench.printed = ""
    results = bench.all(sweep("time.sleep(0.002); assert x.abs().max() < 50"), check="normal")
    assert all(each.is_slower and each.comparison.method == "paired" and each.trials.ran for each in results)
    assert not any("device's ceilings" in stage for stage in bench.stages)
    assert len(processes()) == 3  # the first point, the rest, and the pairs


def test_a_job_knows_how_many_of_the_workers_own_processes_hold_the_device(bench, processes):
    text = sweep("print('beside', siblings.stopped)", "from rooflens.worker import siblings")
    bench.all(text)
    assert set(re.findall(r"beside (\d)", bench.printed)) == {"0"}
    bench.all(text.replace("x + x", "x * 2"))
    assert set(re.findall(r"beside (\d)", bench.printed)) == {"0", "1"}
