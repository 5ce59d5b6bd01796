"""`rooflens.hardware` and `rooflens.compile`."""

from __future__ import annotations

from rooflens.lsp.commands.arguments import Arguments
from rooflens.lsp.commands.base import CommandTools
from rooflens.model.compilation import CompileResponse
from rooflens.model.response import Response
from rooflens.present.resources import headline
from rooflens.present.terminal import hardware
from rooflens.service.requests import HARDWARE_ACTIONS, CompileRequest, request_for


async def describe(tools: CommandTools, arguments: Arguments) -> Response:
    request = tools.jobs.request(request_for(HARDWARE_ACTIONS, arguments.get("action") or "show"), arguments)
    return await tools.deliver(await tools.jobs.run(request, arguments), arguments, "hardware", hardware.describe)


async def compile_file(tools: CommandTools, arguments: Arguments) -> Response:
    subject = arguments.subject()
    response = await tools.jobs.run(tools.jobs.request(CompileRequest, arguments, subject=subject), arguments)
    tools.messages.report(response)
    for shown in response.succeeded(CompileResponse)[:1]:
        tools.state.post_compilation(subject.path, shown)
        tools.changed()
        for message in [*shown.notes, *(failure.message for failure in shown.failures)][:3]:
            tools.editor.tell(message)
        if shown.kernels and not tools.editor.has_lenses:
            tools.editor.tell("; ".join(f"{each.name}: {headline([each])}" for each in shown.kernels[:3]))
    return response
