"""The flags that several commands share."""

from typing import Annotated

import typer


def target_names(incomplete: str) -> list[str]:
    from rooflens.errors import CannotRun
    from rooflens.service.options import definitions
    from rooflens.targets.target import LOCAL

    try:
        names = definitions().names
    except CannotRun:
        names = []
    return [name for name in (LOCAL, *names) if name.startswith(incomplete)]


Json = Annotated[bool, typer.Option("--json", help="Print one JSON document instead of text.")]
Device = Annotated[str | None, typer.Option(help="cpu, cuda, cuda:1 or mps. By default, the best present.")]
Timeout = Annotated[float | None, typer.Option(metavar="SECONDS", help="For each job. By default, 300.")]
Python = Annotated[str | None, typer.Option(metavar="PATH", help="The interpreter to run kernels in.")]
Targets = Annotated[
    list[str] | None,
    typer.Option("--target", metavar="NAME", autocompletion=target_names, help="Where to run. Repeatable."),
]
