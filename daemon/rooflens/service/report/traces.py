"""Groups traces for the results page, from a trace response or from the cache."""

from __future__ import annotations

import contextlib
from functools import partial
from pathlib import Path

from rooflens.config.files import read_json
from rooflens.errors import CannotRun
from rooflens.model.trace import TraceResponse
from rooflens.service.report.contents import TraceGroup
from rooflens.service.scope import Scope
from rooflens.service.trace import cache
from rooflens.service.trace.run import cached_traces
from rooflens.store import database, traces

OWN_EXPRESSIONS = 10
TRACES_OF_EXPRESSION = 6


def of_answer(answer: TraceResponse, title: str, stale: bool) -> TraceGroup:
    sides = {"kernel" if answer.reference else "eager": answer, "reference": answer.reference}
    every = {**sides, "torch.compile": answer.compiled}
    return TraceGroup(title, {name: trace for name, trace in every.items() if trace}, stale)


async def cached(root: Path, scope: Scope, warnings: list[str]) -> list[TraceGroup]:
    """The project's shared traces, and the user's latest. The cache does not say which project those were for."""
    expressions, found = _shared_expressions(root, warnings), []
    with contextlib.suppress(database.StoreUnavailable):  # gathering the kernels has already reported this
        expressions = scope.store.transact(partial(traces.latest_expressions, most=OWN_EXPRESSIONS)) + expressions
    for expression in dict.fromkeys(expressions):
        for trace, compiled in await cached_traces(expression, root, TRACES_OF_EXPRESSION, scope):
            found.append(TraceGroup(expression, {"torch.compile" if compiled else "eager": trace}))
    return found


def _shared_expressions(root: Path, warnings: list[str]) -> list[str]:
    found = []
    for path in sorted((root / cache.FOLDER).glob("*.json")):
        try:
            document = read_json(path, cache.LARGEST_MB, "Delete it, or share the trace again.")
        except CannotRun as error:
            warnings.append(f"A shared trace is left out. {error}")
            continue
        if isinstance(document, dict) and isinstance(document.get("expression"), str):
            found.append(document["expression"])
    return found
