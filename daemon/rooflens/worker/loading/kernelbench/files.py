"""Imports a KernelBench solution and its problem at one point of a sweep."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from rooflens.worker.failures import UsageError
from rooflens.worker.loading import sweeps
from rooflens.worker.loading.benchmark import LoadedCase
from rooflens.worker.loading.kernelbench.models import Problem, build
from rooflens.worker.loading.kernelbench.sizes import SizeOverrides, how_to_shrink
from rooflens.worker.loading.workspace import Workspace
from rooflens.worker.protocol import NAME_THE_PROBLEM, PROBLEM_CLASS, SOLUTION_CLASS, Case, CaseSelector

_HOW_TO_COUNT = "Counts come from the torch ops of the problem's Model."


def load(selector: CaseSelector, workspace: Workspace) -> list[LoadedCase]:
    """Sizes are fixed as the files load, so only the selected case can be built."""
    point = sweeps.points_of(selector.sweep)[selector.index]
    overrides = SizeOverrides(point, selector.path)
    workspace.rewrite = overrides.rewrite
    if selector.problem:
        namespace = vars(workspace.import_file(selector.problem))
        # KernelBench runs a solution in its problem's namespace, and solutions lean on that.
        inherited = {name: value for name, value in namespace.items() if not name.startswith("__")}
        inherited.pop(SOLUTION_CLASS, None)
        own = vars(workspace.import_file(selector.path, inherited))
    else:
        own = namespace = vars(workspace.import_file(selector.path))
    name = selector.name or SOLUTION_CLASS
    if name not in own:
        return []

    problem = _problem(namespace, selector)
    sizes = getattr(problem.get_inputs, "__globals__", namespace)
    path = selector.problem or overrides.problem or selector.path
    taken = {key: values for key, values in selector.sweep.items() if key in overrides.names}
    line, elsewhere = (selector.lines or [1])[0], path if path != selector.path else None
    solution = own[name] if name == SOLUTION_CLASS else None
    builder = partial(build, problem, solution, os.path.basename(path))
    return [
        LoadedCase(
            Case(
                name,
                name,
                line,
                params,
                has_reference=solution is not None,
                problem=elsewhere,
                how_to_shrink=how_to_shrink(sizes, overrides.names),
                how_to_count=_HOW_TO_COUNT,
                sizes=sweeps.sizes_of({each: sizes.get(each) for each in overrides.names}),
            ),
            builder if params.items() <= point.items() else None,
        )
        for params in sweeps.points_of(taken)
    ]


def _problem(namespace: Mapping[str, Any], selector: CaseSelector) -> Problem:
    if missing := [name for name in (PROBLEM_CLASS, "get_inputs") if not callable(namespace.get(name))]:
        file = os.path.basename(selector.problem or selector.path)
        raise UsageError(f"{file} does not define {' or '.join(missing)}. {NAME_THE_PROBLEM}")
    return Problem(namespace[PROBLEM_CLASS], namespace["get_inputs"], namespace.get("get_init_inputs", list))
