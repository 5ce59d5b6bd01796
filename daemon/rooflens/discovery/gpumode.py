"""Finds a GPU MODE submission: `custom_kernel`, in a file that has a task.yml near it."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from pathlib import Path

from rooflens.discovery.bindings import bindings_of
from rooflens.discovery.runnable import Outline, Runnable
from rooflens.worker.protocol import SUBMISSION_FUNCTION, TASK_FILE

FOLDERS_SEARCHED = 3  # its own and two above, as for solutions/correct/a.py


def find(text: str, tree: ast.Module | None, _previous: Sequence[Runnable]) -> Outline:
    found = [each for each in bindings_of(text, tree, any_value=True) if each.name == SUBMISSION_FUNCTION]
    if not found or (found[-1].is_import and "check_implementation" in text):  # the task's own harness imports it
        return Outline()
    return Outline([Runnable(*found[-1][:4], kind="gpumode", is_for_gpu=True)])


def task_file(submission: Path) -> Path | None:
    near = (folder / TASK_FILE for folder in submission.parents[:FOLDERS_SEARCHED])
    return next(filter(Path.is_file, near), None)
