"""The only parts of a trace's header that are kept, since the rest can hold the user's environment."""

from __future__ import annotations

import contextlib
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter, ValidationError

from rooflens.model.operations import TraceCard
from rooflens.profilers.table import natural
from rooflens.worker.protocol import RECORDING_FORMAT, RECORDING_KEY, DeviceInfo, Specs

_AMD_KEYS = {"roctracer_version", "hip_runtime_version"}
_AMD_ARCHITECTURES = {(9, 4): "gfx942", (9, 5): "gfx950"}  # the other version numbers each fit several


@dataclass
class Header:
    has_schema: bool = False
    has_amd_key: bool = False
    is_whole_program: bool = False
    is_one_kernel: bool = False  # called by Rooflens, which waits for the device after each call
    was_busy: bool = False
    cpu: DeviceInfo | None = None
    devices: dict[int, dict[str, Any]] = field(default_factory=dict)

    def add(self, key: str, value: Any) -> None:
        self.has_schema |= key == "schemaVersion"
        self.has_amd_key |= key in _AMD_KEYS
        if key == "deviceProperties" and isinstance(value, list):
            for position, device in enumerate(value):
                if isinstance(device, dict) and isinstance(device.get("name"), str):
                    self.devices[device["id"] if isinstance(device.get("id"), int) else position] = device
        elif key == RECORDING_KEY and isinstance(value, dict) and value.get("format") == RECORDING_FORMAT:
            self.is_whole_program = value.get("whole_program") is True
            self.is_one_kernel = value.get("whole_program") is False
            self.was_busy = value.get("busy") is True
            with contextlib.suppress(ValidationError):
                self.cpu = TypeAdapter(DeviceInfo).validate_python(value.get("cpu"))

    def cards(self, used: Collection[int], is_amd: bool) -> list[TraceCard]:
        """The distinct devices that ran something, or else all. AMD's events number devices differently."""
        can_tell = used and not is_amd and self.devices.keys() >= set(used)
        cards = [_card(each, is_amd) for number, each in self.devices.items() if not can_tell or number in used]
        return list({(card.name, card.specs.units): card for card in cards}.values())


def _card(device: dict[str, Any], is_amd: bool) -> TraceCard:
    major, minor, units, memory = (
        natural(device.get(key)) for key in ("computeMajor", "computeMinor", "numSms", "totalGlobalMem")
    )
    arch = None
    if major is not None and minor is not None:
        arch = _AMD_ARCHITECTURES.get((major, minor)) if is_amd else f"sm_{major}{minor}"
    return TraceCard("rocm" if is_amd else "cuda", device["name"], Specs(arch, units, memory))
