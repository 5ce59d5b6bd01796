"""`rooflens doctor`: checks all that a run depends on, and goes on past what is broken."""

from __future__ import annotations

import asyncio
import contextlib
import shlex
import sqlite3
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from rooflens.config.paths import settings_path
from rooflens.config.settings import Settings
from rooflens.errors import CannotRun
from rooflens.model.doctor import DoctorResponse, Finding
from rooflens.model.targets import CheckResponse
from rooflens.service import targets
from rooflens.service.hardware.roofs import load_table
from rooflens.service.jobs.runner import OWN_JOB_SECONDS, Runner
from rooflens.service.options import JobOptions, definitions, resolve_options
from rooflens.service.profile import tools
from rooflens.service.requests import DoctorRequest
from rooflens.service.scope import Scope
from rooflens.store.database import Store
from rooflens.targets.pool import Pool
from rooflens.targets.target import LOCAL
from rooflens.waiting import within
from rooflens.worker import protocol

NO_PROJECT = Path("/")  # so that no project's pyproject.toml applies
TARGET_SECONDS = 60.0
STORE_WAIT_SECONDS = 3.0
TRIAL_ARCH = "sm_80"  # every nvcc since CUDA 11 knows it


async def diagnose(request: DoctorRequest, scope: Scope) -> DoctorResponse:
    answer, named, near = DoctorResponse(), request.target or [], scope.context.folder
    flags = request.model_copy(update={"target": None, "timeout": request.timeout or TARGET_SECONDS})
    (given,) = scope.options(flags, NO_PROJECT)
    python, defined = given.target.python, []
    in_project = [given]

    def settings() -> str:
        in_project[:] = resolve_options(near, python, Settings(device=given.device))
        names = ", ".join(each.target.name for each in in_project)
        return f"target {names}, device {in_project[0].device or 'the best present'}"

    def targets_file() -> str:
        known = definitions()
        defined.extend(known.names)
        return _presence(known.path)

    files = [_attempt("settings", settings), _attempt("hardware.toml", _hardware_file)]
    files += [listed := _attempt("targets.toml", targets_file), _store(scope.store)]
    for name in named if listed.status == "ok" else ():
        if name not in (LOCAL, *defined):
            definitions().target(name, python)  # a mistyped name is an error in the command, and this explains it
    chosen = named or [each.target.name for each in in_project]

    async def examine(name: str) -> list[Finding]:
        try:
            (options,) = resolve_options(NO_PROJECT, python, Settings(target=[name]))
        except CannotRun as error:
            return [Finding("definition", "failed", remedy=str(error))]
        if options.target.launcher and name not in named:
            advice = f"Not entered, since that may queue a job. Run: rooflens doctor --target {shlex.quote(name)}"
            return [Finding("launcher", "skipped", shlex.join(options.target.launcher), advice)]
        target = replace(options.target, python=python) if request.python and named else options.target
        visit = _TargetExaminer(JobOptions(target, in_project[0].device if name in chosen else None, given.timeout))
        await visit.run()
        if visit.can_run:
            answer.ready.append(name)
        if name == LOCAL and name not in chosen:  # a laptop needs no torch if its project runs elsewhere
            return [replace(each, status="warning") if each.status == "failed" else each for each in visit.findings]
        return visit.findings

    names = list(dict.fromkeys(named or [LOCAL, *defined]))
    for name, findings in zip(names, await asyncio.gather(*map(examine, names))):
        answer.checks += [replace(each, target=name) for each in findings]
    answer.checks += files
    answer.ready.sort(key=names.index)
    return answer


def _attempt(name: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(name, "ok", check())
    except CannotRun as error:
        return Finding(name, "failed", remedy=str(error))


def _presence(path: Path) -> str:
    return str(path) if path.exists() else f"none, and none is needed; it would be {path}"


def _hardware_file() -> str:
    load_table()
    return _presence(settings_path("hardware.toml"))


def _store(store: Store) -> Finding:
    path = store.path

    def inspect(connection: sqlite3.Connection) -> str:
        if (verdict := connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise CannotRun(f"{path} is damaged ({verdict}). Move it aside, and a new history begins.")
        return f"{path}, runs kept: {connection.execute('SELECT count(*) FROM runs').fetchone()[0]:,}"

    finding = _attempt("store", lambda: store.transact(inspect, write=True, wait=STORE_WAIT_SECONDS))
    if (notices := store.take_notices()) and finding.status == "ok":
        return replace(finding, status="warning", remedy=" ".join(notices))
    return finding


class _TargetExaminer:
    """One target, in a pool of its own: in a shared one, a target that hangs holds up others on its machine."""

    def __init__(self, options: JobOptions) -> None:
        self.findings: list[Finding] = []
        self.can_run = False
        self._runner = Runner(Pool(), options, self._listen, may_ask=False)
        self._stage = "starting the worker"

    async def run(self) -> None:
        seconds, task = self._runner.options.timeout, asyncio.create_task(self._examine())
        cut_short = None
        try:
            await within(seconds, task)
        except asyncio.TimeoutError:
            cut_short = f"No answer within {seconds:g} s ({self._stage}). Check the target, or give a longer --timeout."
        except CannotRun as error:
            cut_short = str(error)
        finally:
            task.cancel()
            await asyncio.wait([task])
            await self._runner.pool.close()
        if cut_short:
            self.findings.append(Finding("answer", "warning" if self.can_run else "failed", remedy=cut_short))

    def _listen(self, event: protocol.Event) -> None:
        if isinstance(event, protocol.Stage):
            self._stage = event.name

    async def _examine(self) -> None:
        check = CheckResponse()
        try:
            with contextlib.suppress(CannotRun):  # the step that failed holds the message
                await targets.take_steps(check, self._runner)
        finally:
            self.findings += [
                Finding(step.name, "ok", step.detail) if step.ok else Finding(step.name, "failed", remedy=step.detail)
                for step in check.steps
                if step.ok is False or (step.ok and step.name != targets.PROFILERS)
            ]
        self.findings += [Finding(targets.DEVICES, "warning", remedy=warning) for warning in check.warnings]
        self.can_run = all(step.ok for step in check.steps)
        if self.can_run:
            self.findings.append(await self._triton())
            self.findings.append(await self._nvcc())
            self.findings += await self._profilers()

    async def _triton(self) -> Finding:
        packages = (await self._runner.describe()).environment.packages
        if found := [f"{name} {version}" for name, version in packages.items() if "triton" in name.split("_")]:
            return Finding("triton", "ok", ", ".join(found))
        install = shlex.join([self._runner.options.target.python, "-m", "pip", "install", "triton"])
        return Finding("triton", "missing", remedy=f"Only Triton kernels need it. On Linux, run `{install}`.")

    async def _nvcc(self) -> Finding:
        """Compiles a kernel, since an nvcc that is there may lack a host compiler that it accepts."""
        with tempfile.TemporaryDirectory(prefix="rooflens-") as name:
            path = Path(name).resolve() / "trial.cu"
            path.write_text("__global__ void trial() {}\n")
            job = protocol.CompileCudaJob(
                protocol.SourceTree(str(path.parent), str(path.parent)), str(path), TRIAL_ARCH
            )
            transcript = await self._runner.run(job, OWN_JOB_SECONDS)
        compiled, failed = transcript.last(protocol.Compiled), transcript.last(protocol.Failed)
        if compiled and not compiled.failures:
            return Finding("nvcc", "ok", compiled.compiler)
        if compiled:
            advice = f"It cannot compile an empty kernel: {compiled.failures[0].message} Check its host compiler."
            return Finding("nvcc", "warning", compiled.compiler, advice)
        cause = failed.message if failed else "It gave no answer. Try `rooflens compile` on a .cu file."
        return Finding("nvcc", "missing", remedy=f"Only CUDA sources need it. {cause}")

    async def _profilers(self) -> list[Finding]:
        answer = await tools.installed_profilers(self._runner)
        return [
            Finding(each.name, "ok", ", ".join(filter(None, (each.version, each.path))))
            if each.found
            else Finding(each.name, "missing", remedy=f"Optional. {each.remedy}")
            for each in answer.profilers
            if each.name in tools.VENDORS
        ]
