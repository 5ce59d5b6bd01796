"""Loads cases through the loader of their kind."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import rooflens
from rooflens.worker import environment
from rooflens.worker.devices import Device, choose
from rooflens.worker.failures import SetupError
from rooflens.worker.inputs import Inputs
from rooflens.worker.interpreter import watch as interpreter
from rooflens.worker.loading import decorator, gpumode, kernelbench, on_host, script
from rooflens.worker.loading.benchmark import Benchmark, LoadedCase
from rooflens.worker.loading.workspace import Workspace
from rooflens.worker.protocol import LAST_POINT, Case, CaseKind, CaseSelector, Emit, Loaded, Restart, SourceTree
from rooflens.worker.tensors import live_tensors, trainable

LOADERS: dict[CaseKind, Callable[[CaseSelector, Workspace], list[LoadedCase]]] = {
    "decorator": decorator.load,
    "kernelbench": kernelbench.load,
    "gpumode": gpumode.load,
    "script": script.load,
}


class SingleCase(NamedTuple):
    case: Case
    benchmark: Benchmark
    inputs: Inputs
    workspace: Workspace


def wanted_device(name: str | None, selector: CaseSelector | None) -> str | None:
    """Code that was written for CUDA runs on the CPU where the best device is another kind of GPU."""
    is_for_cuda = selector is not None and selector.fake_cuda == "always"
    return "cpu" if is_for_cuda and name in (None, "auto") and choose(name).type != "cuda" else name


def offer_device(device: Device, selector: CaseSelector | None) -> None:
    """Tells the user's code which device the job has. Call it before that code loads."""
    rooflens._job_device = device.torch_device
    if not device.asynchronous:
        interpreter.enable()
        if selector and selector.fake_cuda != "never":
            rooflens._job_device = on_host.fake_cuda().card.device


def load(selector: CaseSelector, workspace: Workspace) -> list[LoadedCase]:
    load_cases = partial(LOADERS[selector.kind], selector, workspace)
    return on_host.load(load_cases) if on_host.is_active() else load_cases()


def load_or_restart(
    tree: SourceTree, selector: CaseSelector, workspace: Workspace, emit: Emit
) -> list[LoadedCase] | None:
    """None where the file has to be loaded again, in a process that starts with the variables it set."""
    variables = dict(os.environ)
    cases = load(selector, workspace)
    changed = {k: v for k, v in environment.startup_variables().items() if variables.get(k) != v}
    if changed and not tree.startup_env:
        emit(Restart(changed))
        return None
    return cases


def load_single(
    tree: SourceTree, selector: CaseSelector, device: Device, scratch: str, emit: Emit
) -> SingleCase | None:
    """The one case that a trace or a profile is of: the last of a sweep. None where the job has to restart."""
    workspace = Workspace(tree, selector.path, scratch, emit)
    cases = load_or_restart(tree, replace(selector, index=LAST_POINT), workspace, emit)
    if cases is None:
        return None
    names = dict.fromkeys(each.case.function for each in cases)
    if len(names) != 1:
        cause = f"Name one of {', '.join(names)}, as FILE::NAME." if names else "Importing the file did not define it."
        raise SetupError(f"A trace or a profile is of one kernel. {cause}")
    last = cases[LAST_POINT]
    emit(Loaded([last.case]))
    assert last.build
    benchmark = last.build(device)
    return SingleCase(last.case, benchmark, benchmark.make_inputs(0, trainable(live_tensors())), workspace)
