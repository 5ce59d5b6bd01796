"""`rooflens profile`."""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rooflens.cli.options import Device, Json, Python, Targets, Timeout
from rooflens.model.profile_responses import CountersResponse, ProfilersResponse

if TYPE_CHECKING:
    from rooflens.cli.run import Flags

app = typer.Typer(rich_markup_mode=None, no_args_is_help=True, help="Run nsys, ncu, rocprofv3 or torch.profiler.")

_Tool = Annotated[
    str | None, typer.Option(metavar="NAME", help="nsys, ncu, rocprofv3 or torch. By default, by device.")
]
_Trace = Annotated[bool, typer.Option(help="rocprofv3: trace this too.")]


def _text(metavar: str, meaning: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=meaning, show_default=False)


def _flags(given: dict[str, Any]) -> "Flags":
    from rooflens.cli.run import Flags

    return Flags(given["as_json"], given["python"], {key: given[key] for key in ("device", "timeout", "target")})


@app.command()
def run(
    subject: Annotated[list[str], typer.Argument(metavar="FILE[::NAME] | -- COMMAND...")],
    tool: _Tool = None,
    output: Annotated[str | None, _text("NAME", "The report's name. None is overwritten.", "--output", "-o")] = None,
    output_dir: Annotated[str | None, _text("FOLDER", "By default, .rooflens/profiles.", "--output-dir", "-d")] = None,
    cwd: Annotated[Path | None, _text("FOLDER", "Where it runs.")] = None,
    calls: Annotated[int | None, _text("N", "Of a decorated kernel. By default up to 10, and 1 for ncu.")] = None,
    sweep: Annotated[list[str] | None, _text("KEY=VALUE", "The point of its sweep. By default, the last.")] = None,
    extra: Annotated[str | None, _text("ARGUMENTS", "More for the tool, as in --extra='--sample=cpu'.")] = None,
    trace: Annotated[
        list[str] | None, _text("A,B", "nsys: what to trace. By default, cuda,nvtx.", "--trace", "-t")
    ] = None,
    duration: Annotated[int | None, _text("SECONDS", "nsys: end a command after this long.")] = None,
    cuda_graph_trace: Annotated[str | None, _text("node|graph", "nsys: by default node, for their kernels.")] = None,
    set_: Annotated[str | None, _text("NAME", "ncu: basic, detailed, roofline or, by default, full.", "--set")] = None,
    sections: Annotated[
        list[str] | None, _text("A,B", "ncu: these, in place of a set.", "--section", "--sections")
    ] = None,
    launch_count: Annotated[int | None, _text("N", "ncu: of a command, by default the first 20.")] = None,
    counters: Annotated[list[str] | None, _text("A,B", "ncu, rocprofv3.", "--counters", "--pmc", "--metrics")] = None,
    kernel_include: Annotated[
        str | None, _text("REGEX", "ncu, rocprofv3.", "--kernel-include", "--kernel", "-k")
    ] = None,
    kernel_exclude: Annotated[str | None, _text("REGEX", "rocprofv3.")] = None,
    format_: Annotated[
        list[str] | None, _text("A,B", "rocprofv3: csv, json, rocpd, pftrace, otf2.", "--format")
    ] = None,
    hip_runtime_trace: _Trace = False,
    hip_compiler_trace: _Trace = False,
    hsa_trace: _Trace = False,
    marker_trace: _Trace = False,
    memory_copy_trace: _Trace = False,
    as_json: Json = False,
    device: Device = None,
    timeout: Timeout = None,
    python: Python = None,
    target: Targets = None,
) -> None:
    """Profile a decorated kernel, or any command after --, and read the report.

    Exit status: 0 profiled; 1 the kernel or the command failed; 2 the profiler could not run.
    """
    given = {name.removesuffix("_"): value for name, value in locals().items()}
    from rooflens.cli.recording import record

    raise typer.Exit(record(given, "--" in sys.argv, _flags(given)))


@app.command()
def analyze(
    file: Path,
    compare: Annotated[Path | None, _text("FILE", "An older report, to see which kernels changed.")] = None,
    as_json: Json = False,
    device: Device = None,
    timeout: Timeout = None,
    python: Python = None,
    target: Targets = None,
) -> None:
    """List the kernels in a report of nsys, ncu, rocprof or torch.profiler. Needs no GPU."""
    flags = _flags({**locals(), "target": target or ["local"]})
    from rooflens.cli.run import answer_with
    from rooflens.model.profile_responses import ProfileResponse
    from rooflens.present.terminal.profile import analysis
    from rooflens.service.profile import analyze

    raise typer.Exit(answer_with(ProfileResponse, partial(analyze.analyze, path=file, older=compare), analysis, flags))


@app.command()
def check(
    as_json: Json = False, device: Device = None, timeout: Timeout = None, python: Python = None, target: Targets = None
) -> None:
    """Show which profilers there are, and how to install the others."""
    flags = _flags(locals())
    from rooflens.cli.run import answer_with
    from rooflens.present.terminal import profilers
    from rooflens.service.profile import tools

    raise typer.Exit(answer_with(ProfilersResponse, tools.check, profilers.profilers, flags))


@app.command("counters")
def list_counters(
    match: Annotated[str | None, typer.Argument(metavar="[TEXT]", help="Only those that mention this.")] = None,
    tool: _Tool = None,
    chip: Annotated[str | None, _text("NAME", "ncu: those of a chip such as gh100, with no GPU.")] = None,
    as_json: Json = False,
    device: Device = None,
    timeout: Timeout = None,
    python: Python = None,
    target: Targets = None,
) -> None:
    """List the GPU's hardware counters."""
    flags = _flags(locals())
    from rooflens.cli.run import answer_with
    from rooflens.present.terminal import profilers
    from rooflens.service.profile import tools

    work = partial(tools.list_counters, tool=tool, chip=chip, match=match)
    raise typer.Exit(answer_with(CountersResponse, work, profilers.counters, flags))
