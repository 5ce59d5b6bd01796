"""Where a request comes from, and how the service reports to it while it runs."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from rooflens.config.paths import project_root
from rooflens.config.settings import Settings
from rooflens.model.results import Result
from rooflens.service.options import JobOptions
from rooflens.worker.common.paths import is_installed
from rooflens.worker.protocol import SourceTree, Stage

if TYPE_CHECKING:
    from rooflens.service.bench.freshness import KernelRuns


class Observer:
    """A front overrides what it can show or ask."""

    def progress(self, message: str, fraction: float) -> None:
        pass

    def stage(self, target: str, kernel: str | None, stage: Stage) -> None:
        """What `progress` says in words. `kernel` is the id of the one being worked on, where a command has several."""

    def output(self, printed: str, label: str) -> None:
        """What the user's code printed. `label` names the target, unless that is this machine."""

    def result(self, result: Result) -> None:
        pass

    def kernel(self, runs: KernelRuns, options: JobOptions) -> None:
        """All of one kernel's points have run. Part of a sweep would read as the whole of it.

        It is called again whenever their hazards have been added.
        """

    async def choose_architecture(self) -> str | None:
        """Asked when there is no GPU to take one from."""
        return None

    async def choose_problem(self, solution: Path, likely: list[Path]) -> Path | None:
        """Asked of an editor, for a KernelBench solution that has none."""
        return None


@dataclass
class EditorContext:
    folders: list[Path]  # of the workspace
    buffers: dict[str, str] = field(default_factory=dict)  # the open files' text, by path
    settings: Settings = field(default_factory=Settings)
    python: str | None = None
    file: Path | None = None  # the one that the command was given in


@dataclass
class Context:
    cwd: Path
    observer: Observer = field(default_factory=Observer)
    editor: EditorContext | None = None
    earlier_texts: dict[str, str] | None = None  # where the files are to be seen as they once were

    @property
    def buffers(self) -> dict[str, str]:
        if self.earlier_texts is not None:
            return self.earlier_texts
        return self.editor.buffers if self.editor else {}

    @property
    def folder(self) -> Path:
        """Whose project a request that names no file belongs to."""
        return self.editor.file.parent if self.editor and self.editor.file else self.cwd

    @property
    def command_folder(self) -> Path:
        """Whose project a user's command belongs to. A library's file may be open, and its folder is not the user's."""
        if not (self.editor and self.editor.folders):
            return self.folder
        workspace = self._workspace_folder(self.folder)
        inside = self.folder.relative_to(workspace) if workspace else self.folder
        return (workspace or self.cwd) if is_installed(os.path.join(os.sep, inside, "")) else self.folder

    def working_folder(self, folder: Path) -> Path:
        """Where code from `folder` runs. In an editor that is the workspace's folder, as in its terminal."""
        return (self._workspace_folder(folder) or folder) if self.editor else self.cwd

    def project(self, folder: Path) -> Path:
        return project_root(folder, self.working_folder(folder))

    def command_tree(self, near: Path) -> SourceTree:
        """For a user's command, which runs the files on disk and not the editor's text."""
        return replace(self.tree(self.command_folder if self.editor else near), buffers={})

    def tree(self, folder: Path) -> SourceTree:
        """In an editor, all of the workspace's folder counts as the user's own code."""
        root, workspace = self.project(folder), self._workspace_folder(folder)
        root = workspace if workspace and workspace in root.parents[:-1] else root
        return SourceTree(str(root), str(self.working_folder(folder)), dict(self.buffers))

    def _workspace_folder(self, folder: Path) -> Path | None:
        holding = [each for each in (self.editor.folders if self.editor else ()) if folder.is_relative_to(each)]
        return max(holding, key=lambda each: len(each.parts), default=None)
