"""Keeps traces: in the user's store, and for the team in the project's .rooflens/traces.

A shared file holds figures and names. Nothing in it is ever run.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timedelta, timezone
from functools import cache, partial
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config

from rooflens.config.files import read_json, write_whole
from rooflens.errors import CannotRun, explain_invalid
from rooflens.model.trace import Dispatch
from rooflens.store import traces
from rooflens.store.database import Store, StoreUnavailable
from rooflens.worker.protocol import Described, DeviceInfo, Fingerprinted, TraceJob

FORMAT = 1
FOLDER = Path(".rooflens", "traces")
LARGEST_MB = 8
BUSY_LIFETIME = timedelta(minutes=10)  # a trace recorded on a busy device must not be reused for long
SHORTEST_US, LONGEST_US, MOST_WORK = 1e-4, 1e12, 1 << 80

_REMEDY = "Delete it, or share the trace again."


@with_config(ConfigDict(allow_inf_nan=False))
@dataclass
class TraceRecord:
    format: int
    expression: str
    compiled: bool
    key: str  # covers everything that the trace depends on, except the machine's identity
    dispatch: Dispatch


@dataclass
class DispatchConfig:
    device: DeviceInfo
    dispatch: dict[str, str]


class TraceCache:
    """The cached traces of one interpreter on one machine, in its current configuration."""

    def __init__(
        self, store: Store, fingerprint: Fingerprinted, device: str | None, root: Path, warnings: list[str]
    ) -> None:
        self._store = store
        self._fingerprint = _digest([fingerprint.digest, device])
        self._torch_build = fingerprint.torch_build
        self._root = root
        self._warnings = warnings

    def setup(self) -> DispatchConfig | None:
        with self._warning_of_store(), contextlib.suppress(ValidationError):
            record = self._store.transact(partial(traces.setup, fingerprint=self._fingerprint))
            return _adapter(DispatchConfig).validate_json(record) if record else None
        return None

    def keep_setup(self, described: Described) -> DispatchConfig:
        setup = DispatchConfig(described.device, described.dispatch)
        with self._warning_of_store():
            self._store.transact(
                lambda db: traces.save_setup(db, self._fingerprint, json.dumps(asdict(setup))), write=True
            )
        return setup

    def own(self, key: str, setup: DispatchConfig) -> TraceRecord | None:
        with self._warning_of_store():
            record = _decode(self._store.transact(partial(traces.trace, key=self._own_key(key, setup))))
            return None if record and _has_lapsed(record.dispatch) else record
        return None

    def shared(self, key: str, expression: str) -> TraceRecord | None:
        path = _shared_path(self._root, expression, key)
        try:
            record = _read_shared(path) if path.exists() else None
        except CannotRun as error:
            self._warnings.append(f"A shared trace is left out. {error}")
            return None
        return record if record and (record.key, record.expression) == (key, expression) else None

    def keep(self, record: TraceRecord, setup: DispatchConfig) -> None:
        key, data = self._own_key(record.key, setup), json.dumps(asdict(record)).encode()
        with self._warning_of_store():
            self._store.transact(lambda db: traces.save_trace(db, key, record.expression, data), write=True)

    def _own_key(self, key: str, setup: DispatchConfig) -> str:
        return _digest([key, setup.device.identity, self._torch_build])

    @contextlib.contextmanager
    def _warning_of_store(self) -> Iterator[None]:
        try:
            yield
        except StoreUnavailable as error:
            if (warning := f"Traces are not cached: {error}") not in self._warnings:
                self._warnings.append(warning)


def key_of(expression: str, job: TraceJob, setup: DispatchConfig) -> str:
    """The cache key. Fields are listed explicitly, so that adding one elsewhere does not invalidate stored traces."""
    device = setup.device
    operands = [[each.name, each.shape, each.dtype, each.below] for each in job.operands]
    operands += [[name, value] for name, value in job.values.items()]
    hardware = [device.kind, device.hardware, device.threads, device.cache_bytes]
    software = [device.torch, device.runtime, setup.dispatch]
    return _digest([expression, operands, job.warmup, job.runs, job.compile, hardware, software])


def share(record: TraceRecord, root: Path) -> Path:
    path, device = _shared_path(root, record.expression, record.key), record.dispatch.device
    if Path(os.path.realpath(path)) != Path(os.path.realpath(root)) / path.relative_to(root):
        raise CannotRun(f"{path} lies behind a symbolic link, which a trace is not written through. Remove it.")
    unnamed = replace(device, identity=f"shared/{device.identity.rpartition('/')[2]}")
    text = json.dumps(asdict(replace(record, dispatch=replace(record.dispatch, device=unnamed))), indent=1)
    if len(text) >= LARGEST_MB << 20:
        raise CannotRun(f"The trace is over the limit of {LARGEST_MB} MB for a shared one. Share a smaller part.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CannotRun(f"{path.parent} could not be made: {error.strerror}.") from error
    write_whole(path, text + "\n")
    return path


def has_any(store: Store, root: Path) -> bool:
    with contextlib.suppress(StoreUnavailable):
        return (root / FOLDER).is_dir() or store.transact(traces.has_any, wait=0.2)
    return False


def of_expression(store: Store, expression: str, root: Path, most: int) -> list[tuple[TraceRecord, bool]]:
    """An expression's traces for any shapes and device: the user's, latest first, then the team's (marked True)."""
    found: list[tuple[TraceRecord, bool]] = []
    with contextlib.suppress(StoreUnavailable):
        stored = store.transact(partial(traces.of_expression, expression=expression, most=most), wait=0.2)
        found += [(record, False) for record in filter(None, map(_decode, stored))]
    for path in sorted((root / FOLDER).glob(f"{_digest(expression)[:12]}-*.json"))[:most]:
        with contextlib.suppress(CannotRun):
            record = _read_shared(path)
            if record.expression == expression and all(record.key != own.key for own, _ in found):
                found.append((record, True))
    return found[:most]


def _has_lapsed(found: Dispatch) -> bool:
    return found.busy and datetime.now(timezone.utc) - datetime.fromisoformat(found.measured_at) > BUSY_LIFETIME


def _shared_path(root: Path, expression: str, key: str) -> Path:
    return root / FOLDER / f"{_digest(expression)[:12]}-{key[:16]}.json"


def _read_shared(path: Path) -> TraceRecord:
    document = read_json(path, LARGEST_MB, _REMEDY)
    if isinstance(document, dict) and isinstance(version := document.get("format"), int) and version > FORMAT:
        raise CannotRun(f"{path} was written by a newer Rooflens. Upgrade to use it.")
    try:
        record: TraceRecord = _adapter(TraceRecord).validate_python(document)
    except ValidationError as error:
        raise CannotRun(f"{path} is not as it was written ({explain_invalid(error)[:300]}). {_REMEDY}") from error
    if not _is_sound(record.dispatch):
        raise CannotRun(f"{path} holds figures that no trace could have. {_REMEDY}")
    return record


def _is_sound(found: Dispatch) -> bool:
    parts, work = [kernel.duration_us or 0 for kernel in found.kernels], found.work
    counts = (work.flops or 0, work.bytes or 0, work.updated_bytes)
    return (
        found.status == "ok"
        and all(SHORTEST_US <= time <= LONGEST_US for time in (*parts, found.call_us))
        and abs((found.total_duration_us or 0) - sum(parts)) <= 1e-6 * sum(parts)
        and all(0 <= count <= MOST_WORK for count in counts)
        and 2 * work.updated_bytes <= (work.bytes or 0)
        and work.peak_tflops is None
    )


def _decode(data: bytes | None) -> TraceRecord | None:
    try:
        return _adapter(TraceRecord).validate_json(data) if data else None
    except ValidationError:  # it is traced again and replaced
        return None


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _digest(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
