"""What hovering a line shows: profiles, compilers' figures and a kernel's results."""

from __future__ import annotations

from lsprotocol import types

from rooflens.discovery.runnable import Runnable
from rooflens.lsp.documents import Document
from rooflens.lsp.features import diagnostics, kernels, machine_code, profile_marks, resources, variants
from rooflens.lsp.state import SessionState
from rooflens.present.editor import hover as shown


def hover(state: SessionState, document: Document, position: types.Position) -> types.Hover | None:
    line = position.line + 1
    parts = []
    if (kernel := document.kernel_at(line)) and line <= kernel.line:
        parts += [_of_kernel(state, document, kernel, position), profile_marks.kernel_hover(state, document, kernel)]
    parts += [profile_marks.hover(state, document, line), resources.hover(state, document, line)]
    parts.append(machine_code.hover(state, document, line))
    if not (markdown := "\n\n---\n\n".join(filter(None, parts))):
        return None
    return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, markdown), document.line_range(line))


def _of_kernel(state: SessionState, document: Document, kernel: Runnable, position: types.Position) -> str | None:
    entry = state.foremost(document, kernel)
    if entry is None:
        shared = state.shared(document, kernel)
        return shown.shared_hover(shared) if shared else None
    stale = state.staleness(document, kernel, entry)
    others = [] if stale else [each for each in state.on_all_targets(document, kernel) if each is not entry]
    elsewhere = [result for each in others if not state.staleness(document, kernel, each) for result in each.results]
    results = variants.current_rankings(state, document, entry).withdraw_others(entry.results)
    if not state.has_palette:
        return shown.hover(results, stale, elsewhere)
    commands = [*kernels.remedies(state, document, kernel)] or kernels.ways_to_run(state, document, kernel)[:1]
    commands.append(kernels.show_results(document, kernel))
    links = [shown.link(each.title, each.command, each.arguments) for each in commands]
    above = diagnostics.messages_at(state, document, kernel, position)
    return shown.hover(results, stale, elsewhere, links, above)
