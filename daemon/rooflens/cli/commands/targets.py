"""`rooflens targets`."""

import os
from typing import Annotated, Any

import typer

from rooflens.cli.options import Device, Json, Python, Timeout, new_app, target_names
from rooflens.cli.run import run
from rooflens.present.terminal import targets as shown
from rooflens.service.requests import (
    AddTargetRequest,
    CheckTargetRequest,
    EditTargetRequest,
    ListTargetsRequest,
    RemoveTargetRequest,
)

app = new_app(no_args_is_help=True, help="The machines that kernels can run on.")

_File = Annotated[str | None, typer.Option(metavar="FILE")]
_Name = Annotated[str, typer.Argument(autocompletion=target_names)]
_Host = Annotated[str | None, typer.Option(help="An ssh alias or user@host.")]
_Python = Annotated[str | None, typer.Option(metavar="PATH", help="There. By default, python3.")]
_Setup = Annotated[str | None, typer.Option(metavar="LINE", help="Run first, as 'module load cuda'.")]
_Launcher = Annotated[str | None, typer.Option(metavar="COMMAND", help="Such as 'srun --gres=gpu:1'.")]


@app.command("list")
def list_(as_json: Json = False) -> None:
    """Show the targets, and the hosts in your ssh config that could be added."""
    run(ListTargetsRequest, locals(), shown.listing)


@app.command()
def add(
    name: str,
    address: Annotated[str | None, typer.Argument(metavar="[HOST]", help="As --host.")] = None,
    host: _Host = None,
    port: int | None = None,
    identity_file: _File = None,
    known_hosts: _File = None,
    ssh_config: _File = None,
    python: _Python = None,
    setup: _Setup = None,
    launcher: _Launcher = None,
    as_json: Json = False,
) -> None:
    """Add a target to targets.toml. With only a name, that is the host too."""
    host = host or address
    run(AddTargetRequest, {**locals(), "table": _table(locals())}, shown.listing)


@app.command()
def edit(
    name: _Name,
    host: _Host = None,
    port: int | None = None,
    identity_file: _File = None,
    known_hosts: _File = None,
    ssh_config: _File = None,
    python: _Python = None,
    setup: _Setup = None,
    launcher: _Launcher = None,
    as_json: Json = False,
) -> None:
    """Change a target. An empty value, or port 0, removes that setting."""
    run(EditTargetRequest, {**locals(), "table": _table(locals())}, shown.listing)


@app.command()
def remove(name: _Name, as_json: Json = False) -> None:
    """Remove a target from targets.toml. Its results are kept."""
    run(RemoveTargetRequest, locals(), shown.listing)


def _table(given: dict[str, Any]) -> dict[str, str | None]:
    files = {key: given[key] for key in ("identity_file", "known_hosts", "ssh_config")}
    table = {key: path and os.path.abspath(os.path.expanduser(path)) for key, path in files.items()}
    return {**{key: given[key] for key in ("host", "python", "setup", "launcher")}, **table}


@app.command()
def check(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", autocompletion=target_names)] = None,
    target: Annotated[list[str] | None, typer.Option(hidden=True)] = None,
    trust: Annotated[
        list[str] | None, typer.Option(metavar="FINGERPRINT", help="Accept an unknown host that has this key.")
    ] = None,
    as_json: Json = False,
    device: Device = None,
    timeout: Timeout = None,
    python: Python = None,
) -> None:
    """Say, step by step, what works: connection, Python, torch, devices and profilers."""
    target = [*(names or ()), *(target or ())]
    run(CheckTargetRequest, locals(), shown.check, trusted=trust or ())
