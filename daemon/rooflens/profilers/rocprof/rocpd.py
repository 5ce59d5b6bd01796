"""Reads rocprofv3's database. The table of processes, which holds the environment, is never opened."""

from __future__ import annotations

from rooflens.profilers.io.database import Database
from rooflens.profilers.rocprof.dispatches import configuration, gpu_name
from rooflens.profilers.table import KernelTable

_DISPATCHES = "rocpd_kernel_dispatch"
_SHAPE = " ".join(f"{what}_size_{axis}" for what in ("grid", "workgroup") for axis in "xyz")


def runs(database: Database) -> list[str]:
    """Lists the processes in the database. Each has its own tables, whose names end in its UUID."""
    return [name.removeprefix(_DISPATCHES) for name in database.tables if name.startswith(_DISPATCHES)]


def read(database: Database) -> KernelTable:
    table = KernelTable("rocpd-sqlite", is_amd=True)
    for run in runs(database):
        _add_counters(database, run, _add_kernels(database, run, table), table)
        copies = list(database.timed_groups(f"rocpd_memory_copy{run}", "name_id", "size"))
        names = database.by_id(f"rocpd_string{run}", "string", (key[0] for key, _, _ in copies))
        for (number,), time, size in copies:
            table.transfer(str(names.get(number, ["MEMORY_COPY"])[0]), time.total, size, time.count)
        for number, kind, *labels in database.rows(f"rocpd_info_agent{run}", "id type product_name name"):
            if kind == "GPU":
                table.device_names[run, number] = gpu_name(*labels)
    return table


def _add_kernels(database: Database, run: str, table: KernelTable) -> dict[int, str]:
    keys = f"kernel_id agent_id group_segment_size private_segment_size {_SHAPE}"
    groups, names = list(database.timed_groups(_DISPATCHES + run, keys)), {}
    columns = "display_name kernel_name sgpr_count arch_vgpr_count accum_vgpr_count"
    symbols = database.by_id(f"rocpd_info_kernel_symbol{run}", columns, (key[0] for key, _, _ in groups))
    for (number, agent, lds, scratch, *shape), time, _ in groups:
        shown, mangled, *registers = symbols.get(number, (None, None))
        if not isinstance(name := shown or mangled, str):
            raise database.damaged("a kernel that ran is not in its table of symbols")
        setup = configuration(shape[:3], shape[3:], [lds, *registers, scratch])
        table.kernels[name].by_configuration[setup].merge(time)
        table.used_devices.add((run, agent))
        names[number] = name
    return names


def _add_counters(database: Database, run: str, kernels: dict[int, str], table: KernelTable) -> None:
    events = f"rocpd_pmc_event{run}"
    if not any(database.rows(events, "event_id", "LIMIT 1")):
        return
    names = dict(database.rows(f"rocpd_info_pmc{run}", "id name"))
    launched = {event: kernels.get(kernel) for event, kernel in database.rows(_DISPATCHES + run, "event_id kernel_id")}
    previous = None
    for event, counter, value in database.rows(events, "event_id pmc_id value", "ORDER BY 1, 2"):
        kernel, name = launched.get(event), names.get(counter)
        if kernel and isinstance(name, str) and isinstance(value, int | float) and abs(value) < 1e100:
            # A counter has a row for each hardware instance, and they add up to one launch's value.
            table.kernels[kernel].counters[name].add(value, weight=previous != (event, counter))
            previous = event, counter
