"""`rooflens compile`."""

from __future__ import annotations

from pathlib import Path

from rooflens.cli.paths import split_path
from rooflens.cli.run import Flags, answer_with
from rooflens.config.paths import project_root
from rooflens.config.settings import resolve_includes
from rooflens.model.compilation import CompileResponse
from rooflens.present.resources import compilation
from rooflens.service.bench.selection import Selection
from rooflens.service.compiling import compile_file, required_architecture
from rooflens.service.jobs.runner import Runner
from rooflens.service.source_files import read_source


def run(given: str, block: int | None, nvcc_flags: list[str], flags: Flags) -> int:
    cwd = Path.cwd()

    async def work(answer: CompileResponse, runner: Runner) -> None:
        path, name = split_path(given)
        selection = Selection(path, read_source(path), project_root(path, cwd), cwd, name=name)
        arch = await required_architecture(runner)
        await compile_file(answer, selection, arch, block, resolve_includes(nvcc_flags, cwd), runner)

    return answer_with(CompileResponse, work, compilation, flags, Path(given).absolute())
