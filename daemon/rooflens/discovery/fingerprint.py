"""Tells an edit that can change a kernel's result from one that cannot.

A comment, a blank line or a change to a function that the kernel never names cannot. Anything else
at the top level of the file is taken to matter.
"""

from __future__ import annotations

import ast
import hashlib
import re
from dataclasses import dataclass
from functools import cached_property

from rooflens.discovery.runnable import Runnable
from rooflens.discovery.syntax import parse
from rooflens.worker.common.syntax import first_line

_WORD = re.compile(r"[^\W\d]\w*")
_DYNAMIC_LOOKUPS = frozenset(("globals", "locals", "eval", "exec", "modules"))
_CACHE_SIZE = 20_000


@dataclass(frozen=True)
class _Statement:
    digest: bytes
    words: frozenset[str]


# By the statement's text, so that an edit pays only for the statement that it touched.
_statements: dict[str, _Statement] = {}


class Fingerprints:
    def __init__(self, text: str, tree: ast.Module | None = None, kernels: tuple[Runnable, ...] = ()) -> None:
        self._text = text
        self._tree = tree
        self._kernel_lines = {kernel.line for kernel in kernels}

    @cached_property
    def whole(self) -> bytes:
        """Of every statement, as for a module that a kernel imports."""
        if self._parts is None:
            return _digest([self._text.encode(errors="replace")])
        return _digest([statement.digest for _, statement in self._parts])

    def of(self, kernel: Runnable) -> bytes:
        if self._parts is None:
            return self.whole
        own = {n for n, (node, _) in enumerate(self._parts) if node.lineno <= kernel.line <= (node.end_lineno or 0)}
        own.update(n for name in kernel.entry_points for n in self._functions.get(name, ()))
        reached = self._reach(own, self._always)
        if any(self._parts[n][1].words & _DYNAMIC_LOOKUPS for n in reached):
            return self.whole
        return _digest([self._parts[n][1].digest for n in sorted(reached)])

    @cached_property
    def _parts(self) -> list[tuple[ast.stmt, _Statement]] | None:
        tree = self._tree or parse(self._text)
        if tree is None:
            return None
        lines = self._text.split("\n")
        try:
            return [(node, _statement(node, lines)) for node in tree.body]
        except (RecursionError, ValueError):
            return None

    @cached_property
    def _functions(self) -> dict[str, list[int]]:
        """Those that do nothing unless named. Another decorator may register a function by itself."""
        functions: dict[str, list[int]] = {}
        for n, (node, _) in enumerate(self._parts or ()):
            if isinstance(node, ast.FunctionDef) and (
                node.lineno in self._kernel_lines or all(map(_is_inert, node.decorator_list))
            ):
                functions.setdefault(node.name, []).append(n)
        return functions

    @cached_property
    def _always(self) -> set[int]:
        optional = {n for numbers in self._functions.values() for n in numbers}
        return self._reach(set(range(len(self._parts or ()))) - optional, set())

    def _reach(self, starts: set[int], known: set[int]) -> set[int]:
        assert self._parts is not None
        reached, pending = known | starts, list(starts - known)
        while pending:
            for word in self._parts[pending.pop()][1].words & self._functions.keys():
                new = [n for n in self._functions[word] if n not in reached]
                reached.update(new)
                pending += new
        return reached


def _statement(node: ast.stmt, lines: list[str]) -> _Statement:
    key = "\n".join([str(node.col_offset), *lines[first_line(node) - 1 : node.end_lineno]])
    if key not in _statements:
        if len(_statements) >= _CACHE_SIZE:
            _statements.clear()
        code = ast.unparse(node)
        _statements[key] = _Statement(_digest([code.encode(errors="replace")]), frozenset(_WORD.findall(code)))
    return _statements[key]


def _is_inert(decorator: ast.expr) -> bool:
    node = decorator.func if isinstance(decorator, ast.Call) else decorator
    return isinstance(node, ast.Attribute) and node.attr in (
        "jit",
        "autotune",
        "heuristics",
        "compile",
        "no_grad",
    )


def _digest(parts: list[bytes]) -> bytes:
    return hashlib.sha256(b"".join(parts)).digest()
