"""The one way into every use case. A front builds a request, calls `Service.handle`, and shows the response."""

from __future__ import annotations

import asyncio
import contextlib
import pkgutil
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from rooflens.errors import CannotRun
from rooflens.model.response import Response
from rooflens.service import requests
from rooflens.service.context import Context
from rooflens.service.hardware.roofs import Roofs
from rooflens.service.scope import Scope
from rooflens.store.database import Store
from rooflens.targets.link import Consent
from rooflens.targets.pool import Pool


class _UseCase(NamedTuple):
    """`function` takes the request and a `Scope`. One that runs on each target also takes that target's `Runner`."""

    function: str  # named, not imported, so that no command pays for another's imports
    on_each_target: bool = False


_USE_CASES: dict[type[requests.Request], _UseCase] = {
    requests.BenchRequest: _UseCase("bench.run:bench"),
    requests.BaselineRequest: _UseCase("baselines.actions:act"),
    requests.DiffRequest: _UseCase("baselines.diff:diff"),
    requests.ReportRequest: _UseCase("report.gather:gather"),
    requests.TraceRequest: _UseCase("trace.run:trace"),
    requests.ExpressionRequest: _UseCase("trace.run:check_expression"),
    requests.CompileRequest: _UseCase("compiling.run:compile_file"),
    requests.ListingRequest: _UseCase("compiling.listings:read"),
    requests.RecordRequest: _UseCase("profile.recording:record"),
    requests.AnalyzeRequest: _UseCase("profile.analyze:analyze"),
    requests.ExtractRequest: _UseCase("profile.extraction:extract", on_each_target=True),
    requests.CaptureRequest: _UseCase("capture:capture"),
    requests.ProfilersRequest: _UseCase("profile.tools:list_profilers", on_each_target=True),
    requests.CountersRequest: _UseCase("profile.tools:list_counters", on_each_target=True),
    requests.DevicesRequest: _UseCase("hardware.devices:overview", on_each_target=True),
    requests.AttributesRequest: _UseCase("hardware.devices:attributes", on_each_target=True),
    requests.CardsRequest: _UseCase("hardware.devices:list_cards", on_each_target=True),
    requests.OccupancyRequest: _UseCase("hardware.devices:launch_occupancy", on_each_target=True),
    requests.CeilingsRequest: _UseCase("hardware.measure:measure", on_each_target=True),
    requests.ListTargetsRequest: _UseCase("targets:list_targets"),
    requests.AddTargetRequest: _UseCase("targets:add_target"),
    requests.EditTargetRequest: _UseCase("targets:edit_target"),
    requests.RemoveTargetRequest: _UseCase("targets:remove_target"),
    requests.CheckTargetRequest: _UseCase("targets:check_target", on_each_target=True),
    requests.DoctorRequest: _UseCase("doctor:diagnose"),
}


class Service:
    """Holds what outlasts a request: warm workers, the store and measured ceilings."""

    def __init__(self, consent: Consent | None = None, pool: Pool | None = None) -> None:
        self._pool = pool or Pool(consent)
        self._store = Store()
        self._roofs = Roofs(self._store)

    async def handle(self, request: requests.Request, context: Context) -> Response:
        """Neither a failure nor a cancellation is raised. The response says so, and keeps what was finished."""
        use_case, scope = _USE_CASES[type(request)], self.scope(context)
        function: Callable[..., Any] = pkgutil.resolve_name(f"rooflens.service.{use_case.function}")
        response: Response
        try:
            if use_case.on_each_target:
                assert isinstance(request, requests.TargetRequest)
                response = await scope.on_each_target(request, partial(function, request, scope))
            else:
                response = await function(request, scope)
        except CannotRun as error:
            response = request.refusal(str(error), _target_names(request, scope))
        except asyncio.CancelledError:
            response = request.cancelled()
        response.warnings[:] = dict.fromkeys([*response.warnings, *self._store.take_notices()])
        return response

    def scope(self, context: Context) -> Scope:
        return Scope(context, self._pool, self._store, self._roofs)

    async def close(self) -> None:
        await self._pool.close()


def _target_names(request: requests.Request, scope: Scope) -> list[str]:
    with contextlib.suppress(CannotRun):  # the fault is in the settings themselves
        if isinstance(request, requests.TargetRequest):
            return [each.target.name for each in scope.options(request)]
    return []
