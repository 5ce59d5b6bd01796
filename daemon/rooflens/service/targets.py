"""`rooflens targets`: lists, adds, edits and removes them, and says step by step what works on one."""

from __future__ import annotations

import shlex
from dataclasses import replace

from rooflens.errors import CannotRun
from rooflens.model.targets import CheckResponse, CheckStep, DeviceChoice, TargetEntry, TargetsResponse
from rooflens.service.jobs.runner import Runner
from rooflens.service.options import definitions
from rooflens.service.partial_responses import keeping_errors
from rooflens.service.requests import (
    AddTargetRequest,
    CheckTargetRequest,
    EditTargetRequest,
    RemoveTargetRequest,
    Request,
)
from rooflens.service.scope import Scope
from rooflens.targets import launch
from rooflens.targets.early_start import default_python
from rooflens.targets.ssh import config
from rooflens.targets.startup import CONNECTION, StartFailed
from rooflens.targets.target import LOCAL, Target
from rooflens.worker import protocol

FILES, TORCH, DEVICES, PROFILERS = "files", "torch", "devices", "profilers"


async def list_targets(_request: Request, _scope: Scope) -> TargetsResponse:
    answer, known, python = TargetsResponse(), definitions(), default_python()
    answer.file, answer.targets = str(known.path), [TargetEntry(LOCAL, python=python)]
    for name in known.names:
        try:
            each = known.target(name, python)
            answer.targets.append(TargetEntry(name, each.host, each.port, each.python, each.setup, list(each.launcher)))
        except CannotRun as error:
            answer.targets.append(TargetEntry(name, error=str(error)))
    taken = {word for each in answer.targets for word in (each.name, each.host)}
    answer.ssh_hosts = [alias for alias in config.aliases() if alias not in taken]
    return answer


async def add_target(request: AddTargetRequest, scope: Scope) -> TargetsResponse:
    """With nothing but a name, that is taken for a host."""
    name = request.name
    table = {
        key: value for key, value in {**request.table, "port": request.port}.items() if value not in (None, "", [])
    }
    definitions().add(
        name, table if table.keys() & {"host", "launcher", "python", "setup"} else {"host": name, **table}
    )
    return replace(await list_targets(request, scope), added=name)


async def edit_target(request: EditTargetRequest, scope: Scope) -> TargetsResponse:
    changes = {key: value for key, value in {**request.table, "port": request.port}.items() if value is not None}
    if not changes:
        raise CannotRun(f"Say what to change in {request.name}: its host, port, python, setup or launcher.")
    definitions().change(request.name, {key: value or "" for key, value in changes.items()})
    return replace(await list_targets(request, scope), edited=request.name)


async def remove_target(request: RemoveTargetRequest, scope: Scope) -> TargetsResponse:
    """Its results and baselines are kept, for a target of that name later."""
    definitions().remove(request.name)
    await scope.pool.release_named(request.name)
    return replace(await list_targets(request, scope), removed=request.name)


async def check_target(_request: CheckTargetRequest, _scope: Scope, runner: Runner) -> CheckResponse:
    answer = CheckResponse()
    with keeping_errors(answer):
        await take_steps(answer, runner)
    return answer


async def take_steps(answer: CheckResponse, runner: Runner) -> None:
    """Records each step as it goes, so that a caller who stops waiting sees how far it came."""
    target = runner.options.target
    steps = {step.name: step for step in _planned(target)}
    answer.steps, current = list(steps.values()), CONNECTION

    def passed(name: str, detail: str) -> None:
        steps[name].ok, steps[name].detail = True, detail

    try:
        inventory = await runner.survey()
        current = FILES if FILES in steps else PROFILERS
        _pass_until(answer.steps, launch.PYTHON)
        installed = await runner.ask(protocol.FindToolsJob(), protocol.InstalledTools)
        passed(launch.PYTHON, f"{installed.python.path}, Python {installed.python.version}, on {installed.node}")
        _pass_until(answer.steps, TORCH)
        programs = [f"{each.name} {each.version or ''}".strip() for each in installed.profilers]
        current = TORCH
        best = (await replace(runner, options=replace(runner.options, device=None)).describe()).device
        passed(TORCH, best.torch + (f", {best.runtime}" if best.runtime else ""))
        current, present = DEVICES, inventory.devices
        chosen = (await runner.describe()).device if runner.options.device else best
        answer.devices = [
            DeviceChoice(each.id, each.name) for each in present if best.kind != "cpu" or each.kind == "cpu"
        ]
        passed(DEVICES, ", ".join(f"{each.id} {each.name}" for each in present) + f"; kernels run on {chosen.id}")
        passed(PROFILERS, ", ".join([*programs, "torch.profiler"]))
        answer.warnings += inventory.problems
        if best.kind == "cpu" and len(present) > 1:
            answer.warnings.append(f"torch {best.torch} cannot use the GPU. Install a GPU build.")
    except CannotRun as error:
        failed = error.step if isinstance(error, StartFailed) else current
        failed = failed if failed in steps else launch.PYTHON
        _pass_until(answer.steps, failed)
        steps[failed].ok, steps[failed].detail = False, str(error).removeprefix(f"{target.name}: ")
        raise


def _planned(target: Target) -> list[CheckStep]:
    port = f", port {target.port}" if target.port else ""
    steps = [CheckStep(CONNECTION, detail=f"{target.host}{port}" if target.host else "this machine")]
    around = [CheckStep(launch.SETUP, detail=target.setup)] * bool(target.setup)
    around += [CheckStep(launch.LAUNCHER, detail=shlex.join(target.launcher))] * bool(target.launcher)
    steps += reversed(around) if launch.enters_another_machine(target.launcher) else around
    files = [CheckStep(FILES, detail="its cache can be written")] * target.needs_files
    return [
        *steps,
        CheckStep(launch.PYTHON, detail=target.python),
        *files,
        CheckStep(TORCH),
        CheckStep(DEVICES),
        CheckStep(PROFILERS),
    ]


def _pass_until(steps: list[CheckStep], name: str) -> None:
    for step in steps:
        if step.name == name:
            return
        step.ok = True
