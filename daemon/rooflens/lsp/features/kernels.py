"""The commands that a document offers, as code actions and for its lenses."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from lsprotocol import types

from rooflens.discovery.decorator.scaffold import insertions
from rooflens.discovery.gpu_functions import GpuFunction
from rooflens.discovery.runnable import Runnable
from rooflens.lsp.documents import Document
from rooflens.lsp.features import builders, capture, choices, hazards, profile_marks, resources, variants
from rooflens.lsp.features.choices import lens_arguments
from rooflens.lsp.features.lens_rows import GAP
from rooflens.lsp.features.profile_marks import PROFILE
from rooflens.lsp.job_list import JobState
from rooflens.lsp.state import SessionState, ShownRuns
from rooflens.present import text
from rooflens.present.fitting import fit
from rooflens.present.headline import essential_columns, gravity, parts, shared_headline
from rooflens.targets.target import LOCAL

BENCH = "rooflens.bench"
CANCEL = "rooflens.cancel"
BASELINE = "rooflens.baseline"
TRACE = "rooflens.trace"
EXPRESSION = "rooflens.expression"
HARDWARE = "rooflens.hardware"
DIFF = "rooflens.diffBaseline"
REPORT = "rooflens.report"
KERNELS = "rooflens.kernels"

RESULT_COLUMNS = 92  # as much as a window of 1024 pixels shows, beside its side bar


def actions(
    state: SessionState, document: Document, at: types.Range, jobs: Mapping[str, JobState]
) -> list[types.CodeAction]:
    line = at.start.line + 1
    found = [
        _edit(
            document,
            f"Change to {problem.replacement}",
            types.CodeActionKind.QuickFix,
            [types.TextEdit(document.range(problem.line, problem.column, problem.end_column), problem.replacement)],
        )
        for problem in document.outline.problems
        if problem.replacement and line <= problem.line <= at.end.line + 1
    ]
    quick_fix = types.CodeActionKind.QuickFix
    found += [_edit(document, title, quick_fix, [edit]) for title, edit in hazards.actions(state, document, line)]
    on_functions = [*on_definitions(state, document), *of_builders(state, document)]
    compiling = [command for function, command in on_functions if function.line <= line <= function.last_line]
    if compiling:
        return found + [types.CodeAction(command.title, command=command) for command in compiling]
    if kernel := document.kernel_at(line):
        commands = [
            *ways_to_run(state, document, kernel),
            *outcome(state, document, kernel, jobs.get(kernel.id), RESULT_COLUMNS),
            *follow_ups(state, document, kernel, jobs.get(kernel.id)),
            *other_runs(state, document, kernel),
            *profile_marks.summary(state, document, kernel),
            *_baseline_commands(state, document, kernel),
        ]
        if state.entry(document, kernel):
            commands.append(show_results(document, kernel))
        fixes = list(remedies(state, document, kernel))
        found += [types.CodeAction(c.title, kind=types.CodeActionKind.QuickFix, command=c) for c in fixes]
        return found + [types.CodeAction(c.title, command=c) for c in commands if c not in fixes]
    tree = document.syntax_tree()
    if tree and (inserted := insertions(tree, document.outline.kernels, line)):
        edits = [types.TextEdit(document.range(before, 0, 0), added) for before, added in inserted]
        found.append(_edit(document, "Add the Rooflens benchmark decorator", types.CodeActionKind.Refactor, edits))
    return found + capture.actions(document, line)


def on_definitions(state: SessionState, document: Document) -> list[tuple[GpuFunction, types.Command]]:
    return [*resources.commands(state, document), *profile_marks.commands(state, document)]


def of_builders(state: SessionState, document: Document) -> Iterator[tuple[GpuFunction, types.Command]]:
    for function, file, kernel in builders.benchmarks(state, document):
        name = text.label(kernel.id, 30)
        title = f"Benchmark {name}"
        if entry := state.entry(file, kernel):
            title = f"{name}: {result_title(state, file, kernel, entry, RESULT_COLUMNS - len(name) - 2)}"
        yield function, types.Command(title, command=BENCH, arguments=[lens_arguments(state, file, kernel)])


def ways_to_run(state: SessionState, document: Document, kernel: Runnable) -> list[types.Command]:
    arguments = [lens_arguments(state, document, kernel)]
    return [
        types.Command(title="Benchmark this kernel", command=BENCH, arguments=arguments),
        types.Command(title="Trace PyTorch dispatch", command=TRACE, arguments=arguments),
        types.Command(title="Profile", command=PROFILE, arguments=arguments),
    ]


def other_runs(state: SessionState, document: Document, kernel: Runnable) -> Iterator[types.Command]:
    for title, more in choices.choices(state, document, kernel):
        yield types.Command(title=title, command=BENCH, arguments=[{"uri": document.uri, "kernel": kernel.id, **more}])
    if rank_title := variants.rank_title(state, document, kernel):
        arguments = {**lens_arguments(state, document, kernel), "rank": True}
        yield types.Command(title=rank_title, command=BENCH, arguments=[arguments])


def outcome(
    state: SessionState, document: Document, kernel: Runnable, job: JobState | None, columns: int
) -> list[types.Command]:
    """Its results, the worst target's first, or what stands in their place. They share `columns` where they can."""
    arguments = [lens_arguments(state, document, kernel)]
    entries = state.shown(document, kernel)
    if job and not _has_figures(state, document, entries):
        return [types.Command(title=f"{job.capitalize()}… click to cancel", command=CANCEL, arguments=arguments)]
    if not entries:
        shared = state.shared(document, kernel)
        title = shared_headline(shared, columns) if shared else None
        return [types.Command(title=title, command=BENCH, arguments=arguments)] if title else []
    found = []
    for entry in sorted(entries, key=lambda each: -gravity(each.results)):
        if len(entries) == 1:
            title = result_title(state, document, kernel, entry, columns)
        else:
            label = target_label(entry)
            needed = essential_columns(entry.results, stale=bool(state.staleness(document, kernel, entry)))
            room = min(max(columns // 2 - GAP - len(label), needed), columns - len(label))
            title = label + result_title(state, document, kernel, entry, room, labelled=True)
        found.append(types.Command(title=title, command=BENCH, arguments=[_which(state, document, kernel, [entry])]))
    return found


def follow_ups(state: SessionState, document: Document, kernel: Runnable, job: JobState | None) -> list[types.Command]:
    """What its results call for."""
    entries = state.shown(document, kernel)
    if job and not _has_figures(state, document, entries):
        return []
    is_slower = any(result.is_slower for entry in entries for result in entry.results)
    found = [each for each in remedies(state, document, kernel) if each.command != BENCH] if is_slower else []
    if job and any(entry.awaits_hazards for entry in entries):
        arguments = [lens_arguments(state, document, kernel)]
        found.append(types.Command(title="Looking for hazards… click to cancel", command=CANCEL, arguments=arguments))
    return found


def result_title(
    state: SessionState, document: Document, kernel: Runnable, entry: ShownRuns, columns: int, labelled: bool = False
) -> str:
    """`labelled` is for a title that its target's name will precede."""
    stale = bool(state.staleness(document, kernel, entry))
    names_target = not labelled and state.names_target(document, entry)
    return fit(parts(entry.results, stale=stale, names_target=names_target, room=columns), columns)


def target_label(entry: ShownRuns) -> str:
    return f"{text.label(entry.target, 20)}: "


def show_results(document: Document, kernel: Runnable) -> types.Command:
    return types.Command(title="Show results", command=REPORT, arguments=[{"uri": document.uri, "kernel": kernel.id}])


def _has_figures(state: SessionState, document: Document, entries: list[ShownRuns]) -> bool:
    """Whether the command that is running has them from every target that it was given."""
    done = [entry for entry in entries if entry.is_running]
    asked = done[0].request.target if done and done[0].request else None
    return len(done) >= len(set(asked or state.chosen_targets(document)))


def _which(state: SessionState, document: Document, kernel: Runnable, entries: list[ShownRuns]) -> dict[str, object]:
    targets = [entry.target for entry in entries]
    is_usual = targets == state.chosen_targets(document) == [LOCAL]
    return {**lens_arguments(state, document, kernel), **({} if is_usual else {"target": targets})}


def remedies(state: SessionState, document: Document, kernel: Runnable) -> Iterator[types.Command]:
    """For a slowdown, or a comparison that could not be called."""
    fresh = [entry for entry in state.shown(document, kernel) if not state.staleness(document, kernel, entry)]
    results = [
        r for e in fresh for r in e.results if r.comparison and r.comparison.verdict in ("slower", "inconclusive")
    ]
    if results:
        entries = [entry for entry in fresh if entry.target in {result.target for result in results}]
        baseline, which = results[0].baseline, _which(state, document, kernel, entries)
        against = {"against": baseline.label} if baseline and baseline.kind == "git" else {}
        if all(run.record.may_be_baseline for entry in entries for run in entry.runs if run.result.comparison):
            yield types.Command(title="Accept as baseline", command=BASELINE, arguments=[{**which, "action": "accept"}])
        yield types.Command(title="Diff against the baseline", command=DIFF, arguments=[which])
        yield types.Command(title="Measure again", command=BENCH, arguments=[{**which, **against}])


def _baseline_commands(state: SessionState, document: Document, kernel: Runnable) -> Iterator[types.Command]:
    entry, which = state.entry(document, kernel), {"uri": document.uri, "kernel": kernel.id}
    baselines = [result.baseline for result in entry.results if result.baseline] if entry else []
    if entry and baselines:
        stale = state.edit_since(document, kernel, entry)
        if stale or not all(baseline.is_current for baseline in baselines):
            yield types.Command(title="Diff against the baseline", command=DIFF, arguments=[which])
        if not stale and not all(baseline.kind == "pinned" and baseline.is_current for baseline in baselines):
            yield types.Command(title="Pin as baseline", command=BASELINE, arguments=[{**which, "action": "pin"}])


def _edit(document: Document, title: str, kind: types.CodeActionKind, edits: list[types.TextEdit]) -> types.CodeAction:
    return types.CodeAction(title, kind=kind, edit=types.WorkspaceEdit(changes={document.uri: edits}))
