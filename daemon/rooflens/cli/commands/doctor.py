"""`rooflens doctor`."""

from typing import Annotated

import typer

from rooflens.cli.options import Device, Json, Python, Targets, new_app
from rooflens.cli.run import run
from rooflens.present.terminal.doctor import diagnosis
from rooflens.service.requests import DoctorRequest

app = new_app()


@app.command()
def doctor(
    as_json: Json = False,
    python: Python = None,
    device: Device = None,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="For each target. By default, 60.")] = None,
    target: Targets = None,
) -> None:
    """Check Python, torch, devices, profilers, targets, settings and the store, and say how to mend each.

    Exit status: 0 kernels can run; 1 something stops them, or a target or file is broken; 2 the command could not run.
    """
    run(DoctorRequest, locals(), diagnosis)
