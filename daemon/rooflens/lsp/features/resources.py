"""Puts what compilers reported on `@triton.jit` and `__global__` definitions, in whichever file they lie."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from lsprotocol import types

from rooflens.discovery.gpu_functions import CUDA_SUFFIXES, GpuFunction, defined_at, gpu_functions
from rooflens.lsp.documents import Document
from rooflens.lsp.state import SessionState, follow_line
from rooflens.model.compilation import CompileResponse
from rooflens.present import resources, text
from rooflens.worker.protocol import Resources

COMPILE = "rooflens.compile"
MOST_PROBLEMS = 3  # on one function


@dataclass
class FunctionResources:
    variants: list[Resources]
    origin: Path  # the file that was run or compiled
    how: str
    when: str
    stale: bool
    card: str | None = None  # or architecture, as it was asked for


def findings(state: SessionState, document: Document) -> dict[tuple[str, int], FunctionResources]:
    """By function: the latest that still holds, joined with others like it."""
    found: dict[tuple[str, int], FunctionResources] = {}
    sources = sorted(_sources(state, document), key=lambda pair: (not pair[1].stale, pair[1].when), reverse=True)
    for then, source in sources:
        functions = _functions(then, document.path.suffix)
        for variant in source.variants:
            if function := defined_at(functions, variant.name, variant.line or 0):
                kept = found.setdefault(function.id, replace(source, variants=[]))
                alike = (kept.how, kept.stale) == (source.how, source.stale)
                same_arch = not kept.variants or kept.variants[0].arch == variant.arch
                if alike and same_arch and variant not in kept.variants:
                    kept.variants.append(variant)
    return found


def commands(state: SessionState, document: Document) -> Iterator[tuple[GpuFunction, types.Command]]:
    known = findings(state, document) if document.gpu_functions else {}
    for function in document.gpu_functions:
        if found := known.get(function.id):
            title = resources.headline(found.variants, stale=found.stale)
            arguments = {"uri": state.uri_of(found.origin), "arch": found.card or found.variants[0].arch}
            yield function, types.Command(title=title, command=COMPILE, arguments=[arguments])
        elif document.path.suffix in CUDA_SUFFIXES or (
            document.outline.kernels and f"{function.name}[" in document.text
        ):
            yield (
                function,
                types.Command("Show registers and spills", command=COMPILE, arguments=[{"uri": document.uri}]),
            )


def hover(state: SessionState, document: Document, line: int) -> str | None:
    function = next((each for each in document.gpu_functions if each.line <= line <= each.name_line), None)
    found = findings(state, document).get(function.id) if function else None
    return resources.hover(found.variants, found.how, found.stale) if found else None


def problems(state: SessionState, document: Document) -> Iterator[tuple[types.Range, str, str]]:
    """Each a place, a message and a code."""
    known = findings(state, document) if document.gpu_functions else {}
    for function in document.gpu_functions:
        if (found := known.get(function.id)) and not found.stale:
            for code, message in list(filter(None, map(resources.problem, found.variants)))[:MOST_PROBLEMS]:
                yield document.function_range(function), text.one_line(message), code
    for compilation, _ in state.compilations.values():
        then = compilation.sources.get(str(document.path))
        if then is not None and not state.differs(compilation.sources):
            for then_line, code, message in _on_lines(compilation, then, document.path):
                if line := follow_line(then, document.text, min(then_line, then.count("\n") + 1)):
                    yield document.line_range(line), text.one_line(message), code


def _on_lines(compilation: CompileResponse, then: str, path: Path) -> Iterator[tuple[int, str, str]]:
    """Errors, and the problems of kernels that have no definition to stand on, as those that a macro makes."""
    for failure in compilation.failures:
        if own := [frame.line for frame in failure.frames if frame.path == str(path)]:
            yield own[-1], "compile", failure.message
    for kernel in compilation.kernels:
        found = resources.problem(kernel) if kernel.path == str(path) else None
        if found and kernel.line and not defined_at(_functions(then, path.suffix), kernel.name, kernel.line):
            yield kernel.line, *found


def _sources(state: SessionState, document: Document) -> Iterator[tuple[str, FunctionResources]]:
    """With this file's text as each of them saw it."""
    path = str(document.path)
    for origin, (compilation, when) in state.compilations.items():
        if own := [each for each in compilation.kernels if each.path == path and path in compilation.sources]:
            how, stale = f"compiled by {compilation.compiler}", state.differs(compilation.sources)
            yield compilation.sources[path], FunctionResources(own, origin, how, when, stale, compilation.asked)
    for origin, entries in state.entries.items():
        for run in (run for entry in entries.values() for run in entry.runs):
            texts, result = run.snapshot.texts, run.result
            if own := [each for each in result.resources if each.path == path and path in texts]:
                yield (
                    texts[path],
                    FunctionResources(own, origin, "as it ran", result.measured_at or "", state.differs(texts)),
                )


_functions = lru_cache(maxsize=16)(gpu_functions)
