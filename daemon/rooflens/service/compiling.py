"""Compiles a file's Triton or CUDA kernels for an architecture, to show their registers and spills."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from rooflens.analysis.occupancy import check_block
from rooflens.analysis.resources import with_occupancy
from rooflens.config.settings import resolve_includes
from rooflens.discovery.gpu_functions import CUDA_SUFFIXES, GpuFunction, defined_at, gpu_functions
from rooflens.discovery.outline import outline
from rooflens.errors import CannotRun
from rooflens.model.compilation import CompileFailure, CompileResponse
from rooflens.model.response import Response
from rooflens.service.hardware.architectures import architecture, wanted_architecture
from rooflens.service.jobs.runner import Runner, answer_of
from rooflens.service.partial_responses import keeping_errors
from rooflens.service.requests import CompileRequest, Subject
from rooflens.service.scope import Scope
from rooflens.service.selection import require_options_used, select
from rooflens.service.source_files import text_of
from rooflens.worker import protocol

_NO_LAUNCH = (
    "No Triton kernel was launched. Triton compiles for a launch's types and constants, so compile a file "
    "that has @rooflens.benchmark(args=...) on a function that launches it."
)


async def compile_file(request: CompileRequest, scope: Scope) -> Response:
    return await scope.on_each_target(request, partial(_on_target, request, scope), request.subject.folder)


async def _on_target(request: CompileRequest, scope: Scope, runner: Runner) -> CompileResponse:
    text, answer = text_of(request.subject.path, scope.context.buffers), CompileResponse()
    answer.asked, answer.path = await wanted_architecture(runner, scope.context), str(request.subject.path)
    with keeping_errors(answer):
        answer.arch, units = architecture(answer.asked)
        _check(request, answer.arch)
        functions = gpu_functions(text, request.subject.path.suffix)
        # A name is that of a GPU function, or else of a kernel that launches some.
        name, is_cuda = request.subject.name, request.subject.path.suffix in CUDA_SUFFIXES
        wanted = name if is_cuda or any(each.name == name for each in functions) else None

        if is_cuda:
            tree = scope.context.tree(request.subject.path.parent)
            tree.buffers[answer.path] = text
            job = protocol.CompileCudaJob(tree, answer.path, answer.arch, _nvcc_flags(request, scope, runner))
            compiled, sources = await _compile(runner, job)
        else:
            launcher = Subject(path=request.subject.path, name=None if wanted else name)
            compiled, sources = await _compile_triton(launcher, request, scope, runner, answer.arch, units)
        _add_compiled(answer, compiled, wanted, request.block)
        answer.sources.update({**sources, answer.path: text})

        if not answer.failures and (is_cuda or answer.kernels) and wanted == name:
            answer.notes += _left_out(answer, text, [each for each in functions if wanted in (None, each.name)])
        if not (answer.kernels or answer.failures or answer.notes):
            named = f" called {name}" if name else ""
            raise CannotRun(f"{answer.path} has no __global__ function{named}." if is_cuda else _NO_LAUNCH)
    return answer


async def _compile_triton(
    launcher: Subject, request: CompileRequest, scope: Scope, runner: Runner, arch: str, units: int | None
) -> tuple[protocol.Compiled, dict[str, str]]:
    """A file with no benchmark is imported for what it launches. So is a script, unless that launches nothing."""
    path, text = launcher.path, text_of(launcher.path, scope.context.buffers)
    kinds = {kernel.kind for kernel in outline(text, path=path).kernels}
    compiled, sources = protocol.Compiled([], ""), dict[str, str]()
    if not kinds or (kinds == {"script"} and not launcher.name and not request.sweep):
        tree = scope.context.tree(path.parent)
        tree.buffers[str(path)] = text
        selector = protocol.CaseSelector(str(path), name=launcher.name)
        compiled, sources = await _compile(runner, protocol.CompileTritonJob(tree, selector, arch, units))
        if not kinds or (compiled.resources and not compiled.failures):
            return compiled, sources
        compiled.failures.clear()  # such as that of its own call of do_bench, which needs a GPU
    selections = await select(launcher, request, scope)
    require_options_used(request, selections)
    for each in selections:
        more, read = await _compile(runner, protocol.CompileTritonJob(each.tree, each.selector, arch, units))
        compiled.resources += [kernel for kernel in more.resources if kernel not in compiled.resources]
        compiled = replace(more, resources=compiled.resources, failures=compiled.failures + more.failures)
        sources.update(read)
    return compiled, sources


async def _compile(runner: Runner, job: protocol.Job) -> tuple[protocol.Compiled, dict[str, str]]:
    transcript = await runner.run(job, runner.options.timeout)
    return answer_of(transcript, protocol.Compiled, runner.options.timeout), transcript.sources()


def _nvcc_flags(request: CompileRequest, scope: Scope, runner: Runner) -> list[str]:
    """The project's folders are named too, since an editor's root may be a monorepo above them."""
    context, folder = scope.context, request.subject.path.parent
    root, project = Path(context.tree(folder).root), context.project(folder)
    own = [f"-I{project}", f"-I{project / 'include'}"] if project != root else []
    return [*resolve_includes([*runner.options.nvcc_flags], root), *resolve_includes(request.flags, context.cwd), *own]


def _add_compiled(answer: CompileResponse, compiled: protocol.Compiled, wanted: str | None, block: int | None) -> None:
    kernels = [each for each in compiled.resources if not wanted or wanted in re.findall(r"\w+", each.name)]
    answer.kernels = [with_occupancy(replace(k, block=min(block, k.block or block)) if block else k) for k in kernels]
    answer.compiler, answer.notes = compiled.compiler, compiled.notes
    answer.failures = [CompileFailure(failed.message, failed.frames) for failed in compiled.failures]
    if block and (bounded := [each.name for each in answer.kernels if each.block != block]):
        answer.notes.append(
            f"{', '.join(bounded)} cannot launch with {block} threads: __launch_bounds__ stands instead."
        )


def _check(request: CompileRequest, arch: str) -> None:
    path, block = request.subject.path, request.block
    if path.suffix == ".py":
        if block is not None or request.flags:
            raise CannotRun("--block and nvcc's flags are for CUDA files. Triton takes num_warps at the launch.")
    elif path.suffix not in CUDA_SUFFIXES:
        raise CannotRun(f"{path} is neither Python nor CUDA. Give a .py file with Triton kernels, or a .cu.")
    elif arch.startswith("gfx"):
        raise CannotRun(f"nvcc compiles only for NVIDIA GPUs, and {arch} is AMD's. Name one such as sm_90.")
    elif block is not None:
        check_block(block)


def _left_out(answer: CompileResponse, text: str, functions: list[GpuFunction]) -> list[str]:
    built = {defined_at(functions, each.name, each.line or 0) for each in answer.kernels if each.path == answer.path}
    cause = "it is a template that this file never instantiates, or under an #if"
    if str(answer.path).endswith(".py"):
        functions = [each for each in functions if f"{each.name}[" in text]  # the rest are helpers
        cause = "no benchmark in this file launched it"
    return [
        f"{each.name!r} on line {each.name_line} was not compiled: {cause}." for each in functions if each not in built
    ]
