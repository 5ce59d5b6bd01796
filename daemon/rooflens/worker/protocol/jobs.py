"""What the daemon asks of a worker. Fields are plain JSON values, so the worker needs no library to read them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Union

from rooflens.worker.protocol.recorded_ops import RecordedOp
from rooflens.worker.protocol.values import CaseKind, FakeCudaUse, HazardKind, Scalar

LAST_POINT = -1


@dataclass
class LoadTorch:
    """Answered with Ready or Failed. Until then the worker can run only the jobs that need no torch."""


@dataclass
class SurveyJob:
    """List the machine's devices, as their drivers report them."""


@dataclass
class FingerprintJob:
    """Say, without importing torch, whether this is still the setup that a trace was cached for."""


@dataclass
class FindToolsJob:
    """List the profilers that are installed."""


@dataclass
class DescribeJob:
    device: str | None = None


@dataclass
class SourceTree:
    """The user's code as one job is to see it."""

    root: str
    cwd: str
    buffers: dict[str, str] = field(default_factory=dict)  # text that takes the place of what is on disk, by path
    search_path: list[str] = field(default_factory=list)  # folders that stand in for an editable install
    startup_env: dict[str, str] = field(default_factory=dict)  # what the code sets and torch reads as it starts
    past: bool = False  # `buffers` are an earlier version, laid over the work tree
    absent: list[str] = field(default_factory=list)  # files which that version did not have
    stamps: dict[str, str] = field(default_factory=dict)  # files that it used, which must still be as they were
    links: dict[str, str] = field(default_factory=dict)  # the targets of its symbolic links
    unsent: dict[str, str] = field(default_factory=dict)  # digests of its texts that a target may have of its own
    # A benchmark's version holds more than the files under `root`.
    folders: list[str] = field(default_factory=list)  # whose files are the user's too, such as the repository
    packages: dict[str, list[str]] = field(default_factory=dict)  # their packages and modules, with what each holds
    distributions: list[str] = field(default_factory=list)  # the names that they are installed under
    tracks_outside: bool = False  # whether code from any other folder counts, unless it is an installed library


@dataclass
class Task:
    """A GPU MODE task, as its task.yml gives it."""

    path: str
    modules: dict[str, str]  # the file of each module that its code imports
    submission: str  # the name that the submission is imported by
    suites: dict[str, list[dict[str, Any]]]  # the keywords of each of its "tests" and "benchmarks"


@dataclass
class CaseSelector:
    """Case number `index` of those in a file that `lines` and `name` select."""

    path: str
    kind: CaseKind = "decorator"
    lines: list[int] | None = None  # first and last
    name: str | None = None
    index: int = 0
    sweep: dict[str, list[Scalar]] = field(default_factory=dict)
    problem: str | None = None  # the KernelBench problem's file, if it is not this one
    task: Task | None = None
    ref: str | None = None  # the provider that a perf_report's others are checked against
    fake_cuda: FakeCudaUse = "never"

    @property
    def asks_for_sizes(self) -> bool:
        return any(type(value) is int for values in self.sweep.values() for value in values)


@dataclass
class BenchJob:
    """Check, time and count one case."""

    tree: SourceTree
    selector: CaseSelector
    device: str | None = None
    timeout: float | None = None  # the daemon's, from which the worker knows what is too slow to wait for
    settles_at_once: bool = False  # as the kernel's earlier points did, so that a short warm-up is enough
    process_key: str | None = None  # jobs with the same one may run in turn in one process


@dataclass
class TrialsJob:
    """Look for hazards in one case."""

    tree: SourceTree
    selector: CaseSelector
    device: str | None
    seconds: float  # no trial starts after this
    has_reference: bool  # that the kernel agrees with; otherwise it is held to its own result
    is_thorough: bool = False
    assume: list[HazardKind] = field(default_factory=list)
    first: int = 0  # the trial to start from, after a crash
    interpreter_only: bool = False
    process_key: str | None = None


@dataclass
class PairJob:
    """Time two versions of one case in turns."""

    old: BenchJob
    new: BenchJob
    measured_on: str  # the device that the tensors were on
    threshold: float  # the smallest change that matters, as a fraction
    risk: float  # that the interval misses the true ratio
    apart: bool  # each version in a process of its own
    process_key: str | None = None
    loads_old_first: bool = False  # where they share a process


@dataclass
class RankJob:
    """Time several variants in turns. Its other fields are a PairJob's."""

    variants: list[BenchJob]
    measured_on: str
    threshold: float
    risk: float
    apart: bool


@dataclass
class CeilingsJob:
    device: str
    threads: int | None
    working_sets: list[int]  # in bytes
    matmul: list[str]  # dtype names, "tf32", "float8" or "float16_acc16"
    startup_env: dict[str, str] = field(default_factory=dict)


@dataclass
class CompilePythonJob:
    """Compile the GPU kernels that a file's cases launch or build, and run none of them."""

    tree: SourceTree
    selector: CaseSelector
    arch: str
    units: int | None = None  # of the card, where one was named
    limits: dict[str, int] = field(default_factory=dict)  # the architecture's, by the names of torch's properties


@dataclass
class CompileCudaJob:
    tree: SourceTree
    path: str
    arch: str
    nvcc_flags: list[str] = field(default_factory=list)


@dataclass
class Operand:
    name: str
    shape: list[int]
    dtype: str | None = None
    below: int | None = None  # the bound on an integer tensor's values


@dataclass
class TraceJob:
    """Profile an expression, or else a kernel or its reference."""

    device: str | None
    warmup: int | None
    runs: int | None
    code: str | None = None  # a lambda that takes the operands
    operands: list[Operand] = field(default_factory=list)
    tree: SourceTree | None = None
    selector: CaseSelector | None = None
    reference: bool = False
    compile: bool = False
    values: dict[str, str] = field(default_factory=dict)  # of the names that are no tensors; `code` holds them too


@dataclass
class ToolStep:
    """One run of a vendor's tool, in the folder whose files go back."""

    arguments: list[str]
    stdout: str | None = None  # the file that keeps its standard output
    optional: bool = False


@dataclass
class RunToolJob:
    tool: str
    steps: list[ToolStep]
    report: str | None = None  # what REPORT_MARK stands for


@dataclass
class ProfileJob:
    """Run a kernel, or else a command, under a profiler."""

    tool: str
    arguments: list[str]  # in which REPORT_MARK is the folder for the report
    if_offered: list[str]  # flags to add if the tool's help names them
    tree: SourceTree
    selector: CaseSelector | None
    command: list[str]
    device: str | None = None
    calls: int | None = None
    steps: list[ToolStep] = field(default_factory=list)  # that export a binary report
    lock: str | None = None  # for a command; a kernel takes that of the device that it runs on
    is_on_cpu: bool = False


@dataclass
class CountOpsJob:
    """Count the work of a trace's ops. Nothing runs on a device."""

    ops: list[RecordedOp]


@dataclass
class ExtractOpJob:
    """Write a benchmark of one of a trace's ops."""

    op: RecordedOp
    description: str


@dataclass
class CaptureJob:
    """Run a command, and write a benchmark of the calls that it makes to one function."""

    tree: SourceTree
    path: str
    function: str  # its qualified name
    line: int  # of its first decorator, or else of `def`
    takes_class: bool  # as a classmethod does
    command: list[str]
    folder: str  # where the benchmark will be saved, relative to the tree's root
    seconds: float  # after which the command is ended, and its calls so far are kept
    device: str | None = None
    lock: str | None = None


@dataclass
class Cancel:
    want_stack: bool = False


Job = Union[
    SurveyJob,
    FingerprintJob,
    FindToolsJob,
    DescribeJob,
    BenchJob,
    TrialsJob,
    PairJob,
    RankJob,
    CeilingsJob,
    CompilePythonJob,
    CompileCudaJob,
    TraceJob,
    RunToolJob,
    ProfileJob,
    CountOpsJob,
    ExtractOpJob,
    CaptureJob,
]
Command = Union[Job, LoadTorch, Cancel]


def tree_of(job: Command) -> SourceTree | None:
    """For a job that runs the user's code. Of two versions, the new one's."""
    if isinstance(job, RankJob):
        return job.variants[0].tree
    return job.new.tree if isinstance(job, PairJob) else getattr(job, "tree", None)


def startup_env_of(job: Job) -> dict[str, str]:
    """The variables that the job's own process has to start with."""
    if isinstance(job, CeilingsJob):
        return job.startup_env
    starts_its_own = isinstance(job, (ProfileJob, CaptureJob)) or (isinstance(job, (PairJob, RankJob)) and job.apart)
    tree = tree_of(job)
    return tree.startup_env if tree and not starts_its_own else {}


def process_key_of(job: Command) -> str | None:
    return getattr(job, "process_key", None)


def needs_torch(job: Job) -> bool:
    starts_a_program = isinstance(job, (CompileCudaJob, RunToolJob, ProfileJob, CaptureJob))
    return not (starts_a_program or isinstance(job, (SurveyJob, FingerprintJob, FindToolsJob)))
