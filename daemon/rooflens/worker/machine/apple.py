"""The GPU of Apple silicon, which has no driver library to ask."""

from __future__ import annotations

import platform
import re

from rooflens.worker.machine import processor
from rooflens.worker.protocol import Scalar, Specs, SystemDevice

_PROPERTIES = {"gpu_core_count": "gpu-core-count", "model": "model", "io_class": "IOClass", "generation": "gpu_gen"}


def devices() -> list[SystemDevice]:
    if (platform.system(), platform.machine()) != ("Darwin", "arm64"):
        return []
    registry = processor.command_output("/usr/sbin/ioreg", "-r", "-d", "1", "-w", "0", "-c", "AGXAccelerator")
    attributes: dict[str, Scalar] = {}
    for name, key in _PROPERTIES.items():
        if found := re.search(rf'"{key}" ?= ?(?:(\d+)|"([^"]*)")', registry):
            attributes[name] = int(found[1]) if found[1] else found[2]
    cores = attributes.get("gpu_core_count")
    reported = Specs(
        units=cores if isinstance(cores, int) and cores else None,
        memory_bytes=processor.physical_memory_bytes(),
        integrated=True,
    )
    return [SystemDevice("mps", "mps", gpu_name(), None, reported, attributes)]


def specs() -> Specs | None:
    return next((gpu.specs for gpu in devices()), None)


def gpu_name() -> str:
    return f"{processor.processor_name()} GPU"
