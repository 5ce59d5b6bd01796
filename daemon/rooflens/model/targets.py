"""The responses of `rooflens targets`."""

from __future__ import annotations

from dataclasses import dataclass, field

from rooflens.model.response import TargetResponse


@dataclass
class TargetEntry:
    name: str
    host: str | None = None
    port: int | None = None
    python: str | None = None
    setup: str | None = None
    launcher: list[str] = field(default_factory=list)
    error: str | None = None


@dataclass
class TargetsResponse(TargetResponse):
    file: str | None = None
    targets: list[TargetEntry] = field(default_factory=list)
    ssh_hosts: list[str] = field(default_factory=list)  # in the ssh config, and not yet targets
    added: str | None = None
    edited: str | None = None
    removed: str | None = None


@dataclass
class CheckStep:
    name: str
    ok: bool | None = None  # None: an earlier step stood in its way
    detail: str | None = None


@dataclass
class DeviceChoice:
    id: str
    name: str


@dataclass
class CheckResponse(TargetResponse):
    steps: list[CheckStep] = field(default_factory=list)
    devices: list[DeviceChoice] = field(default_factory=list)
