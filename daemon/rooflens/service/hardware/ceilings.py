"""One device's measured ceilings: from the store, and measured again whenever they may be too low."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from datetime import datetime, timedelta, timezone
from functools import partial
from typing import TypeVar

from rooflens.store import ceilings
from rooflens.store.ceilings import Probe, ProbeValue
from rooflens.store.database import Store, StoreUnavailable, Transaction
from rooflens.worker.protocol import BandwidthPoint, Ceilings, CeilingsJob, DeviceInfo

EAGER_ROUNDS = 3  # re-measure a suspect ceiling at most this many times, then back off so that clicks stay fast
# Noise from other tenants cannot be detected, so even a ceiling that no kernel has beaten is measured again.
REVISITS = tuple(timedelta(minutes=minutes) for minutes in (1, 10, 60, 24 * 60, 7 * 24 * 60))

_T = TypeVar("_T")
Measure = Callable[[CeilingsJob], Awaitable[Ceilings]]
ProbeName = int | str  # a working set in bytes, or a matmul's dtype


class CeilingCache:
    def __init__(self, device: DeviceInfo, env: dict[str, str], store: Store | None) -> None:
        """With no store, ceilings are kept only for the life of this object."""
        self._store = store
        self.notes: list[str] = []
        self._device = device
        self._env = env
        self._key = ceilings.device_key(device, env)
        self._probes: dict[str, Probe] = {}
        self._unsaved: dict[str, Probe] = {}  # probes that could not be written to the store

    async def load(self) -> None:
        self.notes = []
        with self._noting_store():
            self._probes = {**(await self._transact(partial(ceilings.load, key=self._key)) or {}), **self._unsaved}

    async def forget(self) -> None:
        self._probes, self._unsaved = {}, {}
        with self._noting_store():
            await self._transact(partial(ceilings.forget, key=self._key), write=True)

    def probe(self, name: ProbeName) -> Probe | None:
        return self._probes.get(_row(name))

    def any_busy(self, names: Sequence[ProbeName]) -> bool:
        return any(probe and not probe.quiet for probe in map(self.probe, names))

    def is_due(self, name: ProbeName, *, quiet: bool, beaten: bool = False) -> bool:
        probe = self.probe(name)
        if probe is None:
            return True
        age = _now() - datetime.fromisoformat(probe.measured_at)
        if beaten or (quiet and not probe.quiet):
            pause = timedelta(seconds=15 * 2 ** min(probe.rounds - EAGER_ROUNDS, 6))
            if probe.rounds < EAGER_ROUNDS or (quiet and age > pause):
                return True
        return quiet and age > REVISITS[min(probe.rounds, len(REVISITS)) - 1]

    async def take(self, names: Sequence[ProbeName], measure: Measure) -> Ceilings:
        """Measures these probes and stores the best values. Returns this round's own figures."""
        sizes, dtypes = [n for n in names if isinstance(n, int)], [n for n in names if isinstance(n, str)]
        found = await measure(CeilingsJob(self._device.id, self._device.threads, sizes, dtypes, self._env))
        values: dict[str, ProbeValue] = {_row(size): [point] for size, point in zip(sizes, found.bandwidths)}
        values.update(found.matmul_tflops)
        fresh = {row: _merged(self._probes.get(row), value, not found.busy) for row, value in values.items()}
        self._probes.update(fresh)
        self._unsaved.update(fresh)
        with self._noting_store():
            await self._transact(partial(ceilings.save, key=self._key, probes=self._unsaved), write=True)
            self._unsaved = {} if self._store else self._unsaved
        return found

    def best(self, working_set: int | None) -> Ceilings:
        """The bandwidth at this size and at all larger ones, and every matmul rate."""
        own = self.probe(working_set) if working_set else None
        points = list(own.value) if own and isinstance(own.value, list) else []
        values = {row: probe.value for row, probe in self._probes.items()}
        others = [point for value in values.values() if isinstance(value, list) for point in value]
        points += [point for point in others if points and point.bytes >= points[0].bytes and point is not points[0]]
        return Ceilings(points, {row: value for row, value in values.items() if not isinstance(value, list)})

    def within(self, cache_bytes: int) -> list[BandwidthPoint]:
        """The probes that are roofs for data in the cache, smallest first: each is faster than every larger one."""
        points = [point for probe in self._probes.values() if isinstance(probe.value, list) for point in probe.value]
        roofs: list[BandwidthPoint] = []
        for point in sorted(points, key=lambda point: -point.bytes):
            if point.bytes <= cache_bytes and (not roofs or point.stream_gbps > roofs[0].stream_gbps):
                roofs.insert(0, point)
        return roofs

    async def _transact(self, work: Callable[[Transaction], _T], write: bool = False) -> _T | None:
        return await asyncio.to_thread(self._store.transact, work, write=write) if self._store else None

    @contextlib.contextmanager
    def _noting_store(self) -> Iterator[None]:
        try:
            yield
        except StoreUnavailable as error:
            self.notes = [f"Ceilings are not kept between runs: {error}"]


def _row(name: ProbeName) -> str:
    return f"bandwidth {name}" if isinstance(name, int) else name


def _now() -> datetime:
    return datetime.now(timezone.utc)


def _merged(old: Probe | None, value: ProbeValue, quiet: bool) -> Probe:
    """Merges a new measurement into a probe. Noise only lowers a ceiling, so the best of all rounds is kept."""
    if old and isinstance(old.value, float) and not isinstance(value, list):
        value = max(old.value, value or 0.0)
    elif old and isinstance(old.value, list) and isinstance(value, list) and old.value[0].bytes == value[0].bytes:
        value = [_better(old.value[0], value[0])]
    now = _now().isoformat(timespec="seconds")
    return Probe(value, old.rounds + 1, quiet or old.quiet, now) if old else Probe(value, 1, quiet, now)


def _better(one: BandwidthPoint, other: BandwidthPoint) -> BandwidthPoint:
    ops = {op: max(gbps, one.ops.get(op, 0.0)) for op, gbps in other.ops.items()}
    return BandwidthPoint(
        one.bytes, max(one.stream_gbps, other.stream_gbps), max(one.update_gbps, other.update_gbps), ops
    )
