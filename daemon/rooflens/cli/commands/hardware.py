"""`rooflens hardware`."""

from typing import Annotated

import typer

from rooflens.cli.options import Arch, Block, Device, Json, Python, Targets, Timeout, action_argument, new_app
from rooflens.cli.run import finish, run
from rooflens.errors import CannotRun
from rooflens.model.response import TargetResponse
from rooflens.present.terminal.hardware import describe
from rooflens.service.requests import HARDWARE_ACTIONS, request_for

app = new_app()


@app.command()
def hardware(
    action: Annotated[str, action_argument(HARDWARE_ACTIONS)] = "show",
    arch: Arch = None,
    block: Block = None,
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
    try:
        kind = request_for(HARDWARE_ACTIONS, action)
    except CannotRun as error:
        finish(TargetResponse(error=str(error)), describe, as_json)
    run(kind, locals(), describe)
