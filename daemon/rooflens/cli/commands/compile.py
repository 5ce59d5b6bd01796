"""`rooflens compile`."""

from typing import Annotated

import typer

from rooflens.cli.options import Arch, Block, Device, Json, Point, Problem, Python, Targets, Timeout, new_app
from rooflens.cli.run import run
from rooflens.present.resources import compilation
from rooflens.service.requests import CompileRequest

app = new_app()


@app.command()
def compile_(
    subject: Annotated[str, typer.Argument(metavar="PATH[::NAME]", help="A .cu file, or Python that launches Triton.")],
    flags: Annotated[list[str] | None, typer.Argument(metavar="[-- NVCC FLAGS]")] = None,
    arch: Arch = None,
    block: Block = None,
    sweep: Point = None,
    problem: Problem = None,
    as_json: Json = False,
    device: Device = None,
    timeout: Timeout = None,
    python: Python = None,
    target: Targets = None,
) -> None:
    """Show kernels' registers, spills, shared memory and occupancy. Needs no GPU.

    Exit status: 0 all compiled; 1 something did not; 2 the command could not run.
    """
    run(CompileRequest, locals(), compilation)
