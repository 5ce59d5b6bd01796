"""A document's lenses and inlay hints."""

from __future__ import annotations

from collections.abc import Mapping

from lsprotocol import types

from rooflens.discovery.runnable import Runnable
from rooflens.lsp.documents import Document
from rooflens.lsp.features import capture, kernels, profile_marks
from rooflens.lsp.features.kernels import RESULT_COLUMNS
from rooflens.lsp.features.lens_rows import LensRows
from rooflens.lsp.features.resources import ASSEMBLY
from rooflens.lsp.job_list import JobState
from rooflens.lsp.state import SessionState
from rooflens.present.editor.hint import hint
from rooflens.present.fitting import HINT_COLUMNS, LENS_COLUMNS

NEAR_LINES = 10  # a result stays this near its button, so that the two are on the screen together
MOST_ROWS = 4
SHARED_RESULT_COLUMNS = RESULT_COLUMNS - len(" | Benchmark this kernel")


def lenses(state: SessionState, document: Document, jobs: Mapping[str, JobState]) -> list[types.CodeLens]:
    rows = LensRows()
    for kernel in document.outline.kernels:
        _lay_out(rows, state, document, kernel, jobs.get(kernel.id))
    for function, command in [*kernels.on_definitions(state, document), *kernels.of_builders(state, document)]:
        # The figures need the first row in an editor of half the width, so the view's lenses go below a decorator.
        first = function.name_line if command.command == ASSEMBLY else function.line
        rows.add(command, _lines_from(first, function.last_line))
    return rows.lenses + capture.lenses(document)


def hints(state: SessionState, document: Document, visible: types.Range, has_lenses: bool) -> list[types.InlayHint]:
    """Without lenses, the hint has the verdict."""
    found = []
    for kernel in document.outline.kernels:
        is_visible = visible.start.line <= kernel.line - 1 <= visible.end.line
        entry = state.foremost(document, kernel) if is_visible else None
        if entry is None:
            continue
        is_one_of_several = len(state.shown(document, kernel)) > 1
        label = kernels.target_label(entry) if is_one_of_several else ""
        room = min(HINT_COLUMNS, LENS_COLUMNS - len(document.lines[kernel.line - 1].expandtabs(4)) - 1) - len(label)
        if not has_lenses:
            said = kernels.result_title(state, document, kernel, entry, HINT_COLUMNS - len(label), is_one_of_several)
        elif state.staleness(document, kernel, entry):
            continue
        else:
            titles = [each.title for each in kernels.outcome(state, document, kernel, None, _result_columns(kernel))]
            said = hint(entry.results, next(title for title in titles if title.startswith(label)), room)
        if said:
            found.append(types.InlayHint(document.position(kernel.line), label + said, padding_left=True))
    return found


def _lay_out(rows: LensRows, state: SessionState, document: Document, kernel: Runnable, job: JobState | None) -> None:
    """The buttons never move. The result has a row of its own, and what it calls for has the next."""
    lines = _rows_of(kernel)
    outcome = kernels.outcome(state, document, kernel, job, _result_columns(kernel))
    buttons, follow_ups = kernels.ways_to_run(state, document, kernel), kernels.follow_ups(state, document, kernel, job)
    others, profiled = kernels.other_runs(state, document, kernel), profile_marks.summary(state, document, kernel)
    if len(lines) == 1:
        results = [each for each in outcome if each.command != kernels.CANCEL]  # a second click must not cancel
        waiting = [each for each in outcome if each not in results]
        for command in (*results[:1], buttons[0]):
            rows.add(command, lines)
        _add_results(rows, results[1:], lines, kernels.show_results(document, kernel))
        for command in (*waiting, *follow_ups, *buttons[1:], *others):
            rows.add(command, lines)
        return
    later = lines[2:] or lines
    searching = [each for each in follow_ups if each.command == kernels.CANCEL]
    remedies = [each for each in follow_ups if each not in searching]
    for command in buttons:
        rows.add(command, lines)
    _add_results(rows, outcome, lines, kernels.show_results(document, kernel))
    for command in searching:
        rows.add(command, lines)
    for command in remedies:
        rows.add(command, [*later, lines[0]])
    for command in others:
        if rows.room(lines[0]) - len(command.title) >= LENS_COLUMNS - RESULT_COLUMNS:
            rows.add(command, lines)
        elif not searching:  # a row that came and went with each search would make the code jump
            rows.add(command, later)
    for command in profiled:
        rows.add(command, later if outcome else lines[1:])


def _add_results(rows: LensRows, results: list[types.Command], lines: list[int], show_all: types.Command) -> None:
    """A result is never cut, since its end may hold a doubt about its figures."""
    left_out = 0
    for command in results:
        if any(rows.room(line) >= len(command.title) for line in lines[1:] or lines):
            rows.add(command, lines[1:] or lines)
        else:
            left_out += 1
    if left_out:
        rows.add(types.Command(f"+{left_out} more", show_all.command, arguments=show_all.arguments), lines[::-1])


def _rows_of(kernel: Runnable) -> list[int]:
    """The lines that its lenses may stand above."""
    is_near = 0 < kernel.line - kernel.first_line <= NEAR_LINES
    return [kernel.first_line, *_lines_from(kernel.line if is_near else kernel.first_line + 1, kernel.last_line)]


def _lines_from(first: int, last: int) -> range:
    return range(first, min(first + MOST_ROWS, last + 1))


def _result_columns(kernel: Runnable) -> int:
    return RESULT_COLUMNS if kernel.last_line > kernel.first_line else SHARED_RESULT_COLUMNS
