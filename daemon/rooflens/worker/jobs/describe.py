"""The describe job: the device that kernels would run on, and what decides torch's dispatch there."""

from __future__ import annotations

import torch

from rooflens.worker import devices, environment
from rooflens.worker.protocol import Described, DescribeJob, Emit


def run(job: DescribeJob, _scratch: str, _emit: Emit) -> Described:
    device = devices.open_device(devices.choose(job.device))
    described = device.describe()
    return Described(described, environment.describe(described), _dispatch_settings(device))


def _dispatch_settings(device: devices.Device) -> dict[str, str]:
    switches = [*devices.backend_settings(), torch.get_default_dtype(), torch.are_deterministic_algorithms_enabled()]
    facts = {**environment.dispatch_facts(on_cpu=not device.asynchronous), **device.library_versions()}
    return {**facts, "switches": str(switches), "build": str(torch.version.git_version)}
