"""Reads Python source for the finders, whether or not it parses."""

from __future__ import annotations

import ast
import contextlib
import re
import threading
import warnings
from collections.abc import Iterator

from rooflens.worker.common import collector

_STRING_OR_COMMENT = re.compile(
    r"(\"{3}|'{3})(?:\\.|.)*?(?:\1|\Z)"  # an open triple quote runs to the end of the text
    r"|\"(?:[^\"\\\n]|\\.)*\"?|'(?:[^'\\\n]|\\.)*'?"  # an open quote, to the end of its line
    r"|#[^\n]*",
    re.DOTALL,
)
_PARSING = threading.Lock()


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Python 3.11 fails a parse if another starts meanwhile, as a library's can while the collector runs finalizers."""
    with _PARSING, collector.paused():
        yield


def parse(text: str) -> ast.Module | None:
    try:
        with _uninterrupted(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def statement_nodes(text: str) -> list[ast.stmt]:
    """Raises as `ast.parse` does."""
    with _uninterrupted():
        return ast.parse(text).body


def expression_node(text: str) -> ast.expr:
    """Raises as `ast.parse` does."""
    with _uninterrupted():
        return ast.parse(text, mode="eval").body


def dotted_name(node: ast.expr) -> str:
    """Of a name or an attribute chain, or of what a call calls. Empty for anything else."""
    parts = []
    node = node.func if isinstance(node, ast.Call) else node
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id, *reversed(parts)]) if isinstance(node, ast.Name) else ""


def without_strings_and_comments(text: str) -> str:
    """Every line keeps its number."""
    return _STRING_OR_COMMENT.sub(lambda match: "\n" * match[0].count("\n"), text)


def code_point_column(line: str, offset: int | None) -> int:
    """`ast` counts columns in UTF-8 bytes. No offset is the line's end."""
    return len(line.encode(errors="replace")[:offset].decode(errors="ignore"))
