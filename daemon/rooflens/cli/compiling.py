"""`rooflens compile`."""

from __future__ import annotations

from pathlib import Path

from rooflens.cli.answering import Flags, answer_with
from rooflens.cli.paths import split_path
from rooflens.present.resources import compilation
from rooflens.service.compiling import Compilation, compile_file, required_architecture
from rooflens.service.files import read_source
from rooflens.service.project import project_root, resolve_includes
from rooflens.service.runner import Runner
from rooflens.service.selection import Selection


def run(given: str, block: int | None, nvcc_flags: list[str], flags: Flags) -> int:
    cwd = Path.cwd()

    async def work(answer: Compilation, runner: Runner) -> None:
        path, name = split_path(given)
        selection = Selection(path, read_source(path), project_root(path, cwd), cwd, name=name)
        arch = await required_architecture(runner)
        await compile_file(answer, selection, arch, block, resolve_includes(nvcc_flags, cwd), runner)

    return answer_with(Compilation, work, compilation, flags, Path(given).absolute())
