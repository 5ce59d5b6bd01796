"""Triton and CUDA kernels as people write them, right and wrong, compiled and run on the GPU."""

import pytest

from rigs.bare_worker import bench_job
from rigs.gpu_kernels import ATTENTION, MATMUL, ROW_SUM, SCALE_CU, SCALE_THROUGH_NVCC
from rooflens.worker import protocol
from rooflens.worker.common.ratios import change, estimate

pytestmark = pytest.mark.gpu


def edited(text, *replacements):
    for old, new in zip(replacements[::2], replacements[1::2]):
        assert old in text
        text = text.replace(old, new)
    return text


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(MATMUL, id="fp16 matmul"),
        pytest.param(edited(MATMUL, "torch.float16", "torch.bfloat16"), id="bf16 matmul"),
        pytest.param(
            edited(MATMUL, "torch.float16", "torch.float32", "right, acc)", "right, acc, input_precision='ieee')"),
            id="fp32 matmul",
        ),
        pytest.param(ATTENTION, id="causal attention"),
        pytest.param(ROW_SUM, id="autotuned atomics"),
    ],
)
def test_right(worker, tmp_path, text):
    measured = worker.measure(tmp_path / "k.py", text)
    assert measured.verdict.correct, measured.verdict.message
    assert measured.timing.kernel.clock == "events" and measured.work.flops and measured.work.bytes


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        pytest.param(edited(MATMUL, "torch.float16", "torch.float32"), "TF32", id="tl.dot's default for fp32"),
        pytest.param(
            edited(MATMUL, "right, acc)", "right, acc); acc = acc.to(tl.float16).to(tl.float32)"), "", id="fp16 sums"
        ),
        pytest.param(edited(MATMUL, "range(0, N, 64)", "range(0, N - 64, 64)"), "", id="a block left out"),
        pytest.param(edited(ATTENTION, ">= columns", "> columns - 2"), "", id="a mask off by one"),
        pytest.param(edited(ROW_SUM, ', reset_to_zero=["out"]', ""), "reset_to_zero", id="autotuned accumulator"),
    ],
)
def test_wrong(worker, tmp_path, text, expected):
    verdict = worker.measure(tmp_path / "k.py", text).verdict
    assert verdict.correct is False and expected in verdict.message


def test_two_versions_in_turns_with_what_the_compiler_did(worker, tmp_path):
    def pair(new, apart=False):
        path = str(tmp_path / "k.py")
        old, new = bench_job(path, {path: ROW_SUM}, past=True), bench_job(path, {path: new})
        events = worker.run(protocol.PairJob(old, new, "cuda", 0.03, 0.01, apart))
        assert "Paired" in events, events
        paired = events["Paired"]
        return change(estimate([b / a for a, b in zip(paired.old_us, paired.new_us)], 0.01), 0.03), paired

    assert [pair(ROW_SUM, apart)[0] for apart in (False, True)] == ["same", "same"]
    verdict, paired = pair(edited(ROW_SUM, "(256, 2048)", "(32, 64)"))
    (old,), (new,) = paired.old_activity.resources, paired.new_activity.resources
    assert verdict == "slower" and (old.launches, new.launches) == (1, 1)
    assert old.registers > 0 and old.spill_bytes == 0 and "BLOCK=64" in new.config and new.autotune == "chosen"


def test_an_unsaved_cuda_file_is_what_runs(worker, tmp_path):
    (tmp_path / "scale.cu").write_text(SCALE_CU)
    assert worker.measure(tmp_path / "k.py", SCALE_THROUGH_NVCC).verdict.correct
    unsaved = {str(tmp_path / "scale.cu"): edited(SCALE_CU, "(n + 255) / 256", "n / 256")}
    assert "the last" in worker.measure(tmp_path / "k.py", SCALE_THROUGH_NVCC, unsaved).verdict.message
