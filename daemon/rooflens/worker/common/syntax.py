"""Walks a module's syntax tree, the same way on both sides."""

from __future__ import annotations

import ast
from collections.abc import Iterator

_BLOCKS = ("body", "orelse", "finalbody")


def top_level_statements(module: ast.Module) -> Iterator[tuple[list[ast.stmt], ast.stmt]]:
    """Those outside every function and class, in order, each with the block that holds it."""
    pending = [(module.body, node) for node in reversed(module.body)]
    while pending:
        block, node = pending.pop()
        yield block, node
        if isinstance(node, (ast.If, ast.Try, ast.With)):
            owners = [node, *getattr(node, "handlers", ())]
            blocks = [getattr(owner, name, []) for owner in owners for name in _BLOCKS]
            pending += [(inner, child) for inner in reversed(blocks) for child in reversed(inner)]
