"""Mistakes in decorators, wrong results, hazards, compilers' findings, and exceptions on the lines that raised them."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from pathlib import Path

from lsprotocol import types

from rooflens.discovery.runnable import Runnable
from rooflens.lsp import compiled
from rooflens.lsp.documents import Document
from rooflens.lsp.features import machine_code, profile_marks, resources
from rooflens.lsp.state import SessionState, ShownRuns
from rooflens.model.results import Result
from rooflens.present import comparison, hazards, text
from rooflens.worker.protocol import WIDE_TOLERANCE, Location

MOST_PER_KERNEL = 10
_OF_EACH_POINT = ("slower", "wrong", "error", "timeout")


def collect(state: SessionState) -> dict[str, list[types.Diagnostic]]:
    """By URI, for the whole workspace: an exception may lie in a file that a kernel imports."""
    found: dict[str, list[types.Diagnostic]] = collections.defaultdict(list)
    for document in state.documents.values():
        for problem in document.outline.problems:
            where = document.range(problem.line, problem.column, problem.end_column)
            found[document.uri].append(_diagnostic(where, problem.message, "decorator"))
        current = compiled.current_in(state, document)
        for where, message, code in resources.problems(state, document, current):
            severity = types.DiagnosticSeverity.Error if code == "compile" else types.DiagnosticSeverity.Warning
            found[document.uri].append(_diagnostic(where, message, code, severity))
        for each in machine_code.problems(document, current):
            if _diagnostic(*each) not in found[document.uri]:  # several kernels may inline one helper
                found[document.uri].append(_diagnostic(*each))
        for where, message, code in profile_marks.problems(state, document):
            found[document.uri].append(_diagnostic(where, message, code, types.DiagnosticSeverity.Information))
        for kernel in document.outline.kernels if document.path in state.entries else ():
            for entry in state.shown(document, kernel):
                for uri, diagnostic in _of_entry(state, document, kernel, entry):
                    if diagnostic not in found[uri]:  # a file that fails to load fails every kernel alike
                        found[uri].append(diagnostic)
    return found


def messages_at(state: SessionState, document: Document, kernel: Runnable, position: types.Position) -> list[str]:
    """Those about a kernel's results that cover this position."""
    return [
        diagnostic.message
        for entry in state.shown(document, kernel)
        for uri, diagnostic in _of_entry(state, document, kernel, entry)
        if uri == document.uri and diagnostic.range.start <= position <= diagnostic.range.end
    ]


def _of_entry(
    state: SessionState, document: Document, kernel: Runnable, entry: ShownRuns
) -> Iterator[tuple[str, types.Diagnostic]]:
    """VS Code puts all that cover a place above our hover, where they could push the answer out of sight.

    So there, one stands for a sweep's other points. Only one stays on the kernel's name, and the rest go on its
    decorator.
    """
    if not state.has_palette:
        yield from _of_points(state, document, kernel, entry)
        return
    alike: dict[tuple[str, str, object], list[types.Diagnostic]] = collections.defaultdict(list)
    for uri, each in _of_points(state, document, kernel, entry):
        alike[uri, str(each.range), each.code if each.code in _OF_EACH_POINT else each.message].append(each)
    is_name_free = True
    for (uri, *_), (first, *others) in alike.items():
        if others and first.code in _OF_EACH_POINT:
            first.message += " Other points too: Show results has them."
        if uri == document.uri and first.range == document.name_range(kernel) and kernel.first_line < kernel.line:
            if is_name_free and first.severity != types.DiagnosticSeverity.Hint:
                is_name_free = False
            else:
                first.range = document.line_range(kernel.first_line)
        yield uri, first


def _of_points(
    state: SessionState, document: Document, kernel: Runnable, entry: ShownRuns
) -> Iterator[tuple[str, types.Diagnostic]]:
    failures = [result for result in entry.results if result.status != "ok" or result.fails_task_check]
    warnings = {note for result in entry.results for note in result.notes if note.startswith(WIDE_TOLERANCE)}
    slower = [result for result in entry.results if result.is_slower]
    found = hazards.distinct(entry.results)
    if not (failures or warnings or slower or found) or state.staleness(document, kernel, entry):
        return
    for result in failures[:MOST_PER_KERNEL]:
        message = f"{'Wrong result. ' if result.status == 'wrong' else ''}{_at(result)}{result.message}"
        if result.status == "ok":
            message = f"{_at(result)}{text.task_check(result)}"
        for uri, where in _places(state, document, kernel, entry, result.frames):
            yield uri, _diagnostic(where, message, "wrong" if result.status == "ok" else result.status)
    for result, hazard in found[:MOST_PER_KERNEL]:
        severity = types.DiagnosticSeverity.Hint if hazard.is_hint else types.DiagnosticSeverity.Warning
        for uri, where in _places(state, document, kernel, entry, hazard.frames):
            yield uri, _diagnostic(where, text.one_line(_at(result) + hazard.message), hazard.kind, severity)
    for result in slower[:MOST_PER_KERNEL]:
        message = _at(result) + comparison.sentence(result)
        warning = types.DiagnosticSeverity.Warning
        yield document.uri, _diagnostic(document.name_range(kernel), text.one_line(message), "slower", warning)
    for note in sorted(warnings):
        message = note.removeprefix("Warning: ")
        yield (
            document.uri,
            _diagnostic(document.name_range(kernel), message, "tolerance", types.DiagnosticSeverity.Warning),
        )


def _at(result: Result) -> str:
    where = (f"at {text.parameters(result)}" * bool(result.params) + text.on(result.target)).strip()
    return f"{where[0].upper()}{where[1:]}: " if where else ""


def _places(
    state: SessionState, document: Document, kernel: Runnable, entry: ShownRuns, frames: list[Location]
) -> Iterator[tuple[str, types.Range]]:
    """The innermost line in the kernel's own file, and the innermost of all if that is elsewhere."""
    own = [frame for frame in frames if Path(frame.path) == document.path]
    line = state.current_line(own[-1], document, entry) if own else None
    yield document.uri, document.line_range(line) if line else document.name_range(kernel)
    if frames and (path := Path(frames[-1].path)) != document.path:
        line = state.current_line(frames[-1], document, entry)
        if line and path in state.documents:
            yield state.documents[path].uri, state.documents[path].line_range(line)
        elif line:
            yield path.as_uri(), types.Range(types.Position(line - 1, 0), types.Position(line, 0))


def _diagnostic(
    where: types.Range,
    message: str,
    code: str,
    severity: types.DiagnosticSeverity = types.DiagnosticSeverity.Error,
) -> types.Diagnostic:
    return types.Diagnostic(where, message, severity, code=code, source="rooflens")
