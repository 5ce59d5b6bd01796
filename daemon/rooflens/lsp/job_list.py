"""What is running and what is queued, for lenses and for the notification `rooflens/jobs`."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from rooflens.lsp.client import Editor
from rooflens.lsp.commands.arguments import Arguments
from rooflens.lsp.state import SessionState
from rooflens.model.response import Response
from rooflens.present import text
from rooflens.service import requests
from rooflens.targets.startup import IN_THE_QUEUE
from rooflens.worker.protocol import Stage

JOBS = "rooflens/jobs"
PAUSE_SECONDS = 0.1  # a job passes through several stages in that time

JobState = Literal["queued", "running"]

_IN_LINE = ("waiting for", IN_THE_QUEUE)
_TITLES: dict[type[requests.Request], str] = {
    requests.BenchRequest: "Benchmark",
    requests.TraceRequest: "Trace",
    requests.CompileRequest: "Compile",
    requests.RecordRequest: "Profile",
    requests.AnalyzeRequest: "Analyze",
    requests.ExtractRequest: "Extract an op",
    requests.CaptureRequest: "Capture",
    requests.CeilingsRequest: "Measure the hardware",
    requests.CheckTargetRequest: "Check the target",
}
_numbers = itertools.count(1)


@dataclass(eq=False)
class ActiveCommand:
    request: requests.Request
    arguments: Arguments
    kernels: list[str]  # in the order in which they run
    buffers: dict[str, str]
    settings_version: int
    task: asyncio.Task[Response] | None = None
    targets: list[str] = field(default_factory=list)
    stages: dict[str, tuple[str | None, Stage]] = field(default_factory=dict)  # by target: the kernel, and its stage
    is_cancelled: bool = False
    id: int = field(default_factory=lambda: next(_numbers))

    @cached_property
    def path(self) -> Path | None:
        return self.arguments.path

    @property
    def work(self) -> object:
        """All that decides what it does."""
        return self.request, self.arguments, self.buffers, self.settings_version

    def cancel(self) -> bool:
        """Once only, since a second cancellation would cut short the stopping of its job."""
        was_cancelled, self.is_cancelled = self.is_cancelled, True
        return not was_cancelled and self.task is not None and self.task.cancel()


@dataclass
class QueuedKernel:
    """A benchmark that becomes a command when its turn comes."""

    path: Path
    kernel: str
    arguments: Arguments
    buffers: dict[str, str] | None = None  # by default, the open files as they are by then
    targets: list[str] = field(default_factory=list)
    id: int = field(default_factory=lambda: next(_numbers))


@dataclass
class ListedJob:
    """An entry of `rooflens/jobs`. These fields are public."""

    id: int
    title: str
    uri: str | None
    kernel: str | None
    targets: list[str]
    state: JobState
    stage: str | None = None


class JobList:
    def __init__(self, editor: Editor, state: SessionState) -> None:
        self.commands: list[ActiveCommand] = []
        self.queue: dict[tuple[Path, str], QueuedKernel] = {}
        self._editor = editor
        self._state = state
        self._pause: asyncio.TimerHandle | None = None
        self._sent: list[ListedJob] = []

    @contextlib.contextmanager
    def tracking(self, command: ActiveCommand) -> Iterator[None]:
        self.commands.append(command)
        self.changed(redraw=bool(command.kernels))
        try:
            yield
        finally:
            self.commands.remove(command)
            self.changed(redraw=bool(command.kernels))

    def note_targets(self, command: ActiveCommand, targets: list[str]) -> None:
        command.targets = targets
        self.changed(redraw=False)

    def note_stage(self, command: ActiveCommand, target: str, kernel: str | None, stage: Stage) -> None:
        command.stages[target] = kernel, stage
        self.changed(redraw=False)

    def same_as(self, command: ActiveCommand) -> asyncio.Task[Response] | None:
        """The task of an equal command that is under way, has no figures yet, and has not been cancelled."""
        for each in self.commands:
            if each.work == command.work and each.task and not (each.is_cancelled or self.measured(each)):
                return each.task
        return None

    def measured(self, command: ActiveCommand) -> set[str]:
        """Its kernels that have their figures from every target."""
        entries = self._state.entries.get(command.path, {}) if command.path else {}
        done = Counter(kernel for (kernel, _), entry in entries.items() if entry.request is command.request)
        return {kernel for kernel, count in done.items() if count >= len(command.targets)}

    def states(self, path: Path) -> dict[str, JobState]:
        """Of a file's kernels, for their lenses. One that has its figures runs on until its command ends."""
        found: dict[str, JobState] = {kernel: "queued" for queued_path, kernel in self.queue if queued_path == path}
        for command in (each for each in self.commands if each.path == path):
            waiting = {job.kernel for job in self._jobs_of(command) if job.state == "queued"}
            for kernel in command.kernels:
                found[kernel] = "queued" if kernel in waiting and found.get(kernel) != "running" else "running"
        return found

    def state_of(self, path: Path, kernel: str) -> JobState | None:
        """None for a kernel that has its figures, while its command works on another."""
        own = [
            job for each in self.commands if each.path == path for job in self._jobs_of(each) if job.kernel == kernel
        ]
        if any(job.state == "running" for job in own):
            return "running"
        return "queued" if own or (path, kernel) in self.queue else None

    def jobs(self) -> list[ListedJob]:
        listed = [job for command in self.commands for job in self._jobs_of(command)]
        for each in self.queue.values():
            uri = self._state.uri_of(each.path)
            listed.append(ListedJob(each.id, "Benchmark", uri, each.kernel, each.targets, "queued"))
        return listed

    def changed(self, redraw: bool) -> None:
        if redraw:
            self._editor.refresh()
        if self._pause is None:
            self._pause = asyncio.get_running_loop().call_later(PAUSE_SECONDS, self._send)

    def _send(self) -> None:
        self._pause = None
        if (jobs := self.jobs()) != self._sent:
            if _queued(jobs) != _queued(self._sent):
                self._editor.refresh()
            self._sent = jobs
            if self._editor.offers(JOBS):
                self._editor.notify(JOBS, {"jobs": list(map(asdict, jobs))})

    def _jobs_of(self, command: ActiveCommand) -> Iterator[ListedJob]:
        uri = self._state.uri_of(command.path) if command.path else None
        measured, title = self.measured(command), _title(command)
        for position, kernel in enumerate(command.kernels or [None]):
            # A stage that names no kernel belongs to the whole command, and is shown on its first.
            stages = [stage for at, stage in command.stages.values() if at == kernel or (at is None and not position)]
            working = [stage for stage in stages if not stage.name.startswith(_IN_LINE)]
            if working or (not command.stages and not position):
                yield ListedJob(command.id, title, uri, kernel, command.targets, "running", _name(working))
            elif stages or kernel not in measured:
                yield ListedJob(command.id, title, uri, kernel, command.targets, "queued", _name(stages))


def _queued(jobs: list[ListedJob]) -> set[tuple[int, str | None]]:
    return {(job.id, job.kernel) for job in jobs if job.state == "queued"}


def _name(stages: list[Stage]) -> str | None:
    return text.one_line(stages[0].name, 200) if stages else None


def _title(command: ActiveCommand) -> str:
    title, given = _TITLES.get(type(command.request), "Ask the target"), command.arguments
    subject = next(filter(None, map(given.get, ("expression", "function", "command", "file"))), None)
    if isinstance(subject, list):
        subject = " ".join(map(str, subject))
    elif subject and subject == given.get("file"):
        subject = str(subject).rpartition("/")[2]
    if not subject and not command.kernels and command.path and title in ("Benchmark", "Compile", "Profile", "Trace"):
        subject = command.path.name
    return text.one_line(f"{title} {subject}" if subject else title, 200)
