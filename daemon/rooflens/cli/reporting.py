"""What `rooflens report` does, apart from its flags so that other commands do not import it."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from rooflens.cli.paths import HOW_TO_MARK, read_kernels, split_path
from rooflens.cli.run import Flags, answer_with
from rooflens.config.files import write_whole
from rooflens.config.paths import project_root
from rooflens.errors import CannotRun
from rooflens.model.profile_responses import ProfileResponse
from rooflens.model.report import ReportResponse
from rooflens.present import text
from rooflens.present.page.document import render
from rooflens.service.jobs.runner import Runner
from rooflens.service.profile import analyze
from rooflens.service.report import traces
from rooflens.service.report.contents import KernelEntry, PageContents, ProfileEntry
from rooflens.service.report.kernels import KernelCollector
from rooflens.service.source_files import files_with_kernels
from rooflens.targets.target import LOCAL


@dataclass
class ReportCommand:
    paths: list[str]
    output: Path
    profiles: list[Path]
    targets: list[str]

    def run(self, as_json: bool) -> int:
        # The runner starts a worker only to open a vendor's binary report.
        return answer_with(ReportResponse, self._write, _summary, Flags(as_json, None, {"target": [LOCAL]}))

    async def _write(self, answer: ReportResponse, runner: Runner) -> None:
        answer.target, cwd = None, Path.cwd()
        self._check_output()
        chosen = list(map(split_path, self.paths)) or [(cwd, None)]
        folders = [path for path, _ in chosen if path.is_dir()]
        title = ", ".join(f"{path.name}::{name}" if name else path.name for path, name in chosen)
        contents = PageContents(title, folders if len(folders) == len(chosen) else [cwd], warnings=answer.warnings)
        gatherer = KernelCollector(answer.warnings, targets=self.targets)
        listed = [each for path, name in chosen for each in _kernels(gatherer, path, name)]
        contents.kernels = list({(each.path, each.kernel): each for each in listed}.values())
        for root in dict.fromkeys(project_root(folder / "any.py", cwd) for folder in folders):
            contents.traces += [t for t in await traces.cached(root, answer.warnings) if t not in contents.traces]
        for path in self.profiles:
            contents.profiles.append(ProfileEntry(path.name, ProfileResponse()))
            await analyze.analyze(contents.profiles[-1].analysis, runner, path, None)
        measured = [each for kernel in contents.kernels for each in kernel.measured]
        for target in sorted({*self.targets} - {each.target for each in measured}):
            answer.warnings.append(f"These kernels have no results on {target}. See `rooflens targets list`.")
        if not (measured or self.targets or contents.traces or contents.profiles):
            answer.warnings.append("There are no results yet. Run `rooflens bench .` first.")
        write_whole(self.output, render(contents))
        answer.file, answer.kernels = os.path.abspath(self.output), len(contents.kernels)
        answer.results = sum(len(each.results) for each in measured)
        answer.traces, answer.profiles = len(contents.traces), len(contents.profiles)

    def _check_output(self) -> None:
        real = Path(os.path.realpath(self.output))
        if real.is_dir() or not real.parent.is_dir():
            raise CannotRun(f"-o cannot write {self.output}. Name a file in a folder that exists.")
        if real.suffix.lower() not in (".html", ".htm"):  # so no source, setting or profile is ever replaced
            raise CannotRun(f"-o would write HTML to {real.name}. Give it a name that ends in .html.")


def _kernels(gatherer: KernelCollector, path: Path, name: str | None) -> list[KernelEntry]:
    if path.is_dir():
        return gatherer.of_files(files_with_kernels(path))
    read_kernels(path)
    if found := gatherer.of_file(path, name):
        return found
    if names := ", ".join(each.kernel for each in gatherer.of_file(path)):
        raise CannotRun(f"{path.name} has no kernel {name!r}. It has: {names}.")
    raise CannotRun(f"{path} has no kernels. {HOW_TO_MARK}")


def _summary(answer: ReportResponse) -> str:
    if answer.file is None:
        return ""
    others = [text.count(n, noun) for n, noun in ((answer.traces, "trace"), (answer.profiles, "profile")) if n]
    held = ", ".join(
        [f"{text.count(answer.results or 0, 'result')} of {text.count(answer.kernels or 0, 'kernel')}", *others]
    )
    return text.one_line(f"Wrote {text.relative(answer.file)}: {held}.") + "\n"
