"""Puts answers into the forms that the editor has said it understands. Features build only the richest form."""

from __future__ import annotations

from lsprotocol import types

from rooflens.lsp.client import Editor

APPLY_ACTION = "rooflens.applyAction"


def adapt_hover(editor: Editor, hover: types.Hover | None) -> types.Hover | None:
    if hover and isinstance(hover.contents, types.MarkupContent) and not editor.has_markdown:
        from rooflens.present.editor.plain_text import from_markdown  # few editors need its parser

        hover.contents = types.MarkupContent(types.MarkupKind.PlainText, from_markdown(hover.contents.value))
    return hover


def adapt_actions(
    editor: Editor, actions: list[types.CodeAction], uri: str, at: types.Range
) -> list[types.CodeAction] | list[types.Command]:
    """Without literals an edit needs a command that sends it, and an editor that takes such edits."""
    if editor.can("text_document.code_action.code_action_literal_support"):
        for action in actions:
            action.edit = action.edit and editor.adapt_edit(action.edit)
        return actions
    commands = []
    for action in actions:
        if action.command:
            commands.append(types.Command(action.title, action.command.command, arguments=action.command.arguments))
        elif editor.can("workspace.apply_edit"):
            which = {"uri": uri, "line": at.start.line, "end_line": at.end.line, "title": action.title}
            commands.append(types.Command(action.title, APPLY_ACTION, arguments=[which]))
    return commands
