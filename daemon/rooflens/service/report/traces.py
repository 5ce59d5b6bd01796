"""Traces for the results page: an answer's sides, and those that are cached."""

from __future__ import annotations

import contextlib
from functools import partial
from pathlib import Path

from rooflens.errors import CannotRun
from rooflens.service import trace_cache
from rooflens.service.json_files import read_json
from rooflens.service.report.contents import Comparable
from rooflens.service.roofs import Roofs
from rooflens.service.trace import Trace, Traces, fill
from rooflens.store import database, traces

OWN_EXPRESSIONS = 10
TRACES_OF_EXPRESSION = 6


def of_answer(answer: Traces, title: str, stale: bool) -> Comparable:
    sides = {"kernel" if answer.reference else "eager": answer, "reference": answer.reference}
    every = {**sides, "torch.compile": answer.compiled}
    return Comparable(title, {name: trace for name, trace in every.items() if trace}, stale)


async def cached(root: Path, warnings: list[str]) -> list[Comparable]:
    """The project's shared traces, and the user's latest. The cache does not say which project those were for."""
    expressions, roofs, found = _shared_expressions(root, warnings), Roofs(), []
    with contextlib.suppress(database.StoreUnavailable):  # gathering the kernels has said so
        expressions = database.transact(partial(traces.latest_expressions, most=OWN_EXPRESSIONS)) + expressions
    for expression in dict.fromkeys(expressions):
        for record, shared in trace_cache.of_expression(expression, root, TRACES_OF_EXPRESSION):
            trace = Trace(expression, from_cache=True, shared=shared)
            await fill(trace, record.dispatch, roofs, None, {}, record.dispatch.device)
            found.append(Comparable(expression, {"torch.compile" if record.compiled else "eager": trace}))
    return found


def _shared_expressions(root: Path, warnings: list[str]) -> list[str]:
    found = []
    for path in sorted((root / trace_cache.FOLDER).glob("*.json")):
        try:
            document = read_json(path, trace_cache.LARGEST_MB, "Delete it, or share the trace again.")
        except CannotRun as error:
            warnings.append(f"A shared trace is left out. {error}")
            continue
        if isinstance(document, dict) and isinstance(document.get("expression"), str):
            found.append(document["expression"])
    return found
