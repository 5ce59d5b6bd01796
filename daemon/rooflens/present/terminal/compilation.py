"""What `rooflens compile` prints."""

from __future__ import annotations

from collections.abc import Iterator

from rooflens.analysis import units
from rooflens.model.compilation import CompileResponse
from rooflens.present import machine_code, resources, text
from rooflens.present.machine_code import place


def compilation(answer: CompileResponse) -> str:
    kernels = answer.kernels
    heading = text.one_line(f"{answer.compiler}, for {answer.arch}") if answer.compiler else ""
    problems = [found[1] for found in map(resources.problem, kernels) if found]
    problems += [f"{place(each.path, each.line)}{each.kind}: {each.message}" for each in machine_code.findings(kernels)]
    for failure in answer.failures:
        at = place(failure.frames[-1].path, failure.frames[-1].line) if failure.frames else ""
        problems.append(at + failure.message)
    remarks = resources.remarks(kernels) + answer.notes
    blocks = [heading, *_table(answer), text.lines(problems), text.lines(remarks), text.lines(_changes(answer))]
    return text.paragraphs([*map(text.Verbatim, _listings(answer)), *blocks])


def _table(answer: CompileResponse) -> Iterator[str]:
    """Settings that all of a function's rows share go below, so that each row shows what is its own."""
    kernels, titles, shared = [], [], []
    for variants in machine_code.by_function(answer.kernels):
        common, own = resources.differences(variants)
        name = variants[0].name
        kernels += variants
        titles += [f"{each.name} {title * bool(each.config)}".strip() for each, title in zip(variants, own)]
        shared += [f"{name}: {', '.join(common)}"] if common else []
    if kernels:
        yield text.columns(resources.rows(kernels, titles))
        yield text.lines(shared)


def _changes(answer: CompileResponse) -> list[str]:
    if not answer.against:
        return []
    said, regressions = [], 0
    for variants in machine_code.by_function(answer.kernels):
        for each in machine_code.changes(variants):
            mark = "regression" if each.is_regression else "changed"
            said.append(f"{place(each.path, each.line)}{mark} in {variants[0].name.partition('<')[0]}: {each.message}")
            regressions += each.is_regression
    compared = sum(each.baseline_assembly_id is not None for each in answer.kernels)
    new = f", {len(answer.kernels) - compared} new" if compared < len(answer.kernels) else ""
    totals = f"{units.count(compared, 'kernel')} compared{new}, {units.count(regressions, 'regression')}"
    return [*said, f"Against {answer.against}: {totals}."]


def _listings(answer: CompileResponse) -> Iterator[str]:
    by_id = {each.assembly_id: each for each in answer.listings}
    for kernel in answer.kernels:
        listing, old = by_id.get(kernel.assembly_id or ""), by_id.get(kernel.baseline_assembly_id or "")
        if listing and old:
            texts = machine_code.comparable(old), machine_code.comparable(listing)
            yield machine_code.diff(kernel, listing.asm, texts, f"at {answer.against}")
        elif listing:
            yield machine_code.annotated(kernel, listing)
