"""Reads `PATH[::NAME]`."""

from __future__ import annotations

import os
from pathlib import Path

from rooflens.config.paths import project_root
from rooflens.errors import CannotRun
from rooflens.worker.protocol import BenchJob

HOW_TO_MARK = "Put @rooflens.benchmark(args=...) on a function."


def split_path(given: str) -> tuple[Path, str | None]:
    location, _, name = (given, "", "") if os.path.exists(given) else given.partition("::")
    path = Path(os.path.realpath(location))
    if name and os.path.isdir(path):
        raise CannotRun(f"{location} is a folder. To choose a kernel, name its file: FILE::{name}.")
    return path, name or None


def read_kernels(path: Path) -> str:
    from rooflens.service.source_files import read_source  # a trace from the cache does without it

    text = read_source(path)
    if "benchmark" not in text:  # so a script given by mistake is not run
        raise CannotRun(f"{path} has no kernels. {HOW_TO_MARK}")
    return text


def kernel_source(given: str, cwd: Path) -> BenchJob:
    path, name = split_path(given)
    return BenchJob(str(path), str(project_root(path, cwd)), str(cwd), {str(path): read_kernels(path)}, name=name)
