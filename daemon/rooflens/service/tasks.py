"""Reads the task.yml of a GPU MODE submission."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rooflens.discovery.gpumode import task_file
from rooflens.errors import CannotRun, explain_invalid
from rooflens.service.source_files import text_of
from rooflens.worker.protocol import BENCHMARKS, SUITE, TESTS, Scalar, Task

LARGEST_TASK_CHARACTERS = 200_000
MOST_POINTS = 500  # in each suite
MOST_VALUES = 1000  # in a point, or in one of its lists
_SUBMISSION = "@SUBMISSION@"

_Keywords = Annotated[
    dict[str, Scalar | Annotated[list[Scalar], Field(max_length=MOST_VALUES)]], Field(max_length=MOST_VALUES)
]


class BadTask(CannotRun):
    pass


class _ListedFile(BaseModel):
    model_config = ConfigDict(defer_build=True)

    name: str
    source: str


class _TaskFile(BaseModel):
    model_config = ConfigDict(defer_build=True)

    files: list[_ListedFile] = Field(default_factory=list)
    tests: list[_Keywords] | None = Field(None, max_length=MOST_POINTS)
    benchmarks: list[_Keywords] | None = Field(None, max_length=MOST_POINTS)
    multi_gpu: bool = False


def read_task(submission: Path, buffers: Mapping[str, str]) -> Task:
    path = task_file(submission)
    assert path, "the finder has seen it"
    given = _parse(path, text_of(path, buffers))
    suites = {name: points for name, points in ((TESTS, given.tests), (BENCHMARKS, given.benchmarks)) if points}
    if given.multi_gpu:
        raise BadTask(f"{path} is a task for several GPUs. Rooflens runs a kernel on one device.")
    if not suites:
        raise BadTask(f"{path} lists no tests and no benchmarks. Give it some, such as - {{size: 128, seed: 1}}.")
    if any(SUITE in point for points in suites.values() for point in points):
        raise BadTask(f"{path} has a keyword called {SUITE}, which results use for themselves. Rename it.")
    listed = {each.name.removesuffix(".py"): each.source for each in given.files if each.name.endswith(".py")}
    own_name = next((name for name, source in listed.items() if source == _SUBMISSION), "submission")
    sources = {"reference": "reference.py", **listed}
    modules = {
        name: os.path.realpath(path.parent / source)
        for name, source in sources.items()
        if name not in (own_name, "eval") and "\0" not in source  # the harness is not run
    }
    if missing := [file for file in modules.values() if not os.path.isfile(file)]:
        raise BadTask(f"{path} needs {missing[0]}, which is not there. Copy the task with all the files that it lists.")
    return Task(str(path), modules, own_name, suites)


def _parse(path: Path, text: str) -> _TaskFile:
    import yaml  # no other command needs it

    if len(text) > LARGEST_TASK_CHARACTERS:
        raise BadTask(f"{path} has more than {LARGEST_TASK_CHARACTERS:,} characters, the limit. Shorten it.")
    try:
        document = yaml.safe_load(text)
        if not isinstance(document, dict):
            raise BadTask(f"{path} is not a GPU MODE task: that has the keys files, tests and benchmarks.")
        return _TaskFile.model_validate(document)
    except ValidationError as error:
        raise BadTask(f"{path} is not a GPU MODE task. Correct {explain_invalid(error)}.") from error
    except (yaml.YAMLError, ValueError) as error:
        raise BadTask(f"{path} is not valid YAML. Correct it: {' '.join(str(error).split())}") from error
    except RecursionError as error:
        raise BadTask(f"{path} nests too deeply to read. A task's points are flat lists of keywords.") from error
