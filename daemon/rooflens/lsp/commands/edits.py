"""`rooflens.applyAction`, for an editor whose code actions cannot hold edits."""

from __future__ import annotations

from lsprotocol import types

from rooflens.errors import CannotRun
from rooflens.lsp.commands.arguments import Arguments
from rooflens.lsp.commands.base import CommandTools
from rooflens.lsp.features import kernels
from rooflens.model.response import Response


async def apply_action(tools: CommandTools, arguments: Arguments) -> Response:
    """The edit is worked out again, so it fits today's text, and a command link cannot bring one of its own."""
    document, first, last = tools.state.document(arguments.subject().path), arguments.line or 0, arguments.end_line
    at = types.Range(types.Position(first, 0), types.Position(last or first, 0))
    for action in kernels.actions(tools.state, document, at, {}):
        if action.edit and action.title == arguments.get("title"):
            if not await tools.editor.apply(action.title, action.edit):
                raise CannotRun("The editor did not apply the edit. Check that the file can be changed.")
            return Response()
    raise CannotRun("That code action no longer applies. Ask for the code actions again.")
