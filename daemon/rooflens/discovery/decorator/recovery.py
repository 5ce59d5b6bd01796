"""Finds kernels line by line, in text that is half typed or in newer syntax than this Python's."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence

from rooflens.discovery.decorator.aliases import Aliases
from rooflens.discovery.runnable import Runnable
from rooflens.discovery.syntax import without_strings_and_comments

_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^()]*\)|.*)", re.MULTILINE)
_IMPORTED_NAME = re.compile(r"([\w.]+|\*)(?:\s+as\s+(\w+))?")
_HEADER = re.compile(r"([ \t]*)(?:@[ \t]*([\w.]+)|(?:async[ \t]+)?(def|class)[ \t]+([^\s(:\[]+))")


def recover(text: str, previous: Sequence[Runnable]) -> list[Runnable]:
    code = without_strings_and_comments(text)
    aliases = Aliases()
    for module, names in _IMPORT.findall(code):
        for name, alias in _IMPORTED_NAME.findall(names):
            if module or alias:
                aliases.bind(alias or name, f"{module}.{name}" if module else name)
    found = {kernel.line: kernel for kernel, marked in _definitions(code, aliases) if marked}
    # A half-typed decorator or an open quote hides a kernel from the scan. It stays where its `def` is.
    missing = [kernel.function for kernel in previous]
    for kernel in found.values():
        if kernel.function in missing:
            missing.remove(kernel.function)
    if missing:
        for kernel, _ in _definitions(text, aliases):
            if kernel.function in missing and kernel.line not in found:
                missing.remove(kernel.function)
                found[kernel.line] = kernel
    return [found[line] for line in sorted(found)]


def _definitions(code: str, aliases: Aliases) -> list[tuple[Runnable, bool]]:
    """Every function, and whether our decorator is on it."""
    definitions = []
    scopes: list[tuple[int, str]] = []
    first_decorator, marked = None, False
    for number, line in enumerate(code.split("\n"), 1):
        header = _HEADER.match(line)
        if header is None:
            if scopes and line[:1].isalpha():
                scopes.clear()
            continue
        indent, decorator, keyword, name = header.groups()
        if decorator:
            first_decorator = first_decorator or number
            marked = marked or aliases.is_decorator(decorator)
            continue
        scopes = [scope for scope in scopes if scope[0] < len(indent)]
        scopes.append((len(indent), unicodedata.normalize("NFKC", name)))
        if keyword == "def":
            function = ".".join(scope[1] for scope in scopes)
            definitions.append((Runnable(function, first_decorator or number, number, number), marked))
        first_decorator, marked = None, False
    return definitions
