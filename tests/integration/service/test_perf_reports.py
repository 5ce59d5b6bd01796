"""`perf_report` scripts, unedited, through real workers and with no GPU."""

import pytest

from rigs.scripts import BLENDS, DOUBLING, HEAD, INPUTS, KERNEL, SELF_TEST, backward_report, report
from rigs.versions import SPIN, commit, verdict, write
from rooflens.errors import CannotRun
from rooflens.service.requests import BenchRequest, CompileRequest, RecordRequest, TraceRequest

SUBTRACTING = KERNEL.replace(") + tl.load(y", ") - tl.load(y")
MINE = "provider=mine"
TRITON = "provider=triton"


def test_each_size_and_provider_is_a_point_and_nothing_else_runs(bench, tmp_path):
    text = report(head="import matplotlib.pyplot as plt\n" + KERNEL + SELF_TEST, sizes=(300, 512))
    results = bench.all(text + "    open('times.csv', 'w').write('done')\n    plt.show()\n")
    assert [(each.name, each.params, each.correct, each.is_reference) for each in results] == [
        ("compare", {"n": n, "provider": name}, name == "triton" or None, name == "torch")
        for n in (300, 512)
        for name in ("triton", "torch")
    ]
    kernel, reference = results[:2]
    assert kernel.median_us is None and kernel.bytes == 3 * 4 * 300 and kernel.device.kind == "cpu"
    assert reference.median_us and reference.device.kind == "cpu" and "It ran on the CPU" in " ".join(reference.notes)
    assert bench.printed == "" and [each.name for each in tmp_path.iterdir()] == ["k.py"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (report(head=SUBTRACTING), "300 of 300 elements"),
        (report(head=KERNEL.replace("inside), inside)", "inside))")), "tail mask"),
        (backward_report(KERNEL + DOUBLING.replace("contiguous(), 2.0", "contiguous(), 1.0")), "gradient of x"),
        (backward_report(KERNEL + DOUBLING.replace("scale(x, 2.0)", "scale(x, 3.0)")), "300 of 300 elements"),
    ],
    ids=["values", "mask", "gradient", "forward pass of a backward closure"],
)
def test_a_bug_is_caught(bench, text, said):
    result = bench(text, sweep=TRITON)
    assert result.status == "wrong" and said in result.message


def test_a_backward_closure_is_correct(bench):
    assert bench(backward_report(), sweep=TRITON).correct


def test_a_forward_result_with_its_own_rounding_is_no_skipped_update(bench):
    rounded = DOUBLING.replace("return scale(x, 2.0)", "return (scale(x, 2.0) + 30) - 30")
    assert bench(backward_report(KERNEL + rounded), sweep=TRITON).correct


def test_a_sweep_replaces_x_values_args_and_sizes_in_the_function(bench):
    inputs = 'rows = 4096\nx = y = torch.rand(rows, n, dtype=getattr(torch, kind), device="cuda")'
    text = report(inputs=inputs, sizes=(1 << 20,), args={"kind": "float32"})
    result = bench(text, sweep=["n=7", "rows=3", "kind=half", TRITON])
    assert result.correct and result.params == {"n": 7, "rows": 3, "kind": "half", "provider": "triton"}
    assert "float16[3, 7]" in result.inputs[0]


def test_an_argument_that_another_file_passes_to_run_is_asked_for(bench):
    text = report(inputs="x = y = torch.rand(n, dtype=dtype)").replace("compare(n, ", "compare(n, dtype, ")
    assert "--sweep dtype=VALUE" in bench(text, sweep=TRITON).message
    assert bench(text, sweep=["dtype=float16", "provider=torch"]).bytes == 2 * 2 * 300


def test_a_mistaken_option_is_refused(bench):
    with pytest.raises(CannotRun, match="--sweep m had no effect"):
        bench(report(), sweep=["m=3", TRITON])
    assert "It has: triton, torch" in bench(report(), ref="eager").message
    assert "Its providers are triton, torch" in bench(report(), sweep="provider=eager").message


@pytest.mark.parametrize(
    ("providers", "inputs", "said"),
    [
        (BLENDS, INPUTS + "\nif provider == 'torch':\n    y = torch.rand_like(y)", "have different inputs"),
        ({"triton": "blend(x, y)", "torch": "(2 * x + y).sum()"}, INPUTS, "may compute something else"),
        ({"triton": "blend(x, y)", "torch_mul": "x * y"}, INPUTS, "may compute something else"),
        ({"triton": "blend(x, y)", "other": "x + y"}, INPUTS, "only a guess at the reference"),
        ({"triton": "blend(x, y)", "other": "blend(y, x)"}, INPUTS, "No provider here is plain torch"),
        ({"triton": "blend(x, y)", "torch": "x @ y[1:]"}, INPUTS, "RuntimeError"),
    ],
    ids=["inputs", "shape", "name", "guess", "no torch", "reference raises"],
)
def test_a_mismatch_that_proves_nothing_is_unchecked(bench, providers, inputs, said):
    result = bench(report(providers, inputs), sweep=TRITON)
    assert (result.status, result.correct, result.speedup_vs_ref) == ("ok", None, None) and said in result.message


def test_ref_names_the_reference(bench):
    text = report({"triton": "blend(x, y)", "same": "blend(x, y.clone())", "other": "x + y"})
    assert bench(text, sweep=TRITON, ref="same").correct
    assert bench(text, sweep=TRITON, ref="other").status == "wrong"


def test_a_function_that_times_every_provider_gives_each_its_own(bench):
    body = """
    ours, theirs = do_bench(lambda: x + x - y), do_bench(lambda: 2 * x + y)
    ms = theirs if provider == "torch" else ours"""
    assert bench(report({"mine": "", "torch": ""}, head=HEAD, body=body), sweep=MINE).status == "wrong"


def test_a_report_that_a_function_builds_in_a_loop(bench):
    text = """
import argparse, torch
from triton import testing

def run(dtype, options):
    @testing.perf_report([testing.Benchmark(["n"], [options.size], "provider", ["mine", "torch"], ["a", "b"], str(dtype), {})])
    def inner(n, provider):
        x = torch.rand(n, dtype=dtype, device="cuda")
        return testing.do_bench_cudagraph(x.neg if provider == "torch" else lambda: 0 - x)
    inner.run(print_data=True)

def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--size", type=int, default=9)
    for dtype in (torch.float16, torch.float32):
        run(dtype, parser.parse_args())

main()
"""
    results = bench.all(text, sweep=MINE)
    assert [(each.function, each.correct, each.inputs) for each in results] == [
        ("run.inner", True, [f"x: {dtype}[9]"]) for dtype in ("float16", "float32")
    ]


def test_counts_fall_back_on_the_scripts_own_rate(bench):
    opaque = {"mine": "torch.from_numpy(x.numpy() + y.numpy())"}
    result = bench(report(opaque, head=HEAD, label="GB/s", result="12 * n / ms * 1e-6"))
    assert (result.bytes, result.bytes_source) == (3600, "declared")


def test_sizes_too_large_for_the_interpreter_are_skipped_with_one_to_ask_for(bench):
    small, *large = bench.all(report(sizes=(300, 1 << 24, 1 << 40)), sweep=TRITON)
    assert small.correct and [(each.status, each.skipped, each.correct) for each in large] == [("ok", True, None)] * 2
    assert bench(report(), sweep=[large[0].message.partition("--sweep ")[2].split()[0].rstrip(",."), TRITON]).correct


def test_an_edit_is_paired_with_its_baseline(bench, tmp_path):
    def taking(microseconds):
        providers = {"mine": f"spin({microseconds}) or x + x + y", "torch": "spin(400) or 2 * x + y"}
        write(tmp_path, {"k.py": report(providers, head=HEAD + SPIN)})

    def run(**fields):
        return bench.handle(BenchRequest, paths=[tmp_path / "k.py"], sweep=["n=5", MINE], **fields).results[0]

    taking(200)
    assert run().speedup_vs_ref == pytest.approx(2, rel=0.1)
    commit(tmp_path, {})
    taking(600)
    assert verdict(run()) == verdict(run(against="HEAD")) == ("slower", "paired")


def test_trace_profile_and_compile(bench, tmp_path):
    write(tmp_path, {"plain.py": report({"mine": "x + x + y", "torch": "2 * x + y"}, head=HEAD), "k.py": report()})
    trace = bench.handle(TraceRequest, subject=tmp_path / "plain.py", runs=3)
    assert (trace.status, {each.op for each in trace.kernels}) == ("ok", {"aten::add"})
    assert "aten::mul" in {each.op for each in trace.reference.kernels}
    profile = bench.handle(RecordRequest, subject=tmp_path / "plain.py", tool="torch", calls=2)
    assert (profile.error, profile.params) == (None, {"n": 300, "provider": "mine"})
    (compiled,) = bench.handle(CompileRequest, subject=tmp_path / "k.py", arch="sm_90").kernels
    assert compiled.name == "blend_kernel" and compiled.registers
