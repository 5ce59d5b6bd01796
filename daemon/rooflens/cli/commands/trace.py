"""`rooflens trace`."""

import os
import re
from typing import Annotated

import typer

from rooflens.cli.options import Device, Json, Point, Problem, Python, Targets, Timeout, new_app
from rooflens.cli.run import finish, run
from rooflens.errors import CannotRun
from rooflens.model.trace import TraceResponse
from rooflens.present.terminal.trace import traces
from rooflens.service.requests import TraceRequest

RESPONSE = TraceResponse
app = new_app()


@app.command()
def trace(
    expression: Annotated[str, typer.Argument(metavar="EXPR", help="Such as 'A @ B', or a kernel's FILE::NAME.")],
    shapes: Annotated[
        list[str] | None,
        typer.Option(
            "--shape", "-s", metavar="NAME=SIZES", help="As in A=4K,4K, idx=512:int64 or dim=-1. One for each name."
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
    sweep: Point = None,
    problem: Problem = None,
    as_json: Json = False,
    device: Device = None,
    timeout: Timeout = None,
    python: Python = None,
    target: Targets = None,
) -> None:
    """Show which kernels PyTorch runs for an expression, from which library, and how near the roof.

    Exit status: 0 traced; 1 it raised, timed out or the profiler missed kernels; 2 the command could not run.
    """
    flags = {**locals(), "compile": compiled, "cache": "off" if no_cache else "refresh" if refresh else "use"}
    if re.search(r"\.py(::|$)", expression) and (os.path.exists(expression.partition("::")[0]) or not shapes):
        flags["subject"] = expression
    try:
        flags["shapes"] = _by_name("-s", shapes or [], "A=4096,4096")
        flags["dtypes"] = _by_name("-d", [each for each in dtypes or () if "=" in each], "idx=int64")
        flags["dtype"], *others = dict.fromkeys(each for each in dtypes or () if "=" not in each) or [None]
        if others:
            raise CannotRun("-d is given twice for all tensors. Name the tensor that differs, as in -d idx=int64.")
    except CannotRun as error:
        finish(TraceRequest.refusal(str(error), target or ()), traces, as_json)
    run(TraceRequest, flags, traces)


def _by_name(flag: str, options: list[str], example: str) -> dict[str, str]:
    values: dict[str, str] = {}
    for option in options:
        name, equals, value = (part.strip() for part in option.partition("="))
        if not (name and equals) or "=" in value:
            raise CannotRun(f"{flag} {option!r} is not one NAME=VALUE. Give {flag} for each, as in {flag} {example}.")
        if values.setdefault(name, value) != value:
            raise CannotRun(f"{flag} gives {name} twice. Keep one.")
    return values
