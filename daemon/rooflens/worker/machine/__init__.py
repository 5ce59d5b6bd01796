"""What the machine reports of itself. It needs no torch, toolkit or vendor's command.

The drivers are called through ctypes, since a target has nothing installed, pynvml included.
"""

from __future__ import annotations

import os

from rooflens.worker.machine import apple, cuda_driver, hip_runtime, processor
from rooflens.worker.machine.driver import DriverProblem, NoDevice
from rooflens.worker.protocol import Inventory, device_id


def inventory() -> Inventory:
    """Lists the machine's devices. This initialises the GPU drivers, so a later fork cannot use them."""
    found = Inventory(devices=[], problems=[])
    problems: list[DriverProblem] = []
    for accelerators in (cuda_driver.devices, hip_runtime.devices, apple.devices):
        try:
            found.devices += accelerators()
        except DriverProblem as problem:
            problems.append(problem)
    # Container images carry both vendors' libraries. If one vendor has a GPU, the other's lack of one is no error.
    found.problems = [str(each) for each in problems if not (found.devices and isinstance(each, NoDevice))]
    found.devices.append(processor.device())
    return found


def showing_only(device: str | None) -> dict[str, str]:
    """The environment variable that makes this device the only one that a program sees."""
    kind, _, index = device_id(device or "auto").partition(":")
    if kind not in ("cpu", "cuda"):
        return {}
    name = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in os.environ else "CUDA_VISIBLE_DEVICES"
    shown = os.environ.get(name)
    return {name: "" if kind == "cpu" else shown.split(",")[int(index)].strip() if shown else index}
