"""`rooflens.hardware`."""

from __future__ import annotations

from functools import partial

from rooflens.lsp.commands.arguments import Arguments
from rooflens.lsp.commands.base import CommandTools
from rooflens.model.hardware import DevicesResponse, MeasureResponse
from rooflens.model.response import Response
from rooflens.present.editor.remedies import with_reworded_notes
from rooflens.present.page.views import hardware_views
from rooflens.present.terminal import hardware
from rooflens.service.requests import HARDWARE_ACTIONS, request_for


async def describe(tools: CommandTools, arguments: Arguments) -> Response:
    request = tools.jobs.request(request_for(HARDWARE_ACTIONS, arguments.get("action") or "show"), arguments)
    response = await tools.jobs.run(request, arguments)
    measured = [with_reworded_notes(each, tools.state.has_palette) for each in response.succeeded(MeasureResponse)]
    views = partial(hardware_views, response.succeeded(DevicesResponse), measured)
    return await tools.deliver(response, arguments, "hardware", hardware.describe, views=views)
