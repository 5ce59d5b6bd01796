"""Runs a case that was written for a GPU on the CPU. Only the user's code sees fake CUDA: the judge does not."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from rooflens.worker.devices import Device
from rooflens.worker.devices.fake_card import FakeCard
from rooflens.worker.devices.fake_cuda import FakeCuda
from rooflens.worker.failures import UsageError, summarize
from rooflens.worker.loading.benchmark import Benchmark, LoadedCase
from rooflens.worker.loading.imports import when_imported
from rooflens.worker.protocol import RAN_ON_HOST

_GPU_ONLY = re.compile(
    r"from the 'CPU' backend|ATen_cuda|not implemented for '|not compiled with CUDA|no NVIDIA driver|No CUDA GPUs"
    r"|CUDA_HOME|libcu\w*\.so|libnv\w*\.so|cudaError|CUDA_ERROR|No viable backend|No available kernel"
)


@cache
def fake_cuda() -> FakeCuda:
    """The process's one, which is set up at the first call."""
    os.environ["TRITON_INTERPRET"] = "1"
    gpu = FakeCuda(FakeCard.h100())
    gpu.skip_compilation()
    when_imported("triton", lambda triton: triton.runtime.driver.set_active(gpu.card.triton_driver()))
    return gpu


def is_active() -> bool:
    return fake_cuda.cache_info().currsize > 0


def load(load_cases: Callable[[], list[LoadedCase]]) -> list[LoadedCase]:
    with fake_cuda():
        return [replace(each, build=each.build and partial(_build, each.build)) for each in load_cases()]


def notes() -> list[str]:
    return [RAN_ON_HOST] if is_active() and fake_cuda().was_used else []


def uncompiled_calls() -> int:
    return fake_cuda().uncompiled_calls if is_active() else 0


def require_real_run(interpreted_launches: int, action: str) -> None:
    if interpreted_launches:
        raise UsageError(f"With no GPU, Triton runs under its interpreter, so there is nothing to {action}.")
    if uncompiled_calls():
        raise UsageError(f"With no GPU, this code's torch.compile is left out, so there is nothing to {action}.")


def missing_feature(error: BaseException) -> str | None:
    """Says so if the error comes from something that only a GPU has."""
    message = summarize(error)
    if is_active() and _GPU_ONLY.search(message):
        cause = message.splitlines()[0].partition(". ")[0]
        return f"It uses something that needs a GPU ({cause}). Benchmark it on one."
    return None


def _build(build: Callable[[Device], Benchmark], device: Device) -> Benchmark:
    gpu = fake_cuda()
    with gpu:
        benchmark = build(device)
    for name, function in benchmark.user_functions().items():
        setattr(benchmark, name, (gpu.within_if_needed if name in ("function", "ref") else gpu.within)(function))
    return benchmark
