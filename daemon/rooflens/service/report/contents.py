"""What a results page holds."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from rooflens.analysis.results import Result
from rooflens.service.analysis import Analysis
from rooflens.service.trace import Trace


@dataclass
class Measured:
    """A kernel's latest results on one target."""

    target: str
    results: list[Result]
    stale: str | None  # what has changed since
    source: str  # of the function, as it ran
    histories: dict[int, list[Result]] = field(default_factory=dict)  # by index in `results`, oldest first


@dataclass
class Listed:
    path: Path
    kernel: str  # its id
    line: int  # of `def`, as the file is now
    measured: list[Measured]  # the latest last


@dataclass
class Comparable:
    """Traces of one thing, by what each is of: the kernel, its reference, torch.compile."""

    title: str
    sides: dict[str, Trace]
    stale: bool = False


@dataclass
class Opened:
    name: str
    analysis: Analysis
    stale: bool = False


@dataclass
class Contents:
    title: str
    folders: list[Path]  # that paths are shown from
    kernels: list[Listed] = field(default_factory=list)
    traces: list[Comparable] = field(default_factory=list)
    profiles: list[Opened] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    is_part: bool = False  # of a workspace

    def short_path(self, path: Path) -> str:
        """With several folders, it begins with its folder's name."""
        folder = next((folder for folder in self.folders if folder in path.parents), None)
        if folder is None:
            return path.name
        return str(path.relative_to(folder.parent if len(self.folders) > 1 else folder))
