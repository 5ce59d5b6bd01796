"""Small profiler reports, built in code, and the means to read them as the command does."""

import contextlib
import csv
import io
import sqlite3
import subprocess
from decimal import Decimal

from rigs import nsight
from rooflens.model.profile_responses import ProfileResponse
from rooflens.profilers import exports, reading
from rooflens.service.profile.result import add_profile


def read_with_tools(path, scratch):
    if (tool := reading.tool_for(path)) is None:
        return reading.read(path)
    for step in exports.steps(tool, str(path)):
        program = getattr(nsight, tool)()
        done = subprocess.run([program, *step.arguments], cwd=scratch, capture_output=True, check=not step.optional)
        if step.stdout:
            (scratch / step.stdout).write_bytes(done.stdout)
    return exports.read_exported(tool, scratch)


def answered(profile, old=None):
    answer = ProfileResponse()
    add_profile(answer, profile, old, old and "old.csv")
    return answer


def as_csv(rows, delimiter=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n", **options).writerows(rows)
    return text.getvalue()


def saved(folder, content, name="report"):
    """`content` is rows, text or bytes."""
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    text = as_csv(content) if isinstance(content, list) else content
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def _cells(line):
    return line.split(",")


SECRET = "hunter2"
SCALE, ADD = "void ns::scale<(int)4, (bool)1>(const T1 *, int)", "add"
T0 = 2**53 + 1  # a double cannot tell the nanoseconds of such a time apart

NSYS_SUMMARY = [
    ["Time (%)", "Total Time (ns)", "Instances", "Avg (ns)", "Name"],
    [75.0, 3_703_701, 1_234, 3001.4, SCALE],
    [25.0, 1_234_567, 2, 617283.5, ADD],
]
NSYS_TRACE = [
    _cells(
        "Start (ns),Duration (ns),GrdX,GrdY,GrdZ,BlkX,BlkY,BlkZ,Reg/Trd,StcSMem (MB),DymSMem (MB),Bytes (MB),Device,Name"
    ),
    [1_000_001, 5_952, *[""] * 9, 4.194, "Test GPU (0)", "[CUDA memcpy Host-to-Device]"],
    [2_000_001, 1_056, *[""] * 9, Decimal("0.000"), "Test GPU (0)", "[CUDA memset]"],
    [3_000_001, 2_272, 2_048, 2, 1, 256, 1, 1, 16, Decimal("0.000"), 0.049, "None", "Test GPU (0)", SCALE],
]
_NCU_HEADER = ["ID", "Process ID", "Kernel Name", "Block Size", "Grid Size", "CC"]
NCU_DETAILS = [
    [
        *_NCU_HEADER,
        "Section Name",
        "Metric Name",
        "Metric Unit",
        "Metric Value",
        "Rule Name",
        "Rule Type",
        "Rule Description",
        "Estimated Speedup Type",
        "Estimated Speedup",
    ],
    *(
        [launch, 77, SCALE, "(256, 1, 1)", "(1024, 2, 1)", "8.6", "Section", *cells]
        for launch, unit, time, memory in ((0, "usecond", 3.5, 80.5), (1, "ns", 10_500, 40.5))
        for cells in (
            ["Duration", unit, time, ""],
            ["gpu__time_duration.sum", unit, time, ""],
            ["Memory Throughput", "%", memory, ""],
            ["Memory Throughput", "Gbyte/second", 1234.56, ""],
            ["Registers Per Thread", "register/thread", 32, ""],
            ["Static Shared Memory Per Block", "byte/block", 4_096, ""],
            ["Dynamic Shared Memory Per Block", "byte/block", 128, ""],
            ["", "", "", "Pipes", "OPT", "Idle pipes.", "local", 98.5],
            ["", "", "", "Roofline", "INF", "For your information.", "", ""],
            ["", "", "", "Stalls", "OPT", f"Stalls in launch {launch}.", "global", 12.5],
            ["", "", "", "Uncoalesced", "OPT", "Strided loads.", "global", 60.25],
        )
    ),
]
NCU_RAW = [
    [*_NCU_HEADER, "device__attribute_display_name", "gpu__time_duration.sum", "dram__bytes_read.sum"],
    [*[""] * 7, "ns", "Mbyte"],
    [0, 77, SCALE, "(256, 1, 1)", "(8, 1, 1)", "9.0", "Test GPU", 234_080, 2.5],
    [1, 77, SCALE, "(256, 1, 1)", "(8, 1, 1)", "9.0", "Test GPU", 1_920, 3.5],
]
NCU_SUMMARY = [
    [*_NCU_HEADER[1:], "Invocations", "Metric Name", "Metric Unit", "Minimum", "Maximum", "Average"],
    [77, ADD, "(64, 1, 1)", "(8, 1, 1)", "8.0", 100, "gpu__time_duration.sum", "nsecond", 1000.5, 3000.5, 2000.25],
]
NCU_TRANSPOSED = [
    ["ID", 0, 1],
    ["Function Name", "scale", ADD],
    ["Demangled Name", SCALE, ADD],
    ["Grid Size", "16384,    2,    1", "    1,    1,    1"],
    ["gpu__time_duration.sum [us]", 741.86, 1.5],
    ["inst_executed [inst]", "171401 {929}", "12 {3}"],
]
_RESOURCES = ["LDS_Block_Size", "Scratch_Size", "VGPR_Count", "Accum_VGPR_Count", "SGPR_Count"]
_SHAPE = [f"{what}_Size_{axis}" for what in ("Workgroup", "Grid") for axis in "XYZ"]
AMD_TRACE = [
    ["Kind", "Agent_Id", "Dispatch_Id", "Kernel_Name", "Start_Timestamp", "End_Timestamp", *_RESOURCES, *_SHAPE],
    ["KERNEL_DISPATCH", "Agent 2", 1, SCALE, T0, T0 + 1_001, 2_048, 16, 12, 4, 32, 64, 2, 1, 1_000, 4, 1],
    ["KERNEL_DISPATCH", "Agent 2", 2, SCALE, T0 + 5_000, T0 + 8_001, 2_048, 16, 12, 4, 32, 64, 2, 1, 1_000, 4, 1],
]
AMD_COPIES = [["Direction", "Start_Timestamp", "End_Timestamp"], ["MEMORY_COPY_HOST_TO_DEVICE", T0, T0 + 7_001]]
AMD_STATS = [
    ["Name", "Calls", "TotalDurationNs", "AverageNs", "Percentage", "MinNs"],
    [SCALE, 2, 4_002, 2001.5, 100.0, 1_001],
]
AMD_AGENTS = [
    ["Node_Id", "Logical_Node_Id", "Agent_Type", "Name", "Product_Name"],
    [0, 0, "CPU", "A CPU", "A CPU"],
    [1, 1, "GPU", "gfx1036", "Idle GPU"],
    [2, 2, "GPU", "gfx950", "unknown"],
]
AMD_LEGACY = [
    _cells(
        "Index,KernelName,gpu-id,grd,wgr,lds,scr,arch_vgpr,sgpr,sig,SQ_WAVES,DispatchNs,BeginNs,EndNs,CompleteNs,DurationNs"
    ),
    [0, ADD, 2, 26_624, 256, 0, 0, 28, 32, "0x0", 1_416, T0 - 500, T0, T0 + 7_841, T0 + 9_000, 7_841],
]


def amd_counters(process=9, **counters):
    """Two dispatches, with each counter's pair of values."""
    header = ["Dispatch_Id", "Process_Id", "Grid_Size", "Kernel_Name", "Workgroup_Size", *_RESOURCES]
    header += ["Counter_Name", "Counter_Value", "Start_Timestamp", "End_Timestamp"]
    return [header] + [
        [dispatch, process, 4_096, SCALE, 128, 2_048, 16, 12, 4, 32, name, value, T0, T0 + 50_001]
        for name, values in counters.items()
        for dispatch, value in enumerate(values)
    ]


SHEETS = {
    "nsys-kern-sum-csv": NSYS_SUMMARY,
    "nsys-gpu-trace-csv": NSYS_TRACE,
    "ncu-details-csv": NCU_DETAILS,
    "ncu-raw-csv": NCU_RAW,
    "ncu-summary-csv": NCU_SUMMARY,
    "ncu-gui-transposed-csv": NCU_TRANSPOSED,
    "rocprofv3-kernel-trace-csv": AMD_TRACE,
    "rocprofv3-counter-csv": amd_counters(SQ_WAVES=(1_024, 2_048), L2CacheHit=(40.5, 60.5)),
    "rocprofv3-kernel-stats-csv": AMD_STATS,
    "rocprofv3-memory-copy-csv": AMD_COPIES,
    "rocprofv3-agent-info-csv": AMD_AGENTS,
    "rocprof-legacy-results-csv": AMD_LEGACY,
}


def amd_json():
    """The launches of AMD_TRACE and the copy of AMD_COPIES, with a counter that has two hardware instances."""

    def dispatch(number, start, duration):
        info = {"agent_id": {"handle": 5}, "kernel_id": 1, "dispatch_id": number}
        info |= {"group_segment_size": 2048, "private_segment_size": 16}
        info |= {"workgroup_size": {"x": 64, "y": 2, "z": 1}, "grid_size": {"x": 1000, "y": 4, "z": 1}}
        return {"start_timestamp": start, "end_timestamp": start + duration, "dispatch_info": info}

    dispatches = [dispatch(1, T0, 1001), dispatch(2, T0 + 5000, 3001)]
    instances = [{"counter_id": {"handle": 3}, "value": value} for value in (10.0, 20.5)]
    symbol = {
        "kernel_id": 1,
        "formatted_kernel_name": SCALE,
        "sgpr_count": 32,
        "arch_vgpr_count": 12,
        "accum_vgpr_count": 4,
    }
    process = {
        "metadata": {"command": [f"--token={SECRET}"]},
        "buffer_records": {
            "kernel_dispatch": dispatches,
            "memory_copy": [{"operation": 2, "start_timestamp": T0, "end_timestamp": T0 + 7001, "bytes": 64}],
        },
        "callback_records": {
            "counter_collection": [{"dispatch_data": each, "records": instances} for each in dispatches]
        },
        "agents": [{"id": {"handle": 5}, "type": 2, "name": "gfx950", "product_name": "unknown"}],
        "counters": [{"id": {"handle": 3}, "name": "SQ_WAVES"}],
        "kernel_symbols": [{"kernel_id": 0, "formatted_kernel_name": ""}, symbol],
    }
    return {"rocprofiler-sdk-tool": [process]}


def database(path, tables, script=""):
    """`tables` has each one's columns and then its rows."""
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript("PRAGMA page_size = 512; PRAGMA synchronous = OFF")
        for name, (columns, *rows) in tables.items():
            connection.execute(f"CREATE TABLE {name} ({', '.join(columns.split())})")
            connection.executemany(f"INSERT INTO {name} VALUES ({', '.join('?' * len(columns.split()))})", rows)
        connection.executescript(script)
    return path


_SHAPE_COLUMNS = " ".join(f"{what}_size_{axis}" for what in ("grid", "workgroup") for axis in "xyz")
ROCPD = {  # the same run as amd_json()
    "rocpd_info_process_a1": ["id environment", (1, f"TOKEN={SECRET}")],
    "rocpd_info_agent_a1": ["id type name product_name", (0, "CPU", "A CPU", "A CPU"), (2, "GPU", "gfx950", "unknown")],
    "rocpd_info_kernel_symbol_a1": [
        "id display_name sgpr_count arch_vgpr_count accum_vgpr_count",
        (1, SCALE, 32, 12, 4),
    ],
    "rocpd_kernel_dispatch_a1": [
        f"event_id kernel_id agent_id start end group_segment_size private_segment_size {_SHAPE_COLUMNS}",
        (1, 1, 2, T0, T0 + 1001, 2048, 16, 1000, 4, 1, 64, 2, 1),
        (2, 1, 2, T0, T0 + 3001, 2048, 16, 1000, 4, 1, 64, 2, 1),
    ],
    "rocpd_info_pmc_a1": ["id name", (3, "SQ_WAVES")],
    "rocpd_pmc_event_a1": ["event_id pmc_id value", (1, 3, 10.0), (2, 3, 10.0), (1, 3, 20.5), (2, 3, 20.5)],
    "rocpd_string_a1": ["id string", (1, "MEMORY_COPY_HOST_TO_DEVICE")],
    "rocpd_memory_copy_a1": ["start end name_id size", (T0, T0 + 7001, 1, 64)],
}
_PROCESS = 77 << 24
NSYS_EXPORT = {
    "StringIds": ["id value", (1, SCALE), (2, "step"), (3, f"the program printed {SECRET}")],
    "TARGET_INFO_SYSTEM_ENV": ["name value", ("DeviceEnvironment", f"TOKEN={SECRET}")],
    "TARGET_INFO_GPU": ["id cuDevice name", (0, 0, "Idle GPU"), (1, 1, "Busy GPU")],
    "TARGET_INFO_CUDA_DEVICE": ["gpuId cudaId pid", (1, 0, 77)],
    "CUPTI_ACTIVITY_KIND_KERNEL": [
        "start end deviceId globalPid demangledName gridX gridY gridZ blockX blockY blockZ registersPerThread staticSharedMemory dynamicSharedMemory",
        (100, 200, 0, _PROCESS, 1, 1, 1, 1, 32, 1, 1, 16, 0, 0),
        (300, 1200, 0, _PROCESS, 1, 8, 2, 1, 64, 1, 1, 16, 1024, 128),
    ],
    "CUPTI_ACTIVITY_KIND_MEMCPY": ["start end copyKind bytes", (0, 50, 1, 4096), (60, 70, 1, 4)],
    "NVTX_EVENTS": [
        "start end eventType text textId domainId globalTid",
        (0, None, 75, "lib", None, 1, _PROCESS),
        (1, 11, 59, None, 2, 0, _PROCESS),
        (20, 40, 59, "step", None, 0, _PROCESS + 1),
        (1, 6, 60, "step", None, 1, _PROCESS + 1),
        (7, None, 34, "a mark", None, 0, _PROCESS),
        (8, None, 59, "never closed", None, 0, _PROCESS),
    ],
}
