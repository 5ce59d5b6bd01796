"""Loads the one point of a decorated kernel that a trace or a profile is of."""

from __future__ import annotations

from typing import NamedTuple

from rooflens.worker.failures import SetupError
from rooflens.worker.inputs import Inputs, make_arguments
from rooflens.worker.jobs.bench import Emit, load_points
from rooflens.worker.loading import decorator
from rooflens.worker.loading.workspace import Workspace
from rooflens.worker.protocol import BenchJob, Loaded
from rooflens.worker.tensors import live_tensors, trainable


class SingleCase(NamedTuple):
    point: decorator.LoadedCase
    inputs: Inputs
    workspace: Workspace


def load_single(source: BenchJob, scratch: str, emit: Emit) -> SingleCase | None:
    """Of a sweep, the last. None where the job has to start again."""
    workspace = Workspace(source, scratch, emit)
    points = load_points(source, workspace, emit)
    if points is None:
        return None
    names = dict.fromkeys(point.benchmark.qualified_name for point in points)
    if len(names) != 1:
        cause = f"Name one of {', '.join(names)}, as FILE::NAME." if names else "Importing the file did not define it."
        raise SetupError(f"A trace or a profile is of one kernel. {cause}")
    point, benchmark = points[-1], points[-1].benchmark
    if point.problem:
        raise point.problem
    emit(Loaded([point.describe()], []))
    parameters = trainable(live_tensors())
    inputs = Inputs(make_arguments(benchmark.args, point.params, 0, benchmark.function), parameters)
    return SingleCase(point, inputs, workspace)
