"""`rooflens report`, and the editor's results page and kernels view."""

from __future__ import annotations

import asyncio
from pathlib import Path

from rooflens.service.profile.analyze import read_report
from rooflens.service.report import traces
from rooflens.service.report.contents import ContentsResponse, KernelEntry, PageContents, ProfileEntry
from rooflens.service.report.kernels import KernelCollector
from rooflens.service.requests import AnalyzeRequest, ReportRequest, Subject
from rooflens.service.scope import Scope
from rooflens.service.selection import no_such_kernel, open_file
from rooflens.service.source_files import files_with_kernels
from rooflens.targets.target import LOCAL


async def gather(request: ReportRequest, scope: Scope) -> ContentsResponse:
    context, answer = scope.context, ContentsResponse()
    collector = KernelCollector(scope.store, answer.warnings, context.buffers, request.target or ())
    subjects = request.paths or [Subject(path=context.cwd)]
    folders = [each.path for each in subjects if each.path.is_dir()]
    contents = PageContents("", folders if len(folders) == len(subjects) else [context.cwd], warnings=answer.warnings)

    if request.files is not None:
        contents.kernels = await asyncio.to_thread(collector.of_files, request.files)
    else:
        listed = [await asyncio.to_thread(_kernels, collector, each, scope) for each in subjects]
        contents.title = ", ".join(map(_title, subjects, listed))
        contents.kernels = list({(each.path, each.kernel): each for kernels in listed for each in kernels}.values())
    collector.withdraw_outdated_rankings()
    if request.history:
        await asyncio.to_thread(collector.add_histories, contents.kernels)
    if context.editor:  # the editor adds its own traces and profiles
        contents.folders, contents.is_part = context.editor.folders, request.files is None
        contents.title = contents.title or ", ".join(folder.name for folder in contents.folders)
    else:
        await _add_traces_and_profiles(contents, folders, request, scope)
    answer.contents = contents
    return answer


def _kernels(collector: KernelCollector, subject: Subject, scope: Scope) -> list[KernelEntry]:
    if subject.path.is_dir():
        return collector.of_files(files_with_kernels(subject.path))
    file = open_file(subject, scope.context)
    if found := collector.of_file(file.path, file.chosen.id if file.chosen else subject.name):
        return found
    raise no_such_kernel(file.path, subject.name, [each.id for each in file.kernels])


def _title(subject: Subject, kernels: list[KernelEntry]) -> str:
    name = kernels[0].kernel if subject.kernel or subject.line else subject.name
    return f"{subject.path.name}::{name}" if name else subject.path.name


async def _add_traces_and_profiles(
    contents: PageContents, folders: list[Path], request: ReportRequest, scope: Scope
) -> None:
    for root in dict.fromkeys(map(scope.context.project, folders)):
        contents.traces += [t for t in await traces.cached(root, scope, contents.warnings) if t not in contents.traces]
    for path in request.profiles:
        (options,) = scope.options(request.model_copy(update={"target": [LOCAL]}))
        analysis = await read_report(AnalyzeRequest(file=path, hardware=request.hardware), scope, scope.runner(options))
        contents.profiles.append(ProfileEntry(path.name, analysis))

    measured = {each.target for kernel in contents.kernels for each in kernel.measured}
    for target in sorted({*(request.target or ())} - measured):
        contents.warnings.append(f"These kernels have no results on {target}. See `rooflens targets list`.")
    if not (measured or request.target or contents.traces or contents.profiles):
        contents.warnings.append("There are no results yet. Run `rooflens bench .` first.")
