"""`rooflens.targets`."""

from __future__ import annotations

from rooflens.lsp.commands.arguments import Arguments
from rooflens.lsp.commands.base import CommandTools
from rooflens.model.response import Response
from rooflens.present.terminal import targets as shown
from rooflens.service.requests import (
    AddTargetRequest,
    CheckTargetRequest,
    EditTargetRequest,
    ListTargetsRequest,
    RemoveTargetRequest,
    Request,
    request_for,
)

TARGETS = "rooflens.targets"
_ACTIONS: dict[str, type[Request]] = {
    "list": ListTargetsRequest,
    "add": AddTargetRequest,
    "edit": EditTargetRequest,
    "remove": RemoveTargetRequest,
    "check": CheckTargetRequest,
}


async def act(tools: CommandTools, arguments: Arguments) -> Response:
    table = {key: arguments.get(key) for key in ("host", "python", "setup", "launcher")}
    request = tools.jobs.request(request_for(_ACTIONS, arguments.get("action") or "list"), arguments, table=table)
    if isinstance(request, CheckTargetRequest):
        return await tools.deliver(await tools.jobs.run(request, arguments), arguments, "check", shown.check)
    response = await tools.jobs.ask(request, arguments)
    tools.messages.report(response)
    return response
