"""`rooflens doctor`."""

from pathlib import Path
from typing import Annotated

import typer

from rooflens.cli.options import Device, Json, Python, Targets


def doctor(
    as_json: Json = False,
    python: Python = None,
    device: Device = None,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="For each target. By default, 60.")] = 60.0,
    target: Targets = None,
) -> None:
    """Check Python, torch, devices, profilers, targets, settings and the store, and say how to mend each.

    Exit status: 0 kernels can run; 1 something stops them, or a target or file is broken; 2 the command could not run.
    """
    import asyncio

    from rooflens.cli.run import Flags, answer_here
    from rooflens.errors import CannotRun
    from rooflens.model.doctor import DoctorResponse
    from rooflens.present.terminal.doctor import diagnosis
    from rooflens.service.doctor import NO_PROJECT, diagnose

    def work(answer: DoctorResponse) -> None:
        (given,) = Flags(as_json, python, {"device": device, "timeout": timeout}).options(NO_PROJECT)
        try:
            asyncio.run(diagnose(answer, Path.cwd() / "any.py", given, target or [], python_is_named=bool(python)))
        except KeyboardInterrupt:
            raise CannotRun("The run was cancelled.") from None

    raise typer.Exit(answer_here(DoctorResponse(), work, diagnosis, as_json))
