"""The `rooflens` command. Each subcommand imports what it needs, so that none pays for another."""

import json
import sys
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

import rooflens
from rooflens.cli.commands import doctor, profile, report, targets
from rooflens.cli.options import Device, Json, Python, Targets, Timeout

app = typer.Typer(
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(profile.app, name="profile")
app.add_typer(targets.app, name="targets")
app.command()(doctor.doctor)
app.command()(report.report)

_Arch = Annotated[str | None, typer.Option(metavar="NAME", help="Such as sm_90 or H100. By default, the GPU's.")]
_Block = Annotated[int | None, typer.Option(metavar="THREADS", help="The threads in a block.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"rooflens {rooflens.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Is a kernel right, how fast is it, how far from the roofline, and did an edit slow it down?"""


@app.command()
def serve(
    ignored: Annotated[bool, typer.Option("--stdio", "--json", hidden=True)] = False,
) -> None:
    """Run the language server on standard input and output."""
    from rooflens.lsp.server import serve

    serve()


@app.command()
def bench(
    paths: Annotated[list[str], typer.Argument(metavar="PATH[::NAME]", help="Files, folders or single kernels.")],
    as_json: Json = False,
    against: Annotated[str | None, typer.Option(metavar="GITREF", help="Run in turns with that version.")] = None,
    compare: Annotated[Path | None, typer.Option(metavar="FILE", help="Compare with saved results.")] = None,
    threshold: Annotated[
        float | None, typer.Option(metavar="PERCENT", help="The smallest change that counts. By default, 3.")
    ] = None,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the results, for --compare.")] = None,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a summary for a pull request; - prints it instead.")
    ] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write CSV; - prints it instead.")] = None,
    sweep: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B", help="Replace a sweep's values, as in n=4K,64M. Repeatable."),
    ] = None,
    device: Device = None,
    timeout: Timeout = None,
    python: Python = None,
    target: Targets = None,
) -> None:
    """Check and time decorated kernels, and compare them with their baselines.

    Exit status: 0 all is well; 1 a kernel is wrong, failed, timed out or is slower; 2 the command could not run.
    """
    from rooflens.cli.commands.bench import BenchCommand
    from rooflens.cli.outputs import Outputs
    from rooflens.cli.run import Flags

    choices = {"device": device, "timeout": timeout, "target": target, "threshold": threshold}
    outputs = Outputs(as_json, {"save": save, "csv": csv, "markdown": markdown})
    raise typer.Exit(BenchCommand(paths, sweep or [], Flags(as_json, python, choices), against, compare, outputs).run())


class _Action(str, Enum):
    show = "show"
    accept = "accept"
    pin = "pin"
    clear = "clear"
    share = "share"


@app.command()
def baseline(
    action: _Action,
    paths: Annotated[
        list[str] | None, typer.Argument(metavar="[PATH[::NAME]]", help="For show and share, this folder by default.")
    ] = None,
    run: Annotated[int | None, typer.Option(metavar="NUMBER", help="A run that `show` lists, to pin.")] = None,
    as_json: Json = False,
    target: Targets = None,
) -> None:
    """See or choose what kernels are compared with. Runs nothing.

    \b
    show    the baselines and their recent runs
    accept  make the latest run the baseline, until a faster one comes
    pin     make it the baseline, and keep it
    clear   forget the baseline; the next good run becomes one
    share   write the baselines into .rooflens/baselines, for the team
    """
    from rooflens.cli.commands import baseline

    raise typer.Exit(baseline.run(action.value, paths or [], run, target or [], as_json))


@app.command()
def trace(
    expression: Annotated[str, typer.Argument(metavar="EXPR", help="Such as 'A @ B', or a kernel's FILE::NAME.")],
    shapes: Annotated[
        list[str] | None,
        typer.Option(
            "--shape", "-s", metavar="NAME=SIZES", help="As in A=4K,4K or idx=512:int64. One for each tensor."
        ),
    ] = None,
    dtypes: Annotated[
        list[str] | None,
        typer.Option("--dtype", "-d", metavar="[NAME=]DTYPE", help="By default float16 on a GPU, float32 on a CPU."),
    ] = None,
    compiled: Annotated[bool, typer.Option("--compile", help="Also trace the torch.compile version.")] = False,
    warmup: Annotated[int | None, typer.Option(metavar="N", help="By default, until the time settles.")] = None,
    runs: Annotated[int | None, typer.Option(metavar="N", help="Calls to profile. By default, up to 30.")] = None,
    hardware: Annotated[str | None, typer.Option(metavar="NAME", help="The card whose roof to use.")] = None,
    no_cache: Annotated[bool, typer.Option("--no-cache", help="Neither read nor write the cache.")] = False,
    refresh: Annotated[bool, typer.Option("--refresh", help="Trace again, and replace what is cached.")] = False,
    share: Annotated[bool, typer.Option("--share", help="Also write it into .rooflens/traces, for the team.")] = False,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Add the profiler's own table.")] = False,
    as_json: Json = False,
    device: Device = None,
    timeout: Timeout = None,
    python: Python = None,
    target: Targets = None,
) -> None:
    """Show which kernels PyTorch runs for an expression, from which library, and how near the roof.

    Exit status: 0 traced; 1 it raised, timed out or the profiler missed kernels; 2 the command could not run.
    """
    from rooflens.cli.commands import trace
    from rooflens.cli.run import Flags
    from rooflens.service.trace.run import TraceRequest

    request = TraceRequest(expression, warmup=warmup, runs=runs, hardware=hardware, compile=compiled)
    request.cache, request.share, request.verbose = (
        "off" if no_cache else "refresh" if refresh else "use",
        share,
        verbose,
    )
    flags = Flags(as_json, python, {"device": device, "timeout": timeout, "target": target})
    raise typer.Exit(trace.run(request, shapes or [], dtypes or [], flags))


class _Topic(str, Enum):
    show = "show"
    list = "list"
    attrs = "attrs"
    measure = "measure"
    occupancy = "occupancy"


@app.command()
def hardware(
    action: Annotated[_Topic, typer.Argument()] = _Topic.show,
    arch: _Arch = None,
    block: _Block = None,
    regs: Annotated[int | None, typer.Option(metavar="COUNT", help="The registers of a thread.")] = None,
    smem: Annotated[str, typer.Option(metavar="BYTES", help="The shared memory of a block, such as 48K.")] = "0",
    fresh: Annotated[bool, typer.Option("--fresh", help="With measure: forget the earlier ceilings.")] = False,
    as_json: Json = False,
    device: Device = None,
    timeout: Timeout = None,
    python: Python = None,
    target: Targets = None,
) -> None:
    """Describe the hardware.

    \b
    show       the devices, their peaks and ridge points, and where each figure comes from
    list       the table of datasheet peaks
    attrs      every attribute that the drivers report
    measure    STREAM and matmul rates, which become the measured roofs
    occupancy  blocks on each SM for --arch, --block, --regs and --smem, and what would raise that
    """
    from rooflens.cli.run import Flags, answer_with
    from rooflens.config.sizes import parse_size
    from rooflens.present.hardware_actions import Question, action_for
    from rooflens.service.hardware.roofs import Roofs

    if (shared := parse_size(smem.rstrip("Bb"))) is None:
        raise typer.BadParameter(f"{smem!r} is not a count of bytes, such as 4096 or 48K.", param_hint="--smem")
    question = Question(action=action.value, device=device, block=block, regs=regs, smem=shared, fresh=fresh)
    flags = Flags(as_json, python, {"device": device, "timeout": timeout, "target": target, "arch": arch})
    raise typer.Exit(answer_with(*action_for(question, Roofs()), flags))


@app.command("compile")
def compile_(
    path: Annotated[str, typer.Argument(metavar="PATH[::NAME]", help="A .cu file, or Python that launches Triton.")],
    nvcc_flags: Annotated[list[str] | None, typer.Argument(metavar="[-- NVCC FLAGS]")] = None,
    arch: _Arch = None,
    block: _Block = None,
    as_json: Json = False,
    device: Device = None,
    timeout: Timeout = None,
    python: Python = None,
    target: Targets = None,
) -> None:
    """Show kernels' registers, spills, shared memory and occupancy. Needs no GPU.

    Exit status: 0 all compiled; 1 something did not; 2 the command could not run.
    """
    from rooflens.cli.commands import compiling
    from rooflens.cli.run import Flags

    flags = Flags(as_json, python, {"device": device, "timeout": timeout, "target": target, "arch": arch})
    raise typer.Exit(compiling.run(path, block, nvcc_flags or [], flags))


def _failure(message: str) -> dict[str, object]:
    from rooflens.model.response import Response
    from rooflens.model.results import BenchReport
    from rooflens.model.trace import TraceResponse

    kinds = {
        **dict.fromkeys(("hardware", "compile", "profile", "targets", "doctor", "report"), Response),
        "trace": TraceResponse,
    }
    return kinds.get(sys.argv[1], BenchReport)(error=message).to_json()


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # µ and × must not be fatal under an ASCII locale
            stream.reconfigure(errors="replace")
    try:
        status = app(standalone_mode=False, prog_name="rooflens")
    except Exception as error:
        # By shape, not class: newer releases of typer bring their own copy of click's exceptions.
        is_usage = hasattr(error, "format_message") and hasattr(error, "show")
        if "--json" in sys.argv:
            message = getattr(error, "format_message")() if is_usage else f"Rooflens failed: {error!r}"  # noqa: B009
            print(json.dumps(_failure(message)))
        if is_usage:
            getattr(error, "show")()  # noqa: B009
        else:
            sys.excepthook(type(error), error, error.__traceback__)
        status = 2
    sys.exit(status)
