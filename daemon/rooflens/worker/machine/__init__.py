"""What the machine reports of itself. Needs only the standard library: no torch, toolkit or vendor's command."""

from __future__ import annotations

import os

from rooflens.worker.machine import apple, cuda_driver, hip_runtime, processor
from rooflens.worker.machine.driver import DriverProblem
from rooflens.worker.protocol import Inventory, device_id


def inventory() -> Inventory:
    """Initialises the GPU drivers, after which a fork of this process cannot use them."""
    found = Inventory(devices=[], problems=[])
    for accelerators in (cuda_driver.devices, hip_runtime.devices, apple.devices):
        try:
            found.devices += accelerators()
        except DriverProblem as problem:
            found.problems.append(str(problem))
    found.devices.append(processor.device())
    return found


def showing_only(device: str | None) -> dict[str, str]:
    """The variable under which a program takes this device for its first."""
    kind, _, index = device_id(device or "auto").partition(":")
    if kind not in ("cpu", "cuda"):
        return {}
    name = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in os.environ else "CUDA_VISIBLE_DEVICES"
    shown = os.environ.get(name)
    return {name: "" if kind == "cpu" else shown.split(",")[int(index)].strip() if shown else index}
