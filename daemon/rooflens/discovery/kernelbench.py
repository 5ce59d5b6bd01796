"""Finds a KernelBench solution, `ModelNew`, or else a problem by itself: `Model` beside `get_inputs`."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from rooflens.discovery.runnable import Outline, Runnable
from rooflens.discovery.syntax import without_strings_and_comments
from rooflens.worker.common.syntax import top_level_statements
from rooflens.worker.protocol import PROBLEM_CLASS, SOLUTION_CLASS

_ENTRY_POINTS = ("get_inputs", "get_init_inputs")
_DEFINITION = re.compile(r"(?:class|def)[ \t]+(\w+)|(\w+)[ \t]*=")
_LIBRARIES = ("torch", "triton", "typing", "math", "numpy")  # a star import of these brings no problem


class _Binding(NamedTuple):
    name: str
    first_line: int
    line: int
    last_line: int
    is_import: bool = False


def find(text: str, tree: ast.Module | None, _previous: Sequence[Runnable]) -> Outline:
    bindings = list(_bindings(tree) if tree else _bindings_by_line(text))
    names, defined = {each.name for each in bindings}, {each.name: each for each in bindings if not each.is_import}
    own_problem: Literal["yes", "maybe", "no"] | None = None
    if found := defined.get(SOLUTION_CLASS):
        own_problem = "yes" if {PROBLEM_CLASS, "get_inputs"} <= names else "maybe" if "*" in names else "no"
    elif "get_inputs" in defined:
        found = defined.get(PROBLEM_CLASS)
    if found is None:
        return Outline()
    return Outline([Runnable(*found[:4], kind="kernelbench", entry_points=_ENTRY_POINTS, own_problem=own_problem)])


def _bindings(tree: ast.Module) -> Iterator[_Binding]:
    for _, node in top_level_statements(tree):
        first = min([node.lineno, *(decorator.lineno for decorator in getattr(node, "decorator_list", ()))])
        lines = first, node.lineno, node.end_lineno or node.lineno
        if isinstance(node, (ast.ClassDef, ast.FunctionDef)):
            yield _Binding(node.name, *lines)
        elif isinstance(node, ast.Assign) and isinstance(node.value, (ast.Name, ast.Attribute, ast.Lambda)):
            yield from (_Binding(target.id, *lines) for target in node.targets if isinstance(target, ast.Name))
        elif isinstance(node, ast.ImportFrom) and (node.module or "").partition(".")[0] not in _LIBRARIES:
            yield from (_Binding(alias.asname or alias.name, *lines, is_import=True) for alias in node.names)


def _bindings_by_line(text: str) -> Iterator[_Binding]:
    """For text that does not parse. Any import may then be the problem's, and loading it reports the syntax error."""
    yield _Binding("*", 0, 0, 0, is_import=True)
    for number, line in enumerate(without_strings_and_comments(text).split("\n"), 1):
        if found := _DEFINITION.match(line):
            yield _Binding(found[1] or found[2], number, number, number)
