"""Finds a KernelBench solution, `ModelNew`, or else a problem by itself: `Model` beside `get_inputs`."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from rooflens.discovery.bindings import bindings_of
from rooflens.discovery.runnable import Outline, Runnable
from rooflens.worker.protocol import PROBLEM_CLASS, SOLUTION_CLASS

_ENTRY_POINTS = ("get_inputs", "get_init_inputs")
_IMPORTS_TRITON = re.compile(r"^[ \t]*(import|from) triton\b", re.MULTILINE)


def find(text: str, tree: ast.Module | None, _previous: Sequence[Runnable]) -> Outline:
    bindings = bindings_of(text, tree)
    names, defined = {each.name for each in bindings}, {each.name: each for each in bindings if not each.is_import}
    own_problem: Literal["yes", "maybe", "no"] | None = None
    if found := defined.get(SOLUTION_CLASS):
        own_problem = "yes" if {PROBLEM_CLASS, "get_inputs"} <= names else "maybe" if "*" in names else "no"
    elif "get_inputs" in defined:
        found = defined.get(PROBLEM_CLASS)
    if found is None:
        return Outline()
    kernel = Runnable(*found[:4], kind="kernelbench", entry_points=_ENTRY_POINTS, own_problem=own_problem)
    return Outline([replace(kernel, is_for_gpu=_IMPORTS_TRITON.search(text) is not None)])
