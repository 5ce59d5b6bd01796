"""`rooflens compile`."""

from __future__ import annotations

from pathlib import Path

from rooflens.cli.answering import Flags, answer_with
from rooflens.cli.paths import split_path
from rooflens.present.resources import compilation
from rooflens.service.compiling import Compilation, compile_file, required_architecture
from rooflens.service.files import read_source
from rooflens.service.project import project_root
from rooflens.service.runner import Runner
from rooflens.service.selection import Selection


def run(given: str, block: int | None, nvcc_flags: list[str], flags: Flags) -> int:
    cwd = Path.cwd()

    async def work(answer: Compilation, runner: Runner) -> None:
        path, name = split_path(given)
        selection = Selection(path, read_source(path), project_root(path, cwd), cwd, name=name)
        arch = await required_architecture(runner)
        await compile_file(answer, selection, arch, block, _from_here(nvcc_flags), runner)

    return answer_with(Compilation, work, compilation, flags, Path(given).absolute())


def _from_here(flags: list[str]) -> list[str]:
    """A folder typed here is relative to this one, and not to the project's root."""
    after_include = [False, *(flag == "-I" for flag in flags)]
    return [
        str(Path(flag).absolute()) if is_folder else f"-I{Path(flag[2:]).absolute()}" if _is_include(flag) else flag
        for flag, is_folder in zip(flags, after_include)
    ]


def _is_include(flag: str) -> bool:
    return flag.startswith("-I") and flag != "-I"
