"""What only a real CUDA or ROCm device can show. Run by `make gpu-check`; without a GPU these fail."""

import subprocess
import sys
from statistics import median

import pytest

from rigs.kernels import kernel
from rigs.paths import CHECKOUT
from rooflens.worker import protocol

pytestmark = pytest.mark.gpu

EXAMPLES = sorted((CHECKOUT / "examples").glob("*.py"))
SMALL = "randn(1024, device='cuda')"
LARGE = "randn(1 << 26, device='cuda')"
SQUARES = "randn(1024, 1024, device='cuda'), randn(1024, 1024, device='cuda')"


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_examples(worker, example):
    for index in range(len(worker.bench(example, index=10**6)["Loaded"].cases)):
        measured = worker.measure(example, index=index)
        assert measured.verdict.correct, measured.verdict.message
        assert (measured.timing.kernel.clock, measured.timing.cache) == ("events", "cold"), measured.notes
        assert measured.work.bytes and measured.work.flops


def test_launch_time_is_not_device_time(measure):
    slow_host = "end = time.perf_counter() + 300e-6\nwhile time.perf_counter() < end: pass\nreturn x + 1"
    series = measure(SMALL, slow_host).timing.kernel
    assert median(series.samples_us) < 100 < 300 <= median(series.host_us)


def test_the_floor_is_a_little_under_the_smallest_real_kernel(measure):
    series = measure(SMALL, "return x + 1").timing.kernel
    assert 0.5 < series.floor_us / median(series.samples_us) < 1.05


def test_another_process_on_the_gpu_is_noted(measure):
    hold = "import torch, sys; torch.ones(1, device='cuda'); print(flush=True); sys.stdin.read()"
    assert not measure(SMALL, "return x + 1").timing.busy
    with subprocess.Popen([sys.executable, "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        measured = measure(SMALL, "return x + 1")
    assert measured.device.kind == "rocm" or any("Another process" in note for note in measured.notes)


def test_a_function_that_synchronises_is_flagged(measure):
    assert any("waits for the device" in note for note in measure(SMALL, "return x.sum().item()").notes)


def test_a_side_stream_is_timed_in_full(measure):
    plain = measure(LARGE, "return x + 1")
    side = measure(LARGE, "with torch.cuda.stream(side): return x + 1", setup="side = torch.cuda.Stream()")
    assert median(side.timing.kernel.samples_us) >= 0.9 * median(plain.timing.kernel.samples_us)
    assert any("another stream" in note for note in side.notes)


def test_a_warm_cache_is_faster_than_a_cold_one(measure):
    cold, warm = (
        measure("randn(1 << 19, device='cuda')", "return x + 1", options=f"cache={c!r}") for c in ("cold", "warm")
    )
    assert median(warm.timing.kernel.samples_us) < median(cold.timing.kernel.samples_us)


def test_tensors_on_the_cpu_are_timed_there(measure):
    measured = measure("randn(1024)", "return x + 1")
    assert (measured.device.kind, measured.timing.kernel.clock) == ("cpu", "host")


def test_a_graph_replay_is_not_counted_as_no_work(measure):
    setup = f"""
    static, graph = {SMALL}, torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph): out = static * 2
    """
    assert measure(SMALL, "static.copy_(x); graph.replay(); return out.clone()", setup=setup).work.flops is None


def test_tf32_is_named(measure):
    body = (
        "torch.set_float32_matmul_precision('high'); c = a @ b; torch.set_float32_matmul_precision('highest'); return c"
    )
    measured = measure(SQUARES, body, "return a @ b", parameters="a, b")
    assert measured.device.kind == "rocm" or "TF32" in measured.verdict.message


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_fused_attention_is_right_and_counted(measure, dtype):
    plain = """
    hidden = torch.ones(128, 128, dtype=torch.bool, device="cuda").triu(1)
    return ((q.float() @ k.float().mT / 8).masked_fill(hidden, -torch.inf).softmax(-1) @ v.float()).to(q.dtype)
    """
    fused = "return F.scaled_dot_product_attention(q, k, v, is_causal=True)"
    arguments = ", ".join([f"randn(2, 4, 128, 64, device='cuda', dtype=torch.{dtype})"] * 3)
    assert measure(arguments, fused, plain, parameters="q, k, v").verdict.correct
    measured = measure(arguments, plain, fused, parameters="q, k, v")
    assert measured.verdict.correct and measured.work.flops == 4 * 8 * 64 * (128 * 129 // 2)


def test_backward_is_restored_and_counted(measure):
    arguments = f"{SQUARES}.requires_grad_()"
    measured = measure(
        arguments, "assert b.grad is None; (a @ b).backward(a)", "(a @ b).backward(a)", parameters="a, b"
    )
    assert measured.verdict.correct and measured.work.matmul_flops == 4 * 1024**3


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return x[torch.tensor([9999], device='cuda')]", "faults late"),
        ("x.new_empty(1 << 42)", "ran out of memory"),
    ],
)
def test_a_fault_does_not_reach_the_next_job(worker, measure, tmp_path, body, message):
    assert message in worker.bench(tmp_path / "k.py", kernel(SMALL, body))["Failed"].message
    assert measure(SMALL, "return x + x", "return x * 2").verdict.correct


def test_large_torch_ops_come_near_the_measured_ceilings(worker, measure):
    ceilings = worker.run(protocol.CeilingsJob("cuda", None, [1 << 30], ["float16", "float32", "tf32"]))["Ceilings"]
    print("\nceilings:", ceilings.bandwidths[-1], ceilings.matmul_tflops)
    add = measure("randn(1 << 27, device='cuda')", "return x + 1")
    assert (
        0.75 < add.work.bytes / median(add.timing.kernel.samples_us) / 1e3 / ceilings.bandwidths[-1].stream_gbps < 1.1
    )
    product = measure("randn(4096, 4096, device='cuda').half()", "return x @ x")
    assert (
        0.6
        < product.work.flops / median(product.timing.kernel.samples_us) / 1e6 / ceilings.matmul_tflops.float16
        < 1.15
    )
