"""Traces what torch dispatches for an expression, or for a kernel beside its reference."""

from __future__ import annotations

import asyncio
import re
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

from rooflens.analysis.peaks import Peaks
from rooflens.analysis.rates import rates
from rooflens.analysis.roofline import Placement, Timed, place
from rooflens.discovery.expressions.operands import dtype_named, read_operands
from rooflens.discovery.expressions.parsing import Expression, parse_expression
from rooflens.discovery.expressions.scalars import read_scalars
from rooflens.errors import CannotRun
from rooflens.model.response import Response
from rooflens.model.trace import Dispatch, ExpressionResponse, Trace, TraceResponse
from rooflens.service.hardware.ceilings import Measure
from rooflens.service.hardware.roofs import Roofs, load_table
from rooflens.service.jobs import failures
from rooflens.service.jobs.runner import Runner
from rooflens.service.partial_responses import keeping_errors
from rooflens.service.requests import ExpressionRequest, TraceRequest
from rooflens.service.scope import Scope
from rooflens.service.selection import Selection, select_one, unused_sweep
from rooflens.service.trace.cache import FORMAT, DispatchConfig, TraceCache, TraceRecord, key_of, of_expression, share
from rooflens.worker import protocol
from rooflens.worker.protocol import Ceilings, DeviceInfo

MOST_CALLS = 10_000

_INDEX_ADVICE = " Give indices and masks a dtype of their own, as in -s idx=512:int64 or -s mask=8,8:bool."


async def trace(request: TraceRequest, scope: Scope) -> Response:
    for name, value, least in (("warmup", request.warmup, 0), ("runs", request.runs, 1)):
        if value is not None and not least <= value <= MOST_CALLS:
            raise CannotRun(f"--{name} cannot be {value}. Give {least} to {MOST_CALLS:,}.")
    if request.subject is None and (request.sweep or request.problem):
        raise CannotRun("--sweep and --problem are for a kernel's FILE. Give an expression its shapes with -s.")
    selection = await select_one(request.subject, request, scope) if request.subject else None

    async def on_target(runner: Runner) -> TraceResponse:
        tracer = _Tracer(request, runner, scope)
        with keeping_errors(tracer.answer):
            await (tracer.kernel(selection) if selection else tracer.expression())
        return tracer.answer

    return await scope.on_each_target(request, on_target, request.subject.folder if request.subject else None)


async def check_expression(request: ExpressionRequest, _scope: Scope) -> ExpressionResponse:
    """Reports which names in an expression need shapes or values, and checks any that are given. Nothing runs."""
    answer = ExpressionResponse(request.expression)
    with keeping_errors(answer):
        found = parse_expression(request.expression or "", request.shapes)
        if request.shapes:
            _read_inputs(found, request)
        answer.expression, answer.names = found.text, list(found.names)
        answer.scalars = list(found.scalars)
    return answer


def _read_inputs(expression: Expression, request: ExpressionRequest) -> tuple[list[protocol.Operand], dict[str, str]]:
    """The tensors, and the values of the other names. A name that has a dtype of its own is a tensor."""
    names = [name for name in expression.names if name in request.shapes and name not in request.dtypes]
    values = read_scalars({name: request.shapes[name] for name in names}, expression.scalars)
    tensors = [name for name in expression.names if name not in values]
    return read_operands(tensors, request.shapes, request.dtypes), values


async def cached_traces(expression: str, root: Path, most: int, scope: Scope) -> list[tuple[Trace, bool]]:
    """An expression's cached traces for any shapes and device, each with whether it used torch.compile."""
    found = []
    for record, shared in await asyncio.to_thread(of_expression, scope.store, expression, root, most):
        trace = Trace(expression, from_cache=True, shared=shared)
        await fill(trace, record.dispatch, scope.roofs, None, {}, record.dispatch.device)
        found.append((trace, record.compiled))
    return found


class _Tracer:
    def __init__(self, request: TraceRequest, runner: Runner, scope: Scope) -> None:
        self.answer = TraceResponse()
        self._request = request
        self._runner = runner
        self._scope = scope
        self._named = load_table().named(request.hardware) if request.hardware else None
        self._job = protocol.TraceJob(runner.options.device, request.warmup, request.runs)

    async def expression(self) -> None:
        root = self._scope.context.project(self._scope.context.folder)
        answer, request = self.answer, self._request
        answer.op = request.expression
        expression = parse_expression(request.expression or "", request.shapes)
        operands, values = _read_inputs(expression, request)
        dtype = request.dtype and dtype_named(request.dtype)
        if unused := sorted(request.shapes.keys() - set(expression.names)):
            answer.warnings.append(f"The expression does not use {', '.join(unused)}.")
        cache, setup = await self._setup(root)
        dtype = dtype or ("float32" if setup.device.kind == "cpu" else "float16")
        operands = [replace(each, dtype=each.dtype or dtype) for each in operands]
        job = replace(self._job, code=expression.as_lambda(values), operands=operands, values=values)
        await self._fill_from_cache_or_run(answer, expression.text, job, cache, setup, root)
        if request.compile and answer.status not in ("error", "timeout"):
            answer.compiled = Trace(f"torch.compile({request.expression})")
            await self._fill_from_cache_or_run(
                answer.compiled, expression.text, replace(job, compile=True), cache, setup, root
            )
        self._finish()

    async def kernel(self, selection: Selection) -> None:
        """Traces a kernel and its reference. These traces are never cached, since the user's code keeps changing."""
        answer, job = self.answer, replace(self._job, tree=selection.tree, selector=selection.selector)
        if self._request.share or self._request.shapes or self._request.dtype or self._request.dtypes:
            raise CannotRun("A kernel's inputs come from its `args`, and its trace is not shared. Trace an expression.")
        found, job, case = await self._run(answer, job)
        answer.op = case.name if case else selection.selector.name
        answer.sources[str(selection.path)] = selection.tree.buffers[str(selection.path)]
        answer.warnings += unused_sweep(self._request, case.params) if case else []
        if found:
            await self._fill(answer, found, protocol.startup_env_of(job))
        if case and case.params:
            point = ", ".join(f"{key}={value}" for key, value in case.params.items())
            answer.notes.insert(0, f"This is the last point of its sweep: {point}.")
        if case and case.has_reference:
            unchecked = "The work is counted from the reference. A benchmark checks the result; a trace does not."
            answer.notes += [unchecked] * bool(answer.roofline)
            answer.reference = await self._beside(f"the reference of {case.name}", replace(job, reference=True))
        if case and self._request.compile:
            title = f"torch.compile of {'the reference' if case.has_reference else case.name}"
            answer.compiled = await self._beside(title, replace(job, reference=case.has_reference, compile=True))
        self._finish()

    async def _beside(self, title: str, job: protocol.TraceJob) -> Trace:
        trace = Trace(title)
        if found := (await self._run(trace, job))[0]:
            await self._fill(trace, found, protocol.startup_env_of(job))
        return trace

    async def _setup(self, root: Path) -> tuple[TraceCache | None, DispatchConfig]:
        """Finds the cache and the dispatch configuration. If that is cached too, torch is never imported."""
        runner = self._runner
        if self._request.cache == "off":
            described = await runner.describe()
            return None, DispatchConfig(described.device, described.dispatch)
        fingerprint = await runner.ask(protocol.FingerprintJob(), protocol.Fingerprinted)
        cache = TraceCache(self._scope.store, fingerprint, runner.options.device, root, self.answer.warnings)
        if self._request.cache == "use" and (setup := await asyncio.to_thread(cache.setup)):
            return cache, setup
        return cache, await asyncio.to_thread(cache.keep_setup, await runner.describe())

    async def _fill_from_cache_or_run(
        self,
        trace: Trace,
        expression: str,
        job: protocol.TraceJob,
        cache: TraceCache | None,
        setup: DispatchConfig,
        root: Path,
    ) -> None:
        key, record = key_of(expression, job, setup), None
        if cache and self._request.cache == "use":
            own = await asyncio.to_thread(cache.own, key, setup)
            record = own or cache.shared(key, expression)
            trace.from_cache, trace.shared = record is not None, record is not None and own is None
        if record is None and (found := (await self._run(trace, job))[0]):
            record = TraceRecord(FORMAT, expression, job.compile, key, found)
            # If the worker's device differs from the setup's, the cache key does not describe this trace.
            if cache and found.status == "ok" and found.device == setup.device:
                await asyncio.to_thread(cache.keep, record, setup)
        if record:
            device = setup.device if trace.shared else record.dispatch.device
            await self._fill(trace, record.dispatch, {}, device)
            if self._request.share and record.dispatch.status == "ok":
                self.answer.files.append(str(share(record, root)))
                if record.dispatch.busy:
                    self.answer.warnings.append(
                        "The shared trace ran beside other work. Refresh it before you commit it."
                    )

    async def _run(
        self, trace: Trace, job: protocol.TraceJob
    ) -> tuple[Dispatch | None, protocol.TraceJob, protocol.Case | None]:
        """Runs a trace job. Returns the dispatch, the job as it finally ran, and the kernel's case."""
        from rooflens.profilers.kineto.live import read_dispatch  # a cache hit does not need this import

        timeout = self._runner.options.timeout
        transcript = await self._runner.run(job, timeout)
        job = replace(job, tree=job.tree and replace(job.tree, startup_env=transcript.startup_env))
        loaded, traced = transcript.last(protocol.Loaded), transcript.last(protocol.Traced)
        case = loaded.cases[-1] if loaded else None
        if traced:
            traced.notes += transcript.notes
            now = datetime.now(timezone.utc).isoformat(timespec="seconds")
            return await asyncio.to_thread(read_dispatch, traced, now), job, case
        if (failed := transcript.last(protocol.Failed)) and failed.setup:
            raise CannotRun(failed.message)
        ending = failures.explain(transcript, timeout)
        trace.status, trace.message = "timeout" if ending.status == "timeout" else "error", ending.message
        if job.code and re.search(r"(?i)\b(indices|long|int64|bool(ean)?)\b", ending.message):
            trace.message = trace.message.rstrip(".") + "." + _INDEX_ADVICE
        return None, job, case

    async def _fill(self, trace: Trace, found: Dispatch, env: dict[str, str], device: DeviceInfo | None = None) -> None:
        await fill(trace, found, self._scope.roofs, self._runner.measure, env, device or found.device, self._named)
        trace.raw_table = found.raw_table if self._request.verbose else None

    def _finish(self) -> None:
        answer, named = self.answer, self._named
        if answer.status in ("error", "timeout") and not (answer.reference and answer.reference.status == "ok"):
            answer.error = answer.message
        device = next((each.device for each in (answer, answer.reference) if each and each.device), None)
        if named and device and _own_card(device) != named.card:
            answer.warnings.append(
                f"This ran on {device.name}, not on {named.card}. "
                "Percentages of another device's roof say nothing of how it would run there."
            )


async def fill(
    trace: Trace,
    found: Dispatch,
    roofs: Roofs,
    measure: Measure | None,
    env: dict[str, str],
    device: DeviceInfo,
    named: Peaks | None = None,
) -> None:
    """Copies a dispatch into the trace and adds its roofline, which always uses the current peaks."""
    copied = ("status", "message", "total_duration_us", "call_us", "kernels", "path", "inputs", "device", "cache")
    for name in (*copied, "runs", "measured_at"):
        setattr(trace, name, getattr(found, name))
    work, total, own_card = found.work, found.total_duration_us, _own_card(device)
    trace.flops, trace.bytes, trace.notes = work.flops, work.bytes, list(found.notes)
    trace.primary_kernel = found.kernels[0] if found.kernels and found.status == "ok" else None
    trace.hardware = (named.card if named else own_card) or device.name
    if total is None:
        return
    timed = Timed(total, work, device, found.cache == "cold", found.busy)
    if named and named.card != own_card:
        placement: Placement = place(replace(timed, cold=True), Ceilings([], {}), named)
    else:
        placement = await roofs.place(timed, env, measure, refresh=not trace.from_cache)
    trace.roofline = rates(work, total, placement)
    trace.notes += placement.notes + [f"Not counted, because {work.unknown}."] * bool(work.unknown)


def _own_card(device: DeviceInfo) -> str | None:
    try:
        return load_table().resolve(device.kind, device.name, device.specs).card
    except CannotRun:  # placing the trace reports what is wrong with the user's table
        return None
