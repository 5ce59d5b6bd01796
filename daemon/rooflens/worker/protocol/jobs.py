"""What the daemon asks of a worker. Fields are plain JSON values, so the worker needs no library to read them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Union

from rooflens.worker.protocol.values import (
    Scalar,
)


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
class BenchJob:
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
class PairJob:
    """Time two versions of one case in turns."""

    old: BenchJob
    new: BenchJob
    measured_on: str  # the device that the tensors were on
    threshold: float  # the smallest change that matters, as a fraction
    risk: float  # that the interval misses the true ratio
    apart: bool  # each version in a process of its own

    @property
    def startup_env(self) -> dict[str, str]:
        return {} if self.apart else self.new.startup_env


@dataclass
class CeilingsJob:
    device: str
    threads: int | None
    working_sets: list[int]  # in bytes
    matmul: list[str]  # dtype names, "tf32", "float8" or "float16_acc16"
    startup_env: dict[str, str] = field(default_factory=dict)


@dataclass
class CompileJob:
    """Compile a file's Triton or CUDA kernels for an architecture, and run none of them."""

    source: BenchJob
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
class TraceJob:
    """Profile an expression, or else a decorated kernel or its reference."""

    device: str | None
    warmup: int | None
    runs: int | None
    code: str | None = None  # a lambda that takes the operands
    operands: list[Operand] = field(default_factory=list)
    source: BenchJob | None = None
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
class RunToolJob:
    tool: str
    steps: list[ToolStep]
    report: str | None = None  # what REPORT_MARK stands for


@dataclass
class ProfileJob:
    """Run a decorated kernel, or else a command, under a profiler."""

    tool: str
    arguments: list[str]  # in which REPORT_MARK is the folder for the report
    if_offered: list[str]  # flags to add if the tool's help names them
    source: BenchJob
    command: list[str]
    calls: int | None = None
    steps: list[ToolStep] = field(default_factory=list)  # that export a binary report
    lock: str | None = None  # for a command; a kernel takes that of the device that it runs on


@dataclass
class Cancel:
    want_stack: bool = False


Job = Union[
    SurveyJob,
    FingerprintJob,
    FindToolsJob,
    DescribeJob,
    BenchJob,
    PairJob,
    CeilingsJob,
    CompileJob,
    TraceJob,
    RunToolJob,
    ProfileJob,
]
Command = Union[Job, LoadTorch, Cancel]


def root_of(job: Command) -> str | None:
    """The folder of the user's own code, for a job that runs some."""
    return getattr(getattr(job, "source", None) or job, "root", None)


def needs_torch(job: Job) -> bool:
    if isinstance(job, CompileJob):
        return job.is_python
    return not isinstance(job, (SurveyJob, FingerprintJob, FindToolsJob, RunToolJob, ProfileJob))
