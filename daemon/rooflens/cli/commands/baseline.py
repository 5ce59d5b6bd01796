"""`rooflens baseline`."""

from typing import Annotated, cast, get_args

import typer
from rich.console import Console

from rooflens.cli.options import Json, Targets, action_argument, new_app
from rooflens.cli.run import finish, leave, send
from rooflens.cli.streams import output_width
from rooflens.model.baselines import BaselineAction, BaselineResponse
from rooflens.present import width
from rooflens.present.terminal.baselines import print_outcome
from rooflens.service.requests import BaselineRequest

RESPONSE = BaselineResponse
app = new_app()


@app.command()
def baseline(
    action: Annotated[str, action_argument(get_args(BaselineAction))],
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
    response = send(BaselineRequest, locals())
    if as_json:
        finish(response, str, as_json)
    with width.limited_to(output_width()):
        for outcome in response.succeeded(BaselineResponse):
            print_outcome(cast(BaselineAction, action), outcome, Console())
    leave(response)
