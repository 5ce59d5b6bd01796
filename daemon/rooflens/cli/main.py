"""The `rooflens` command. A subcommand's module is imported only when it is used, so that none pays for another."""

import importlib
import json
import os
import re
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import rooflens
from rooflens.cli import streams
from rooflens.model.response import Response, TargetResponse

# Each is a module of `commands` with an `app`, and may have a RESPONSE for its usage errors.
COMMANDS = (
    "bench",
    "baseline",
    "trace",
    "profile",
    "capture",
    "compile",
    "hardware",
    "report",
    "targets",
    "doctor",
    "serve",
)
_NO_FOLDER = 'The working folder has been deleted. Change to another, or run `cd "$PWD"` if it was made again.'
_NEGATION = re.compile(r"-(?!-|[sdvh]$|[sd]\w+=|d(b?float|fp|bf|int)\d).+")


class _LazyCommands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            return None
        command = typer.main.get_command(_module(cmd_name).app)
        command.name = cmd_name
        return command

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[:1] == ["trace"] and _NEGATION.fullmatch("".join(args[1:2])):
            args = ["trace", f" {args[1]}", *args[2:]]  # "-x" is an expression, and no flag
        self.commands = dict.fromkeys(COMMANDS, self)  # typer suggests from these names
        return super().resolve_command(ctx, args)


app = typer.Typer(
    cls=_LazyCommands,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"rooflens {rooflens.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Is a kernel right, how fast is it, how far from the roofline, and did an edit slow it down?"""


def _module(command: str) -> Any:
    return importlib.import_module(f"rooflens.cli.commands.{command}")


def _failure(message: str) -> dict[str, object]:
    module = _module(sys.argv[1] if sys.argv[1] in COMMANDS else "bench")
    response: Response = getattr(module, "RESPONSE", TargetResponse)(error=message)
    return response.to_json()


def main() -> None:
    streams.prepare()
    status = _run()
    sys.stdout.flush()
    sys.exit(status)


def _run() -> Any:
    """Returns the exit status."""
    if _lacks_its_folder():
        if "--json" in sys.argv:
            print(json.dumps(_failure(_NO_FOLDER)))
        print(f"error: {_NO_FOLDER}", file=sys.stderr)
        return 2
    try:
        return app(standalone_mode=False, prog_name="rooflens")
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
        return 2


def _lacks_its_folder() -> bool:
    """Commands find their project and its settings from the working folder. The daemon and the help do not."""
    try:
        os.getcwd()
    except FileNotFoundError:
        return bool(set(sys.argv[1:2]) & set(COMMANDS) - {"serve"}) and {"-h", "--help"}.isdisjoint(sys.argv)
    return False
