"""`rooflens.trace` and `rooflens.expression`."""

from __future__ import annotations

from rooflens.discovery.expressions.parsing import starting_expression
from rooflens.errors import CannotRun
from rooflens.lsp.commands.arguments import Arguments
from rooflens.lsp.commands.base import CommandTools
from rooflens.lsp.state import ShownTrace
from rooflens.model.response import Response
from rooflens.model.trace import TraceResponse
from rooflens.present.editor.remedies import with_reworded_notes
from rooflens.present.page.views import trace_view
from rooflens.present.terminal import trace as shown
from rooflens.service.requests import ExpressionRequest, TraceRequest


async def trace(tools: CommandTools, arguments: Arguments) -> Response:
    if arguments.get("expression") is None and arguments.uri is None:
        raise CannotRun('The command takes an object such as {"expression": "A @ A", "shapes": {"A": [512, 512]}}.')
    subject = arguments.subject() if arguments.get("expression") is None else None
    response = await tools.jobs.run(tools.jobs.request(TraceRequest, arguments, subject=subject), arguments)
    if traced := response.succeeded(TraceResponse):
        tools.state.traced = ShownTrace(traced, traced[0].sources)
        tools.changed()
    summary = "; ".join(map(shown.summary, traced))
    return await tools.deliver(
        response,
        arguments,
        "trace",
        lambda each: shown.traces(each, "Repeat the Last Trace"),
        summary,
        lambda: [trace_view(with_reworded_notes(each, tools.state.has_palette)) for each in traced],
    )


async def expression(tools: CommandTools, arguments: Arguments) -> Response:
    """Of the given expression, or of the one at a position."""
    text = arguments.get("expression")
    if text is None:
        document, line = tools.state.document(arguments.subject().path), (arguments.line or 0) + 1
        if tree := document.syntax_tree():
            text = starting_expression(tree, line, document.byte_column(line, arguments.character))
    return await tools.jobs.ask(tools.jobs.request(ExpressionRequest, arguments, expression=text), arguments)
