"""Decorated kernels that name CUDA, on a machine with no GPU."""

import pytest

from rigs.kernels import kernel
from rigs.scripts import KERNEL

ON_GPU = 'randn(300, device="cuda")'
ASKS = """
props = triton.runtime.driver.active.utils.get_device_properties(x.device.index)
assert props["multiprocessor_count"] == torch.cuda.get_device_properties(x.device).multi_processor_count
with torch.cuda.device(x.device), torch.cuda.stream(torch.cuda.Stream()):
    return blend(x, x.cuda().to("cuda:0"))
"""


def test_a_launcher_sees_a_gpu_and_the_result_names_the_cpu(bench):
    result = bench(kernel(ON_GPU, ASKS, "return 3 * x", setup=KERNEL))
    assert (result.correct, result.median_us, result.device.kind) == (True, None, "cpu")
    assert "It ran on the CPU" in result.notes[0] and "H100" not in repr(result)


@pytest.mark.parametrize("setup", ["", "import triton"])
def test_plain_torch_that_asks_for_cuda_is_an_error(bench, setup):
    result = bench(kernel(ON_GPU, "return x + x", "return 2 * x", setup=setup))
    assert (result.status, result.median_us) == ("error", None) and "CUDA" in result.message


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("torch.cuda.CUDAGraph()", "captures a CUDA graph"),
        ("torch.cuda.get_device_properties(0).pci_bus_id", "pci_bus_id"),
    ],
)
def test_what_only_a_card_can_do_is_named(bench, line, said):
    result = bench(kernel(ON_GPU, f"{line}\nreturn blend(x, x)", "return 3 * x", setup=KERNEL))
    assert (result.status, result.correct) == ("ok", None) and said in result.message


def test_a_launch_that_would_outlast_the_time_out_is_skipped(bench):
    result = bench(kernel("torch.ones(1 << 26)", "return blend(x, x)", "return 3 * x", setup=KERNEL), timeout=20)
    assert (result.status, result.skipped, result.correct) == ("ok", True, None) and "smaller" in result.message
