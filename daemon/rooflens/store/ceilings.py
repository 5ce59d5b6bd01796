"""Measured ceilings, by device and probe."""

from __future__ import annotations

import contextlib
import json
from dataclasses import dataclass
from datetime import datetime

from pydantic import TypeAdapter, ValidationError

from rooflens.store.database import Transaction
from rooflens.worker.protocol import BandwidthPoint, DeviceInfo

ProbeValue = list[BandwidthPoint] | float | None

_VALUE: TypeAdapter[ProbeValue] = TypeAdapter(ProbeValue)


@dataclass
class Probe:
    value: ProbeValue
    rounds: int  # how many times it has been measured
    quiet: bool  # whether any round had the device to itself
    measured_at: str


def device_key(device: DeviceInfo, env: dict[str, str]) -> str:
    """A key of everything that a ceiling depends on. `env` holds the start-up variables that the kernel's file set."""
    parts = [device.kind, device.name, device.identity, device.threads, device.torch, device.runtime, env]
    return json.dumps(parts, sort_keys=True)


def load(database: Transaction, key: str) -> dict[str, Probe]:
    query = "SELECT probe, value, rounds, quiet, measured_at FROM ceilings WHERE device = ?"
    rows = database.execute(query, (key,)).fetchall()
    probes = {}
    for name, value, rounds, quiet, when in rows:
        with contextlib.suppress(ValidationError, TypeError, ValueError):  # it is measured again and replaced
            datetime.fromisoformat(when)
            probes[name] = Probe(_VALUE.validate_json(value), int(rounds), bool(quiet), when)
    return probes


def forget(database: Transaction, key: str) -> None:
    database.execute("DELETE FROM ceilings WHERE device = ?", (key,))


def save(database: Transaction, key: str, probes: dict[str, Probe]) -> None:
    rows = [
        (
            key,
            name,
            _VALUE.dump_json(probe.value).decode(),
            probe.rounds,
            probe.quiet,
            probe.measured_at,
        )
        for name, probe in probes.items()
    ]
    statement = "INSERT OR REPLACE INTO ceilings VALUES (?, ?, ?, ?, ?, ?)"
    database.executemany(statement, rows)
