"""Walks a module's syntax tree, the same way on both sides."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Union

_BLOCKS = ("body", "orelse", "finalbody")

Function = Union[ast.FunctionDef, ast.AsyncFunctionDef]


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


def first_line(node: ast.stmt | ast.expr) -> int:
    """A definition starts at its first decorator."""
    return min([node.lineno, *(decorator.lineno for decorator in getattr(node, "decorator_list", ()))])


def blocks_of(node: ast.stmt) -> list[list[ast.stmt]]:
    """The lists of statements in a compound statement, in the order of the source."""
    if not hasattr(node, "body") and not hasattr(node, "cases"):
        return []
    clauses = [each.body for each in (*getattr(node, "handlers", ()), *getattr(node, "cases", ()))]
    blocks = [getattr(node, "body", None), *clauses, getattr(node, "orelse", None), getattr(node, "finalbody", None)]
    return [block for block in blocks if block]


def own_expressions(node: ast.AST) -> Iterator[ast.expr]:
    """A statement's expressions, without those of the statements inside it."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.expr):
            yield child
        elif not isinstance(child, ast.stmt):
            yield from own_expressions(child)


def nested_statements(block: list[ast.stmt]) -> Iterator[ast.stmt]:
    """A block's statements at every depth, in order, without those inside its functions and classes."""
    pending = block[::-1]
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            pending += [child for inner in reversed(blocks_of(node)) for child in reversed(inner)]
