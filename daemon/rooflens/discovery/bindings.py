"""The names that a file defines at its top level."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from rooflens.discovery.syntax import without_strings_and_comments
from rooflens.worker.common.syntax import first_line, top_level_statements

_DEFINITION = re.compile(r"(?:class|def)[ \t]+(\w+)|(\w+)[ \t]*=")
_LIBRARIES = ("torch", "triton", "typing", "math", "numpy")  # a star import of these brings no problem


class Binding(NamedTuple):
    name: str
    first_line: int
    line: int
    last_line: int
    is_import: bool = False


def bindings_of(text: str, tree: ast.Module | None, any_value: bool = False) -> list[Binding]:
    """Without `any_value`, an assignment counts only if it gives another name or a lambda."""
    return list(_bindings(tree, any_value) if tree else _bindings_by_line(text))


def _bindings(tree: ast.Module, any_value: bool) -> Iterator[Binding]:
    for _, node in top_level_statements(tree):
        lines = first_line(node), node.lineno, node.end_lineno or node.lineno
        if isinstance(node, (ast.ClassDef, ast.FunctionDef)):
            yield Binding(node.name, *lines)
        elif isinstance(node, ast.Assign) and (
            any_value or isinstance(node.value, (ast.Name, ast.Attribute, ast.Lambda))
        ):
            yield from (Binding(target.id, *lines) for target in node.targets if isinstance(target, ast.Name))
        elif isinstance(node, ast.ImportFrom) and (node.module or "").partition(".")[0] not in _LIBRARIES:
            yield from (Binding(alias.asname or alias.name, *lines, is_import=True) for alias in node.names)


def _bindings_by_line(text: str) -> Iterator[Binding]:
    """For text that does not parse. Any import may then be the problem's, and loading it reports the syntax error."""
    yield Binding("*", 0, 0, 0, is_import=True)
    for number, line in enumerate(without_strings_and_comments(text).split("\n"), 1):
        if found := _DEFINITION.match(line):
            yield Binding(found[1] or found[2], number, number, number)
