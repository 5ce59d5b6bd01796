"""Code actions for a kernel's hazards."""

from __future__ import annotations

from collections.abc import Iterator

from lsprotocol import types

from rooflens.discovery.decorator.hazard_edits import Decorated, Insertion
from rooflens.discovery.runnable import Runnable
from rooflens.lsp.documents import Document
from rooflens.lsp.state import SessionState, ShownRuns
from rooflens.model.results import Result
from rooflens.present import hazards, text
from rooflens.worker.protocol import BREAKS_ON, Hazard


def actions(state: SessionState, document: Document, line: int) -> Iterator[tuple[str, types.TextEdit]]:
    """On the kernel, and on the line that a hazard points at."""
    for kernel in document.outline.kernels if document.path in state.entries else ():
        is_here = document.kernel_at(line) is kernel
        found = [
            (result, hazard)
            for entry in state.shown(document, kernel)
            for result, hazard in hazards.distinct(entry.results)
            if (is_here or _points_at(state, document, entry, hazard, line))
            and not state.staleness(document, kernel, entry)
        ]
        for title, insertion in dict(_insertions(document, kernel, found) if found else ()).items():
            at = document.position(insertion.line, insertion.column)
            yield text.one_line(title), types.TextEdit(types.Range(at, at), insertion.text)


def _insertions(
    document: Document, kernel: Runnable, found: list[tuple[Result, Hazard]]
) -> Iterator[tuple[str, Insertion]]:
    tree = document.syntax_tree()
    decorated = Decorated.find(document.text, tree, kernel) if tree else None
    for result, hazard in found if decorated else ():
        if decorated and (case := decorated.adding_case(hazard, result.params)):
            yield f"Add a case with {hazard.summary.removeprefix(BREAKS_ON)}", case
    for kind in dict.fromkeys(hazard.kind for _, hazard in found):
        if decorated and (assumption := decorated.assuming(kind)):
            yield f"Assume that {kind} hazards do not apply to {kernel.function}", assumption


def _points_at(state: SessionState, document: Document, entry: ShownRuns, hazard: Hazard, line: int) -> bool:
    own = [frame for frame in hazard.frames if frame.path == str(document.path)]
    return bool(own) and state.current_line(own[-1], document, entry) == line
