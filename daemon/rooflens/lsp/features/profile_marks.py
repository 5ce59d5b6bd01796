"""Puts what profilers found on kernels, on GPU functions' definitions and on their source lines."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import PurePath, PureWindowsPath

from lsprotocol import types

from rooflens.discovery.gpu_functions import GpuFunction
from rooflens.discovery.runnable import Runnable
from rooflens.lsp.documents import Document
from rooflens.lsp.state import SessionState, ShownProfile, follow_line
from rooflens.model.profile import Advice, ProfiledKernel
from rooflens.present.editor import profile_marks as marks
from rooflens.present.terminal.profile import short_name

PROFILE = "rooflens.profile"
MOST_ADVICE = 3
MOST_UNDEFINED = 2  # kernels of libraries, whose advice stands on the decorated function

Problem = tuple[types.Range, str, str]  # a place, a message and a code


def of_kernel(state: SessionState, document: Document, kernel: Runnable) -> ShownProfile | None:
    return state.profiles.get((document.path, kernel.id))


def summary(state: SessionState, document: Document, kernel: Runnable) -> Iterator[types.Command]:
    if own := of_kernel(state, document, kernel):
        title = marks.lens(own.analysis, state.differs(own.sources))
        yield _showing(title, document, own)


def _showing(title: str, document: Document, found: ShownProfile) -> types.Command:
    arguments = {"uri": document.uri, "action": "show", "file": str(found.path)}
    return types.Command(title=title, command=PROFILE, arguments=[arguments])


def kernel_hover(state: SessionState, document: Document, kernel: Runnable) -> str | None:
    found = of_kernel(state, document, kernel)
    return marks.top_kernels(found.analysis, found.report, state.differs(found.sources)) if found else None


def commands(state: SessionState, document: Document) -> Iterator[tuple[GpuFunction, types.Command]]:
    for function, found, kernels in _defined(state, document):
        said = marks.on_definition(kernels, None if found.origin else found.report, state.differs(found.sources))
        yield function, _showing(said, document, found)
        if not found.origin and not state.has_palette:
            yield function, types.Command(title="Clear profiles", command=PROFILE, arguments=[{"action": "clear"}])


def hover(state: SessionState, document: Document, line: int) -> str | None:
    for function, found, kernels in _defined(state, document):
        if function.line <= line <= function.name_line:
            return marks.definition_hover(kernels, found.report, state.differs(found.sources))
    return None


def problems(state: SessionState, document: Document) -> Iterator[Problem]:
    for function, found, kernels in _defined(state, document):
        if not state.differs(found.sources):
            yield from _of(kernels[0], found, document, document.function_range(function), "")
    for kernel in document.outline.kernels if state.profiles else ():
        if (own := of_kernel(state, document, kernel)) and not state.differs(own.sources):
            defined = {each.name for other in state.documents.values() for each in other.gpu_functions}
            others = [each for each in own.analysis.kernels if marks.function_name(each.name) not in defined]
            for each in others[:MOST_UNDEFINED]:
                yield from _of(each, own, document, document.name_range(kernel), f"{short_name(each.name)}: ")


def _defined(
    state: SessionState, document: Document
) -> Iterator[tuple[GpuFunction, ShownProfile, list[ProfiledKernel]]]:
    """Each with the latest profile that has it, and its template instances there."""
    for function in document.gpu_functions if state.profiles else ():
        for found in reversed(state.profiles.values()):
            # A run says which files it used, so a function of the same name in another is left alone.
            if (not found.sources or str(document.path) in found.sources) and function.name in found.by_function:
                yield function, found, found.by_function[function.name]
                break


def _of(
    kernel: ProfiledKernel, found: ShownProfile, document: Document, at: types.Range, whose: str
) -> Iterator[Problem]:
    if kernel.throughput:
        yield at, f"{whose}{marks.throughput(kernel)} of peak, by ncu", "throughput"
    for advice in kernel.advice[:MOST_ADVICE]:
        line = _line_of(advice, found, document)
        yield document.line_range(line) if line else at, whose + marks.advice(advice), "ncu"


def _line_of(advice: Advice, found: ShownProfile, document: Document) -> int | None:
    if not (advice.path and advice.line):
        return None
    if found.sources:
        then = found.sources.get(advice.path) if advice.path == str(document.path) else None
        is_in_it = then is not None and advice.line <= then.count("\n") + 1
        return follow_line(then, document.text, advice.line) if then and is_in_it else None
    # Someone else's report has their folders, and perhaps another version: the line has to read the same.
    with contextlib.suppress(IndexError):
        theirs: PurePath = PureWindowsPath(advice.path)
        if theirs.name == document.path.name and advice.source in (None, document.lines[advice.line - 1].strip()):
            return advice.line
    return None
