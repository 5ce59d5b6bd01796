"""Compiles a file's Triton or CUDA kernels for an architecture, to show their registers and spills."""

from __future__ import annotations

import contextlib
import re
from dataclasses import replace

from rooflens.analysis.occupancy import check_block
from rooflens.analysis.resources import with_occupancy
from rooflens.config.settings import resolve_includes
from rooflens.discovery.gpu_functions import CUDA_SUFFIXES, GpuFunction, defined_at, gpu_functions
from rooflens.errors import CannotRun
from rooflens.model.compilation import CompileFailure, CompileResponse
from rooflens.service.bench.selection import Selection
from rooflens.service.hardware.roofs import load_table
from rooflens.service.jobs.runner import Runner, answer_of
from rooflens.worker import protocol

_NO_LAUNCH = (
    "No Triton kernel was launched. Triton compiles for a launch's types and constants, so compile a file "
    "that has @rooflens.benchmark(args=...) on a function that launches it."
)


def architecture(given: str) -> tuple[str, int | None]:
    """From sm_90, 9.0, gfx942 or a card's name. A card also has its number of SMs or CUs."""
    spelling = given.strip().lower()
    if found := re.fullmatch(r"(?:(?:sm|compute)_?)?([5-9]|1[0-3])\.?(\d[af]?)", spelling):
        return f"sm_{found[1]}{found[2]}", None
    if re.fullmatch(r"gfx(9|1[0-3])\d[0-9a-c]", spelling):
        return spelling, None
    table = load_table()
    with contextlib.suppress(CannotRun):
        card = table.named(given)
        if card.arch and re.fullmatch(r"sm_\w+|gfx\w+", card.arch):
            return card.arch, card.units
    raise CannotRun(f"{given!r} is no architecture. Name one such as sm_90 or gfx942, or a card such as H100.")


async def present_architecture(runner: Runner) -> str | None:
    """Of the GPU that kernels would run on."""
    gpus = [each for each in (await runner.survey()).devices if each.kind in ("cuda", "rocm")]
    chosen = [each for each in gpus if each.id == runner.options.device] or gpus
    return chosen[0].specs.arch if chosen else None


async def required_architecture(runner: Runner) -> str:
    """The one that was named, or else the GPU's."""
    arch = runner.options.arch or await present_architecture(runner)
    if arch is None:
        raise CannotRun("There is no GPU here to take the architecture from. Name one, as in --arch sm_90.")
    return arch


async def compile_file(
    answer: CompileResponse, selection: Selection, arch: str, block: int | None, flags: list[str], runner: Runner
) -> None:
    path, is_cuda = str(selection.path), selection.path.suffix in CUDA_SUFFIXES
    answer.path, answer.asked = path, arch
    answer.arch, units = architecture(arch)
    _check(selection, answer.arch, block, flags)
    functions = gpu_functions(selection.text, selection.path.suffix)
    # A name is that of a GPU function, or else of a decorated one that launches some.
    wanted = selection.name if is_cuda or any(each.name == selection.name for each in functions) else None
    buffers = {**selection.other_buffers, path: selection.text}
    source = protocol.BenchJob(
        path, str(selection.root), str(selection.cwd), buffers, name=None if wanted else selection.name
    )
    job = protocol.CompileJob(
        source, answer.arch, resolve_includes([*runner.options.nvcc_flags, *flags], selection.root), units
    )
    transcript = await runner.run(job, runner.options.timeout)
    compiled = answer_of(transcript, protocol.Compiled, runner.options.timeout)
    kernels = [each for each in compiled.resources if not wanted or wanted in re.findall(r"\w+", each.name)]
    answer.kernels = [with_occupancy(replace(k, block=min(block, k.block or block)) if block else k) for k in kernels]
    answer.compiler, answer.notes = compiled.compiler, compiled.notes
    answer.failures = [CompileFailure(failed.message, failed.frames) for failed in compiled.failures]
    answer.sources.update({**transcript.sources(), path: selection.text})
    if block and (bounded := [each.name for each in answer.kernels if each.block != block]):
        answer.notes.append(
            f"{', '.join(bounded)} cannot launch with {block} threads: __launch_bounds__ stands instead."
        )
    if not answer.failures and (is_cuda or answer.kernels) and wanted == selection.name:
        answer.notes += _left_out(answer, selection, [each for each in functions if wanted in (None, each.name)])
    if not (answer.kernels or answer.failures or answer.notes):
        named = f" called {selection.name}" if selection.name else ""
        raise CannotRun(f"{path} has no __global__ function{named}." if is_cuda else _NO_LAUNCH)


def _check(selection: Selection, arch: str, block: int | None, flags: list[str]) -> None:
    if selection.path.suffix == ".py":
        if block is not None or flags:
            raise CannotRun("--block and nvcc's flags are for CUDA files. Triton takes num_warps at the launch.")
    elif selection.path.suffix not in CUDA_SUFFIXES:
        raise CannotRun(f"{selection.path} is neither Python nor CUDA. Give a .py file with Triton kernels, or a .cu.")
    elif arch.startswith("gfx"):
        raise CannotRun(f"nvcc compiles only for NVIDIA GPUs, and {arch} is AMD's. Name one such as sm_90.")
    elif block is not None:
        check_block(block)


def _left_out(answer: CompileResponse, selection: Selection, functions: list[GpuFunction]) -> list[str]:
    built = {defined_at(functions, each.name, each.line or 0) for each in answer.kernels if each.path == answer.path}
    cause = "it is a template that this file never instantiates, or under an #if"
    if selection.path.suffix == ".py":
        functions = [each for each in functions if f"{each.name}[" in selection.text]  # the rest are helpers
        cause = "no decorated function launched it"
    return [
        f"{each.name!r} on line {each.name_line} was not compiled: {cause}." for each in functions if each not in built
    ]
