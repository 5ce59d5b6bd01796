"""The editor's open files, and positions in them."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

from lsprotocol import types

from rooflens.discovery.fingerprint import Fingerprints
from rooflens.discovery.functions import USES_TORCH, PlainFunction, plain_functions, relocated
from rooflens.discovery.gpu_functions import GpuFunction, gpu_functions
from rooflens.discovery.outline import MAX_SOURCE_CHARACTERS, outline
from rooflens.discovery.runnable import Outline, Runnable
from rooflens.discovery.syntax import parse
from rooflens.worker.common.source_text import NATIVE_SUFFIXES, normalize_source

_DEFINED_NAME = re.compile(r"\s*(?:(?:async\s+)?def|class)\s+([^\s(\[:]+)")


def path_of(uri: str) -> Path | None:
    """One path for every spelling of a file's URI, or None if it names no file."""
    try:
        parts = urlsplit(uri)
        os.fsencode(uri)
    except ValueError:
        return None
    if parts.scheme != "file":
        return None
    path = unquote(parts.path)
    if re.match("/[A-Za-z]:", path):
        path = ("" if os.name == "nt" else "/") + path[1].lower() + path[2:]
    host = f"//{parts.netloc}" if parts.netloc not in ("", "localhost") else ""
    return None if "\0" in path else Path(os.path.realpath(host + path))


class Document:
    """One version of one file. Nothing is parsed until it is asked for."""

    def __init__(self, uri: str, path: Path, text: str, encoding: str, previous: Sequence[Runnable] = ()) -> None:
        self.uri = uri
        self.path = path
        self.text = normalize_source(text)
        self._encoding = encoding
        self._previous = previous
        self._previous_functions: Sequence[PlainFunction] = ()

    def edited(self, text: str) -> Document:
        known = self.outline.kernels if "outline" in vars(self) else self._previous
        edited = Document(self.uri, self.path, text, self._encoding, known)
        edited._previous_functions = vars(self).get("plain_functions", self._previous_functions)
        return edited

    @cached_property
    def outline(self) -> Outline:
        return Outline() if self.path.suffix in NATIVE_SUFFIXES else outline(self.text, self._previous, self.path)

    @cached_property
    def gpu_functions(self) -> list[GpuFunction]:
        return gpu_functions(self.text, self.path.suffix)

    @cached_property
    def plain_functions(self) -> list[PlainFunction]:
        """Those whose calls can be captured, in a file that uses torch."""
        if self.path.suffix != ".py" or not USES_TORCH.search(self.text):
            return []
        if tree := self.syntax_tree():
            return [each for each in plain_functions(tree) if each.has_arguments and not each.obstacle]
        return relocated(self._previous_functions, self.text)

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")  # not splitlines: a form feed ends no line, for LSP or for Python

    @cached_property
    def fingerprints(self) -> Fingerprints:
        return Fingerprints(self.text, self.outline.tree, tuple(self.outline.kernels))

    def syntax_tree(self) -> ast.Module | None:
        """Parses the file. The tree is not cached for a file without kernels: it can take tens of megabytes."""
        return self.outline.tree or (parse(self.text) if len(self.text) <= MAX_SOURCE_CHARACTERS else None)

    def byte_column(self, line: int, character: int) -> int:
        """Converts a column from the editor's position encoding to the UTF-8 bytes that `ast` uses."""
        text = self.lines[line - 1] if 0 < line <= len(self.lines) else ""
        codec, width = {"utf-8": ("utf-8", 1), "utf-32": ("utf-32-le", 4)}.get(self._encoding, ("utf-16-le", 2))
        return len(text.encode(codec, "replace")[: character * width].decode(codec, "ignore").encode())

    def kernel_at(self, line: int) -> Runnable | None:
        """The innermost kernel that covers this line."""
        return next((k for k in reversed(self.outline.kernels) if k.first_line <= line <= k.last_line), None)

    def position(self, line: int, column: int | None = None) -> types.Position:
        """The LSP position of a line (from 1) and a column in code points. The column defaults to the line's end."""
        if line > len(self.lines):  # after a last line that has no newline
            return self.position(len(self.lines))
        before = self.lines[line - 1][:column]
        if self._encoding == types.PositionEncodingKind.Utf32:
            return types.Position(line - 1, len(before))
        if self._encoding == types.PositionEncodingKind.Utf8:
            return types.Position(line - 1, len(before.encode("utf-8", "surrogatepass")))
        return types.Position(line - 1, len(before.encode("utf-16-le", "surrogatepass")) // 2)

    def range(self, line: int, start: int, end: int | None) -> types.Range:
        return types.Range(self.position(line, start), self.position(line, end))

    def line_range(self, line: int) -> types.Range:
        text = self.lines[line - 1]
        return self.range(line, len(text) - len(text.lstrip()), len(text.rstrip()) if text.strip() else None)

    def function_range(self, function: GpuFunction) -> types.Range:
        column = max(self.lines[function.name_line - 1].find(function.name), 0)
        return self.range(function.name_line, column, column + len(function.name))

    def name_range(self, kernel: Runnable) -> types.Range:
        name = _DEFINED_NAME.match(self.lines[kernel.line - 1])
        return self.range(kernel.line, *name.span(1)) if name else self.line_range(kernel.line)
