"""`rooflens hardware`: the devices, their peaks and attributes, and the table of cards."""

from __future__ import annotations

from rooflens.analysis import bandwidth, units
from rooflens.analysis.occupancy import occupancy
from rooflens.analysis.peaks import Peaks
from rooflens.errors import CannotRun
from rooflens.hardware.derived import derive
from rooflens.model.hardware import (
    CardEntry,
    CardsResponse,
    DeviceEntry,
    DevicesResponse,
    OccupancyResponse,
    Peak,
)
from rooflens.service.hardware.architectures import architecture, wanted_architecture
from rooflens.service.hardware.ceilings import CeilingCache, ProbeName
from rooflens.service.hardware.roofs import load_table
from rooflens.service.jobs.runner import Runner
from rooflens.service.requests import AttributesRequest, CardsRequest, DevicesRequest, OccupancyRequest
from rooflens.service.scope import Scope
from rooflens.worker import protocol
from rooflens.worker.protocol import DeviceInfo, Specs, SystemDevice

MEMORY = "memory"


async def list_cards(_request: CardsRequest, _scope: Scope, _runner: Runner) -> CardsResponse:
    return CardsResponse(
        [
            CardEntry(each.card or "", each.arch, each.units, _theoretical(each), list(each.absent), each.notes)
            for each in load_table().cards()
        ]
    )


async def launch_occupancy(request: OccupancyRequest, _scope: Scope, runner: Runner) -> OccupancyResponse:
    if request.block is None or request.regs is None:
        raise CannotRun("Give the launch's threads and registers, as in --arch sm_90 --block 256 --regs 72 --smem 0.")
    arch, _ = architecture(await wanted_architecture(runner))
    return OccupancyResponse(occupancy(arch, request.block, request.regs, request.smem))


async def attributes(request: AttributesRequest, _scope: Scope, runner: Runner) -> DevicesResponse:
    """Lists the devices with their driver attributes. It does not need torch."""
    answer = DevicesResponse()
    inventory, table = await runner.survey(), load_table()
    answer.warnings += inventory.problems
    for each in pick(inventory.devices, request.device):
        device = _device(each, derive(each.kind, each.name, each.specs))
        device.card, device.attributes = table.resolve(each.kind, each.name, each.specs).card, each.attributes
        answer.devices.append(device)
    return answer


async def overview(request: DevicesRequest, scope: Scope, runner: Runner) -> DevicesResponse:
    answer = DevicesResponse()
    inventory, table = await runner.survey(), load_table()
    answer.warnings += inventory.problems
    present, chosen = inventory.devices, None
    try:
        chosen = (await runner.describe()).device
    except CannotRun as error:
        answer.warnings.append(f"Nothing can be measured. {error}")
    if chosen and not any(_is(each, chosen) for each in present):  # torch can see it, but our driver query cannot
        present.insert(0, SystemDevice(chosen.id, chosen.kind, chosen.name, None, chosen.specs or Specs(), {}))
    if chosen and chosen.kind == "cpu" and len(present) > 1 and runner.options.device is None:
        answer.warnings.append(
            f"torch {chosen.torch} cannot use the GPU, so kernels run on the CPU. Install a GPU build."
        )
    for each in pick(present, request.device):
        answer.devices.append(device := _device(each, table.resolve(each.kind, each.name, each.specs)))
        if chosen and _is(each, chosen):
            device.chosen = True
            await _add_measured(device, chosen, await scope.roofs.ceilings(chosen, {}), runner)
    return answer


async def _add_measured(device: DeviceEntry, chosen: DeviceInfo, kept: CeilingCache, runner: Runner) -> None:
    top = bandwidth.main_memory_size(chosen)
    needed: list[ProbeName] = [top, "float32", *["float16"] * (chosen.kind != "cpu")]
    needed += dict.fromkeys(bandwidth.cache_sizes(chosen) if chosen.cache_bytes else ())
    # A device that is not in the table has no other roof to show.
    if device.card is None and (due := [name for name in needed if kept.is_due(name, quiet=True)]):
        try:
            await kept.take(due, runner.measure)
        except CannotRun as error:
            device.notes.append(f"Its ceilings could not be measured: {error}")
    best, threads = kept.best(top), f", {chosen.threads} threads" if chosen.threads else ""
    gbps = best.bandwidths[0].stream_gbps if best.bandwidths else None
    if gbps:
        device.peaks.append(Peak(MEMORY, gbps, "GB/s", "measured", f"torch's streaming ops in main memory{threads}"))
    cached = kept.within(chosen.cache_bytes or 0)
    if chosen.cache_bytes and not cached:
        device.notes.append(
            'Its cache has no roof yet. One is measured for the first kernel with cache="warm" that fits.'
        )
    for point in cached:
        name, source = (
            f"cache, {units.binary_size(point.bytes)}",
            f"torch's streaming ops on data of that size{threads}",
        )
        device.peaks.append(Peak(name, point.stream_gbps, "GB/s", "measured", source))
    for name, rate in best.matmul_tflops.items():
        if rate:
            ridge = 1e3 * rate / gbps if gbps else None
            device.peaks.append(Peak(name, rate, "TFLOP/s", "measured", f"torch's matmul{threads}", ridge))
    if kept.any_busy([top, *best.matmul_tflops]):
        device.notes.append("Measured beside other work, so these may be too low.")
    device.notes += kept.notes


def _is(device: SystemDevice, chosen: DeviceInfo) -> bool:
    return (device.id, device.kind) == (chosen.id, chosen.kind)


def _device(device: SystemDevice, peaks: Peaks) -> DeviceEntry:
    found = (device.id, device.kind, device.name, device.uuid, device.specs)
    # A CPU is not expected to be in the table or to have derived peaks, so omit the notes that say so.
    notes = peaks.notes if peaks.card or device.kind != "cpu" else []
    return DeviceEntry(*found, peaks.card, _theoretical(peaks), notes)


def _theoretical(peaks: Peaks) -> list[Peak]:
    memory = peaks.gbps
    rows = [Peak(MEMORY, memory.value, "GB/s", memory.origin, memory.source)] if memory else []
    for name, rate in peaks.tflops.items():
        ridge = 1e3 * rate.value / memory.value if memory else None
        rows.append(Peak(name, rate.value, "TFLOP/s", rate.origin, rate.source, ridge))
    return rows


def pick(present: list[SystemDevice], wanted: str | None) -> list[SystemDevice]:
    if wanted is None or wanted.lower() == "auto":
        return present
    chosen = [each for each in present if protocol.device_id(wanted) == protocol.device_id(each.id)]
    if not chosen:
        listed = ", ".join(f"{each.id} ({each.name})" for each in present)
        raise CannotRun(f"There is no device {wanted!r} here. Choose one of {listed}.")
    return chosen
