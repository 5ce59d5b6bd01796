"""What a worker reports while it runs a job."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Union

from rooflens.worker.protocol.machine_code import MachineCode
from rooflens.worker.protocol.recorded_ops import OpCount
from rooflens.worker.protocol.values import (
    Activity,
    BandwidthPoint,
    CacheMode,
    Case,
    DeviceInfo,
    Environment,
    Hazard,
    Location,
    OpKind,
    OutputSample,
    Resources,
    SystemDevice,
    TaskCheck,
    Timing,
    Verdict,
    Work,
)


@dataclass
class Ready:
    python: str
    python_version: str
    torch: str


@dataclass
class Stage:
    name: str
    waiting: bool = False  # time spent waiting does not count against the time-out


@dataclass
class Output:
    text: str


@dataclass
class Loaded:
    cases: list[Case]


@dataclass
class Source:
    """A workspace file that the job has read."""

    path: str
    text: str


@dataclass
class FileStamp:
    """A file that the job has read, and whose contents are not passed on."""

    path: str
    stamp: str
    is_versioned: bool = True  # false for data that another checkout need not have; it can only make a result stale


@dataclass
class Restart:
    """The file set variables that torch reads as it starts, so the job needs a process that has them."""

    startup_env: dict[str, str]


@dataclass
class Failed:
    message: str
    frames: list[Location] = field(default_factory=list)  # the user's own, outermost first
    traceback: str | None = None
    setup: bool = False  # the interpreter or device is at fault, not a kernel
    out_of_memory: bool = False
    may_need_gpu: bool = False  # there is none, and the code uses Triton: it may run with fake CUDA


@dataclass
class Skipped:
    """The case is too large to check without a GPU."""

    reason: str
    sizes: dict[str, int]
    excess: float  # how many times too large it is


@dataclass
class Described:
    device: DeviceInfo
    environment: Environment
    dispatch: dict[str, str] = field(default_factory=dict)  # what else decides which kernels torch picks


@dataclass
class Fingerprinted:
    digest: str
    torch_build: str
    compilers: str  # a digest of what decides the result of compiling a file


@dataclass
class Routine:
    library: str
    name: str
    calls: int


@dataclass
class OpRoutines:
    op: str
    routines: list[Routine]


@dataclass
class Traced:
    device: DeviceInfo
    inputs: list[str]
    cache: CacheMode
    call_us: float  # timed before the profiler started
    export: str
    table: str
    kinds: dict[str, OpKind]
    log: str  # where the profiler explains its failures
    routines: list[OpRoutines]
    work: Work
    notes: list[str]
    busy: bool


@dataclass
class Inventory:
    devices: list[SystemDevice]  # accelerators first, and the CPU last
    problems: list[str]  # a driver that is there but does not answer


@dataclass
class Program:
    name: str
    path: str
    version: str | None


@dataclass
class InstalledTools:
    node: str
    platform: str
    python: Program
    torch: str | None  # its version
    profilers: list[Program]


@dataclass
class Captured:
    device: DeviceInfo
    calls: int | None  # None where more than these calls was recorded
    notes: list[str]


@dataclass
class ToolRan:
    returncode: int
    log: str  # its last output
    export_failure: str | None
    has_tuned_heap: bool = False


@dataclass
class OpsCounted:
    counts: list[OpCount]


@dataclass
class BenchmarkWritten:
    source: str
    name: str  # of its function
    notes: list[str]
    points: list[int] = field(default_factory=list)  # of a capture: how many calls each stands for
    calls: int = 0  # that were seen, whether or not they have a point


@dataclass
class Measured:
    device: DeviceInfo
    inputs: list[str]
    verdict: Verdict
    timing: Timing | None
    work: Work
    notes: list[str]
    environment: Environment | None = None
    signature: str | None = None  # of everything about the inputs but their tensors' values
    effects: str | None = None  # on the whole process; two versions may share one only if these are known and equal
    activity: Activity | None = None
    not_timed: str | None = None  # why not
    is_reference: bool = False  # the provider that a script's others are checked against
    task_check: TaskCheck | None = None
    input_bytes: int = 0
    output_sample: OutputSample | None = None


@dataclass
class TimedOnly:
    """Sent before checking, so that running out of memory there does not lose the time."""

    measured: Measured


@dataclass
class ProfiledPass:
    """Sent after `Measured`, so that a profiler which crashes loses nothing else."""

    export: str | None  # None if the profiler raised
    log: str  # where it explains its failures


@dataclass
class TrialsPlanned:
    count: int
    left_out: list[str]  # sentences on the trials that do not apply


@dataclass
class TrialStarted:
    number: int
    crash: Hazard | None  # what it means if the process dies now; None while the reference runs


@dataclass
class TrialEnded:
    number: int
    ran: bool  # the reference accepted the input, and it was not skipped
    hazards: list[Hazard] = field(default_factory=list)


@dataclass
class Paired:
    old_us: list[float]  # one for each round of turns
    new_us: list[float]
    biased: bool  # each had memory of its own, and where that lies can make one faster
    old_activity: Activity | None = None
    new_activity: Activity | None = None


@dataclass
class Ranked:
    us: list[list[float]]  # for each variant, its time in each round
    biased: bool


@dataclass
class Ceilings:
    bandwidths: list[BandwidthPoint]
    matmul_tflops: dict[str, float | None]  # None where the device has no such matmul
    busy: bool = False


@dataclass
class CompiledKernel:
    """Sent for each kernel as soon as it is ready, so that a time-out loses only the rest."""

    resources: Resources
    code: MachineCode
    compiler: str  # with its version


@dataclass
class Compiled:
    failures: list[Failed] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    stopped: Failed | None = None  # what ended code that may have needed the results of a skipped launch
    compiler: str | None = None  # that a failure came from


@dataclass
class Reusable:
    """The job has left its process as it found it."""


@dataclass
class Ended:
    """Always the last event of a job."""

    returncode: int
    frames: list[Location]  # where it crashed or was stopped, outermost first
    signal: str | None = None  # the name of the one that killed it: numbers differ between systems
    finished: bool = False  # it did not crash, and was not stopped
    was_shared: bool = False  # its process had run another job, or waited beside one that had


_Progress = Union[Ready, Stage, Output, Loaded, Source, FileStamp, Restart, Reusable, Ended]
_Answer = Union[
    Failed, Inventory, InstalledTools, Fingerprinted, Described, Measured, Paired, Ceilings, Compiled, Traced
]
_Trials = Union[TrialsPlanned, TrialStarted, TrialEnded]
_Profiling = Union[ProfiledPass, Captured, ToolRan, OpsCounted, BenchmarkWritten]
Event = Union[_Progress, _Answer, _Trials, _Profiling, TimedOnly, CompiledKernel, Ranked, Skipped]
Emit = Callable[[Event], None]


def is_setback(event: Event) -> bool:
    """Whether the user's code failed, which can damage a process, and which a damaged process can cause."""
    if isinstance(event, Measured):
        return event.verdict.correct is False
    if isinstance(event, TrialEnded):
        return not all(each.is_hint for each in event.hazards)
    return isinstance(event, Failed)
