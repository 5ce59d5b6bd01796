"""The jobs that need torch. Importing this is what warms a worker."""

from __future__ import annotations

import torch

from rooflens.worker import devices, environment, protocol
from rooflens.worker.compiling import triton_aot
from rooflens.worker.jobs import bench, ceilings, pair, trace


def run(request: protocol.Command, scratch: str, emit: bench.Emit) -> None:
    if isinstance(request, protocol.BenchJob):
        bench.run(request, scratch, emit)
    elif isinstance(request, protocol.PairJob):
        pair.run(request, scratch, emit)
    elif isinstance(request, protocol.CeilingsJob):
        emit(ceilings.measure(request, emit))
    elif isinstance(request, protocol.CompileJob):
        emit(triton_aot.run(request, scratch, emit))
    elif isinstance(request, protocol.TraceJob):
        trace.run(request, scratch, emit)
    elif isinstance(request, protocol.DescribeJob):
        device = devices.open_device(devices.choose(request.device))
        described = device.describe()
        emit(protocol.Described(described, environment.describe(described), _dispatch_settings(device)))


def _dispatch_settings(device: devices.Device) -> dict[str, str]:
    switches = [*devices.backend_settings(), torch.get_default_dtype(), torch.are_deterministic_algorithms_enabled()]
    facts = {**environment.dispatch_facts(on_cpu=not device.asynchronous), **device.library_versions()}
    return {**facts, "switches": str(switches), "build": str(torch.version.git_version)}
