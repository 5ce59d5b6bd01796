"""`rooflens serve`."""

from typing import Annotated

import typer

from rooflens.cli.options import new_app
from rooflens.cli.streams import take_output
from rooflens.lsp import server

app = new_app()


@app.command()
def serve(
    ignored: Annotated[bool, typer.Option("--stdio", "--json", hidden=True)] = False,
) -> None:
    """Run the language server on standard input and output."""
    server.serve(take_output())
