"""The hover on an expression that has been traced."""

from __future__ import annotations

import ast

from lsprotocol import types

from rooflens.discovery.expressions.parsing import LONGEST, normal_form, operations_at
from rooflens.lsp.documents import Document
from rooflens.present.terminal import trace as shown
from rooflens.service.context import Context
from rooflens.service.queries import Queries

MOST_IN_HOVER = 4


async def hover(queries: Queries, context: Context, document: Document, position: types.Position) -> types.Hover | None:
    if document.path.suffix != ".py" or not await queries.has_traces(context):
        return None
    tree, line = document.syntax_tree(), position.line + 1
    around = operations_at(tree, line, document.byte_column(line, position.character)) if tree else []
    for expression in filter(None, map(_normal_form, around[:8])):
        if found := await queries.traces(expression, MOST_IN_HOVER, context):
            return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, shown.hover(expression, found)))
    return None


def _normal_form(node: ast.expr) -> str | None:
    try:
        text = normal_form(node)
    except (RecursionError, SyntaxError, ValueError):
        return None
    return text if len(text) <= LONGEST else None
