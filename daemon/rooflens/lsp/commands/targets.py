"""`rooflens.targets`."""

from __future__ import annotations

from typing import Any, Literal

from rooflens.errors import CannotRun
from rooflens.lsp.commands.arguments import Arguments, parse_as
from rooflens.lsp.jobs import JobRunner
from rooflens.model.targets import CheckResponse, TargetsResponse
from rooflens.present.terminal import targets as shown
from rooflens.service import targets
from rooflens.service.jobs.fanout import combined

TARGETS = "rooflens.targets"


class TargetArguments(Arguments):
    action: Literal["list", "add", "check"] = "list"
    name: str = ""
    host: str | None = None
    python: str | None = None
    setup: str | None = None
    launcher: str | list[str] | None = None


async def act(jobs: JobRunner, raw: tuple[Any, ...]) -> dict[str, Any]:
    listing = TargetsResponse()
    try:
        arguments = parse_as(TargetArguments, raw)
        if arguments.action == "list":
            targets.list_targets(listing)
        elif arguments.action == "add":
            table = arguments.model_dump(include={"host", "python", "setup", "launcher"})
            targets.add_target(listing, arguments.name, table)
    except CannotRun as error:
        return jobs.refuse(listing, error)
    if arguments.action != "check":
        return listing.to_json()
    answer = combined(await jobs.run(CheckResponse, arguments, targets.check))
    if arguments.show:
        await jobs.show("check", shown.side_by_side(answer, shown.check))
    return answer.to_json()
