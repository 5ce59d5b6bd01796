"""Measured ceilings are kept, and one from a noisy moment does not stay too low."""

import sqlite3
from datetime import timedelta

import pytest

from rigs.timed import CPU, H100, MB
from rooflens.analysis.roofline import Timed
from rooflens.errors import CannotRun
from rooflens.service.hardware import ceilings
from rooflens.service.hardware.roofs import Roofs
from rooflens.store.database import Store
from rooflens.worker.protocol import BandwidthPoint, Ceilings, Work


class Machine:
    def __init__(self, home, patch):
        self.home, self.probes, self.now = home, 0, ceilings._now()
        patch.setenv("ROOFLENS_HOME", str(home))
        patch.setattr(ceilings, "_now", lambda: self.now)

    async def click(self, gbps, kernel_gbps=10, busy=False, after=timedelta(0), device=CPU):
        """`gbps` is what a probe would find now."""

        async def measure(job):
            self.probes += 1
            if gbps is None:
                raise CannotRun("No room.")
            return Ceilings([BandwidthPoint(size, gbps, gbps) for size in job.working_sets], {}, busy)

        self.now += after
        timed = Timed(300_000 / kernel_gbps, Work(flops=0, bytes=300 * MB), device, device is H100, busy)
        return await Roofs(Store()).place(timed, {}, measure)

    async def roof(self, *given, **more):
        return (await self.click(*given, **more)).of("measured").gbps


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return Machine(tmp_path, monkeypatch)


async def test_they_are_kept_across_runs(machine):
    assert [await machine.roof(20), await machine.roof(99), machine.probes] == [20, 20, 1]


async def test_one_from_a_busy_time_is_replaced_in_a_quiet_one_however_long_that_lasted(machine):
    assert "may be too low" in (await machine.click(12, busy=True)).notes[0]
    assert [await machine.roof(15, busy=True, after=timedelta(hours=1)) for _ in range(9)] == [12] * 9
    assert (await machine.roof(20), (await machine.click(20)).notes, machine.probes) == (20, [], 2)


async def test_one_that_a_kernel_beats_is_measured_again_at_once_and_then_ever_more_rarely(machine):
    assert (await machine.roof(20), await machine.roof(25, kernel_gbps=24)) == (20, 25)
    assert [await machine.roof(22, kernel_gbps=900) for _ in range(5)] == [25] * 5 and machine.probes == 3
    for _ in range(100):
        await machine.roof(22, kernel_gbps=900, after=timedelta(seconds=10))
    assert machine.probes < 12
    assert await machine.roof(990, kernel_gbps=900, after=timedelta(minutes=20)) == pytest.approx(990)


async def test_one_lowered_by_noise_that_nothing_showed_recovers_by_itself(machine):
    assert await machine.roof(12) == 12
    assert await machine.roof(11, after=timedelta(minutes=2)) == 12
    assert await machine.roof(20, after=timedelta(minutes=11)) == 20


async def test_the_datasheet_stands_when_nothing_can_be_measured(machine):
    placement = await machine.click(None, kernel_gbps=1675, device=H100)
    assert [(roof.basis, roof.pct) for roof in placement.roofs] == [("datasheet", pytest.approx(50))]
    assert "could not be measured: No room." in placement.notes[0] and machine.probes == 1


async def test_the_users_figure_counts_at_once_and_a_broken_file_is_named(machine):
    (machine.home / "hardware.toml").write_text('[cards."H100 SXM"]\ngbps = 2000\n')
    assert (await machine.click(1900, kernel_gbps=1000, device=H100)).roofs[0].pct == pytest.approx(50)
    (machine.home / "hardware.toml").write_text("[cards")
    placement = await machine.click(1900, device=H100)
    assert placement.roofs[0].basis == "measured" and "hardware.toml is not TOML" in placement.notes[0]


async def test_a_newer_store_is_left_alone(machine):
    database = machine.home / "rooflens.sqlite"
    sqlite3.connect(database).execute("PRAGMA user_version = 999").connection.close()
    before = database.read_bytes()
    placement = await machine.click(20)
    assert placement.roofs[0].pct == pytest.approx(50) and str(database) in placement.notes[0]
    assert database.read_bytes() == before
