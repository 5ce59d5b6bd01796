"""What to benchmark, and what to compare it with."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from rooflens.discovery.runnable import Runnable
from rooflens.service.baselines.saved_results import SavedResults
from rooflens.worker.protocol import Scalar


@dataclass
class Selection:
    path: Path
    text: str
    root: Path
    cwd: Path
    other_buffers: dict[str, str] = field(default_factory=dict)
    kernel: Runnable | None = None  # with neither this nor a name, the whole file
    name: str | None = None
    sweep: dict[str, list[Scalar]] = field(default_factory=dict)
    against: str | None = None  # a git ref; with neither this nor `saved`, the kernel's own baseline
    saved: SavedResults | None = None
