"""What the daemon and a worker say to each other: one JSON object to a line, named by "type".

The daemon imports this module, so it must not import torch.
"""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Union, get_args

HANDSHAKE = b"@@rooflens-worker 1"
BUILD_MODULE = "built_for_tracing"  # the function in a traced expression that makes an nn module ready
TRACED_CALL = "rooflens: traced call"  # the profiler's range around each call that counts
CAPTURE_RANGE = "rooflens-capture"  # the NVTX range that nsys records
REPORT_MARK = "@@rooflens-report"
REPORT, EXPORTED = "report", "exported"  # the folders that a profiler's job sends back

Scalar = Union[bool, int, float, str, None]
CacheMode = Literal["cold", "warm"]
OpKind = Literal["work", "bookkeeping"]
DeviceKind = Literal["cpu", "cuda", "rocm", "mps"]


# Requests. Their fields are plain JSON values, so the worker needs no library to read them.


@dataclass
class LoadTorch:
    """Answered with Ready or Failed. Until then the worker can run only the jobs that need no torch."""


@dataclass
class Survey:
    """List the machine's devices, as their drivers report them."""


@dataclass
class Fingerprint:
    """Say, without importing torch, whether this is still the setup that a trace was cached for."""


@dataclass
class FindTools:
    """List the profilers that are installed."""


@dataclass
class Describe:
    device: str | None = None


@dataclass
class Bench:
    """Load a file and measure case number `index` of those that `lines` and `name` select."""

    path: str
    root: str
    cwd: str
    buffers: dict[str, str]  # text that takes the place of what is on disk, by path
    device: str | None = None
    lines: list[int] | None = None  # first and last
    name: str | None = None
    index: int = 0
    sweep: dict[str, list[Scalar]] = field(default_factory=dict)
    startup_env: dict[str, str] = field(default_factory=dict)
    past: bool = False  # `buffers` are an earlier version, laid over the work tree
    absent: list[str] = field(default_factory=list)  # files which that version did not have
    stamps: dict[str, str] = field(default_factory=dict)  # files that it used, which must still be as they were
    search_path: list[str] = field(default_factory=list)  # folders that stand in for an editable install


@dataclass
class Pair:
    """Time two versions of one case in turns."""

    old: Bench
    new: Bench
    measured_on: str  # the device that the tensors were on
    threshold: float  # the smallest change that matters, as a fraction
    risk: float  # that the interval misses the true ratio
    apart: bool  # each version in a process of its own

    @property
    def startup_env(self) -> dict[str, str]:
        return {} if self.apart else self.new.startup_env


@dataclass
class MeasureCeilings:
    device: str
    threads: int | None
    working_sets: list[int]  # in bytes
    matmul: list[str]  # dtype names, "tf32", "float8" or "float16_acc16"
    startup_env: dict[str, str] = field(default_factory=dict)


@dataclass
class Compile:
    """Compile a file's Triton or CUDA kernels for an architecture, and run none of them."""

    source: Bench
    arch: str
    nvcc_flags: list[str] = field(default_factory=list)
    units: int | None = None  # of the card, where one was named

    @property
    def is_python(self) -> bool:
        return self.source.path.endswith(".py")


@dataclass
class Operand:
    name: str
    shape: list[int]
    dtype: str | None = None
    below: int | None = None  # the bound on an integer tensor's values


@dataclass
class Trace:
    """Profile an expression, or else a decorated kernel or its reference."""

    device: str | None
    warmup: int | None
    runs: int | None
    code: str | None = None  # a lambda that takes the operands
    operands: list[Operand] = field(default_factory=list)
    source: Bench | None = None
    reference: bool = False
    compile: bool = False

    @property
    def startup_env(self) -> dict[str, str]:
        return self.source.startup_env if self.source else {}


@dataclass
class ToolStep:
    """One run of a vendor's tool, in the folder whose files go back."""

    arguments: list[str]
    stdout: str | None = None  # the file that keeps its standard output
    optional: bool = False


@dataclass
class RunTool:
    tool: str
    steps: list[ToolStep]
    report: str | None = None  # what REPORT_MARK stands for


@dataclass
class Profile:
    """Run a decorated kernel, or else a command, under a profiler."""

    tool: str
    arguments: list[str]  # in which REPORT_MARK is the folder for the report
    if_offered: list[str]  # flags to add if the tool's help names them
    source: Bench
    command: list[str]
    calls: int | None = None
    steps: list[ToolStep] = field(default_factory=list)  # that export a binary report
    lock: str | None = None  # for a command; a kernel takes that of the device that it runs on


@dataclass
class Cancel:
    want_stack: bool = False


Job = Union[Survey, Fingerprint, FindTools, Describe, Bench, Pair, MeasureCeilings, Compile, Trace, RunTool, Profile]
Request = Union[Job, LoadTorch, Cancel]


def root_of(job: Request) -> str | None:
    """The folder of the user's own code, for a job that runs some."""
    return getattr(getattr(job, "source", None) or job, "root", None)


def needs_torch(job: Job) -> bool:
    if isinstance(job, Compile):
        return job.is_python
    return not isinstance(job, (Survey, Fingerprint, FindTools, RunTool, Profile))


# Values inside events.


@dataclass
class Location:
    path: str
    line: int


@dataclass
class Specs:
    """What a device says of itself. None where it does not say, or says 0."""

    arch: str | None = None  # sm_90, gfx942 or x86_64
    units: int | None = None  # SMs, compute units or cores
    memory_bytes: int | None = None
    clock_mhz: float | None = None  # the highest
    memory_clock_mhz: float | None = None
    bus_bits: int | None = None
    l2_bytes: int | None = None
    integrated: bool | None = None  # its memory is the host's


@dataclass
class Attached:
    """A device as its driver or the system reports it, whether or not torch can use it."""

    id: str  # as torch would spell it
    kind: DeviceKind
    name: str
    uuid: str | None
    specs: Specs
    attributes: dict[str, Scalar]


@dataclass
class DeviceInfo:
    id: str  # as torch spells it
    kind: DeviceKind
    name: str
    identity: str  # tells this device from every other, whatever its index
    threads: int | None
    cache_bytes: int | None  # of the last level
    torch: str
    runtime: str | None
    specs: Specs | None = None

    @property
    def hardware(self) -> str:
        """The same for two machines of one make, as a cluster's nodes or a CI service's runners are."""
        return f"{self.name}, {self.identity.rpartition('/')[2]}"


@dataclass
class Environment:
    """What, besides the code, a time depends on."""

    device: str  # the one chosen for the job
    prefix: str
    python: str
    packages: dict[str, str]
    variables: dict[str, str]


@dataclass
class Case:
    """One decorated function at one point of its sweep."""

    name: str
    function: str
    line: int
    params: dict[str, Scalar]
    is_one_of_many: bool = False  # its function is marked more than once, as in a loop, so only `name` tells it apart
    has_reference: bool = field(default=False, compare=False)


@dataclass
class Series:
    samples_us: list[float]
    host_us: list[float]  # the time to launch each sample, where the device runs apart from the host
    calls_per_sample: int
    warmup_calls: int
    first_call_us: float
    clock: Literal["host", "events"]
    stopped: Literal["tight", "budget", "iters"]
    settled: bool
    floor_us: float | None = None  # what the clock reads for a kernel that does nothing
    page_faults: float | None = None  # for one call, on the CPU
    system_pct: float | None = None  # of the processor time that the calls took


@dataclass
class Timing:
    kernel: Series
    reference: Series | None
    cache: CacheMode
    restored_inputs: bool
    busy: bool  # other work was seen on the device


@dataclass
class Mismatch:
    output: str
    count: int
    total: int
    first_index: list[int]
    max_abs_error: float | None  # None where it is not finite
    max_rel_error: float | None


@dataclass
class Verdict:
    correct: bool | None
    message: str | None = None
    mismatch: Mismatch | None = None
    location: Location | None = None
    input_sets: int = 0


@dataclass
class Work:
    """What one call has to do. A count that is None has its reason in `unknown`."""

    flops: int | None = None
    bytes: int | None = None
    flops_source: Literal["declared", "counted"] | None = None
    bytes_source: Literal["declared", "counted"] | None = None
    matmul_flops: int | None = None
    updated_bytes: int = 0  # both read and written, so twice in `bytes`
    dtype: str | None = None  # of the arithmetic; "tf32" where float32 matmuls may use it
    peak_tflops: float | None = None
    unknown: str | None = None
    reference_is_torch: bool = False
    written_share: float | None = None  # of the counted bytes
    unit: Literal["matrix", "vector"] = "matrix"  # the fastest that could do it
    half_accumulation: bool = False  # float16 products are summed in float16


@dataclass
class Rung:
    """The best bandwidth seen over a working set of one size."""

    bytes: int
    stream_gbps: float
    update_gbps: float  # in place, counting the read and the write
    ops: dict[str, float] = field(default_factory=dict)  # each probe's own


@dataclass
class Resources:
    """What the compiler made of one GPU kernel. Registers and local memory are for each thread."""

    name: str
    language: Literal["triton", "cuda"]
    arch: str
    path: str | None = None
    line: int | None = None
    registers: int | None = None
    spill_bytes: int | None = None
    local_bytes: int | None = None  # the stack, which holds spills and arrays that are indexed at run time
    shared_bytes: int | None = None
    dynamic_shared: bool = False  # its launch adds to `shared_bytes`
    block: int | None = None  # threads
    config: str | None = None
    autotune: Literal["chosen", "candidate"] | None = None
    launches: int | None = None
    matrix: str | None = None  # the operands of its matrix instructions, named as for MeasureCeilings
    tensor_memory_columns: int | None = None
    waves_per_simd: int | None = None  # on AMD, the most that its registers allow
    # The daemon works these out.
    blocks_per_sm: int | None = None
    occupancy: float | None = None
    limited_by: str | None = None
    block_is_best: bool = False  # no launch was seen, so `block` is the size that does best
    to_raise: list[str] = field(default_factory=list)


@dataclass
class Activity:
    """What one call did."""

    ops: dict[str, int]
    allocated_bytes: int
    resources: list[Resources]
    compiled: bool = False  # by torch.compile, so that these describe the source and not what ran


# Events.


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
    swept: list[str]  # the overridden sweep keys that some case took


@dataclass
class Source:
    """A workspace file that the job has read."""

    path: str
    text: str


@dataclass
class Opaque:
    """A workspace file that the job has read, and whose contents are not passed on."""

    path: str
    stamp: str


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


@dataclass
class Described:
    device: DeviceInfo
    environment: Environment
    dispatch: dict[str, str] = field(default_factory=dict)  # what else decides which kernels torch picks


@dataclass
class Fingerprinted:
    digest: str
    torch_build: str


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
    devices: list[Attached]  # accelerators first, and the CPU last
    problems: list[str]  # a driver that is there but does not answer


@dataclass
class Program:
    name: str
    path: str
    version: str | None


@dataclass
class Toolbox:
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


@dataclass
class Paired:
    old_us: list[float]  # one for each round of turns
    new_us: list[float]
    biased: bool  # each had memory of its own, and where that lies can make one faster
    old_activity: Activity | None = None
    new_activity: Activity | None = None


@dataclass
class Ceilings:
    rungs: list[Rung]
    matmul_tflops: dict[str, float | None]  # None where the device has no such matmul
    busy: bool = False


@dataclass
class Compiled:
    resources: list[Resources]
    compiler: str  # with its version
    failures: list[Failed] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass
class Ended:
    """Always the last event of a job."""

    returncode: int
    frames: list[Location]  # where it crashed or was stopped, outermost first
    signal: str | None = None  # the name of the one that killed it: numbers differ between systems


_Progress = Union[Ready, Stage, Output, Loaded, Source, Opaque, Restart, Ended]
_Answer = Union[Failed, Inventory, Toolbox, Fingerprinted, Described, Measured, Paired, Ceilings, Compiled, Traced]
Event = Union[_Progress, _Answer, Captured, ToolRan]

_REQUESTS: dict[str, type[Request]] = {kind.__name__: kind for kind in get_args(Request)}


def device_id(spelling: str) -> str:
    """One spelling for each device: `rocm`, `0` and `cuda` are all cuda:0."""
    kind, _, index = (f"cuda:{spelling}" if spelling.isdigit() else spelling.lower()).partition(":")
    return "cpu" if kind == "cpu" else f"{'cuda' if kind in ('rocm', 'hip') else kind}:{index or 0}"


def lock_name(kind: str, uuid: str | None) -> str:
    return f"gpu-{uuid}" if kind in ("cuda", "rocm") else kind


def encode(message: Any) -> bytes:
    """One of these messages, or of those in `carriage`."""
    return json.dumps({"type": type(message).__name__, **asdict(message)}).encode() + b"\n"


def decode_request(line: bytes) -> Request:
    fields: dict[str, Any] = json.loads(line)
    kind = _REQUESTS[fields.pop("type")]
    fields.update({name: Bench(**fields[name]) for name in ("old", "new", "source") if fields.get(name)})
    if kind is Trace:
        fields["operands"] = [Operand(**each) for each in fields["operands"]]
    if "steps" in fields:
        fields["steps"] = [ToolStep(**each) for each in fields["steps"]]
    return kind(**fields)
