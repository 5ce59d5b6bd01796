"""What a results page holds."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass, field
from pathlib import Path

from rooflens.model.profile_responses import ProfileResponse
from rooflens.model.response import TargetResponse
from rooflens.model.results import Result
from rooflens.model.trace import Trace
from rooflens.service.bench.freshness import KernelRuns


@dataclass
class TargetResults:
    """A kernel's latest results on one target."""

    batch: KernelRuns
    results: list[Result]  # the batch's, which an editor may reword
    stale: str | None  # what has changed since
    histories: dict[int, list[Result]] = field(default_factory=dict)  # of some `results`, by index; oldest first

    @property
    def target(self) -> str:
        return self.batch.target

    @property
    def source(self) -> str:
        """Of the function, as it ran."""
        kernel = self.batch.kernel
        lines = self.batch.text.split("\n")[kernel.first_line - 1 : kernel.last_line] if kernel else []
        return textwrap.dedent("\n".join(lines))


@dataclass
class KernelEntry:
    path: Path
    kernel: str  # its id
    line: int  # of `def`, as the file is now
    measured: list[TargetResults]  # the latest last


@dataclass
class TraceGroup:
    """Related traces, keyed by what was traced: the kernel, its reference, or torch.compile."""

    title: str
    sides: dict[str, Trace]
    stale: bool = False


@dataclass
class ProfileEntry:
    name: str
    analysis: ProfileResponse
    stale: bool = False
    report: Path | None = None  # set where the editor can open it as a view, so that the page only links to it


@dataclass
class PageContents:
    title: str
    folders: list[Path]  # paths are shown relative to these
    kernels: list[KernelEntry] = field(default_factory=list)
    traces: list[TraceGroup] = field(default_factory=list)
    profiles: list[ProfileEntry] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    is_part: bool = False  # the page covers only part of a workspace

    def short_path(self, path: Path) -> str:
        """The path to display. With several folders, it begins with its folder's name."""
        folder = next((folder for folder in self.folders if folder in path.parents), None)
        if folder is None:
            return path.name
        return str(path.relative_to(folder.parent if len(self.folders) > 1 else folder))


@dataclass
class ContentsResponse(TargetResponse):
    """The page's contents. A front renders them or lists their kernels, and never prints them as they are."""

    contents: PageContents | None = None
