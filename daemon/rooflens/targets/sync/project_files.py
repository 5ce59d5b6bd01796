"""Finds files in a project by name or pattern, and keeps its secrets at home."""

from __future__ import annotations

import fnmatch
import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from rooflens.errors import CannotRun
from rooflens.worker.mirror import inside
from rooflens.worker.source_text import is_code, may_hold_source

MOST_ENTRIES_SEARCHED = 200_000

_SECRET = re.compile(
    r"(?i)(^|/)(\.[^/]*(/|$)|id_(rsa|dsa|ecdsa|ed25519)[^/]*$|[^/]*\.(env|pem|key|p12|pfx|jks|kdbx|keytab)$"
    r"|[^/]*(secret|credential|password|api[-_]?key|service[-_]account)[^/]*(/|$)|([^/]*[-_.])?tokens?(\.[^/]*)?$)"
)


class ProjectFiles:
    def __init__(self, root: str) -> None:
        self.root = root

    def is_private(self, path: str) -> bool:
        """Outside the project, hidden, or named like a secret; by its own name or that of what it links to."""
        return any(
            not inside(each, self.root) or _SECRET.search(each[len(self.root) :])
            for each in (path, os.path.realpath(path))
        )

    def ending_in(self, tail: str) -> list[str]:
        """Source files. `tail` may hold wildcards."""
        tail = re.sub(r"^(\.{0,2}/)+", "", tail)
        if not glob.has_magic(tail):
            return [path for path in self._sources.get(os.path.basename(tail), ()) if path.endswith(f"/{tail}")]
        return [path for paths in self._sources.values() for path in paths if fnmatch.fnmatch(path, f"*/{tail}")]

    def included(self, patterns: Iterable[str]) -> Iterator[str]:
        """A private file is taken only where a pattern is its very name."""
        for pattern in patterns:
            if os.path.isabs(pattern) or ".." in pattern.split("/"):
                raise CannotRun(f"The `include` pattern {pattern!r} leaves the project. Start it from {self.root}.")
            exact = os.path.normpath(os.path.join(self.root, pattern))
            if os.path.isfile(exact) and inside(os.path.realpath(exact), self.root):
                yield exact
            for match in glob.iglob(os.path.join(glob.escape(self.root), pattern), recursive=True):
                found = _walk(match) if os.path.isdir(match) else [match]
                yield from (p for p in map(os.path.normpath, found) if os.path.isfile(p) and not self.is_private(p))

    @cached_property
    def _sources(self) -> dict[str, list[str]]:
        by_name = defaultdict(list)
        for path, _ in zip(_walk(self.root), range(MOST_ENTRIES_SEARCHED)):
            if is_code(path) or path.endswith((".inl", ".inc", ".ipp", ".hh", ".hxx", ".tcc")):
                by_name[os.path.basename(path)].append(path)
        return by_name


def _walk(top: str) -> Iterator[str]:
    for parent, folders, names in os.walk(top):
        folders[:] = [name for name in folders if may_hold_source(os.path.join(parent, name))]
        yield from (os.path.join(parent, name) for name in names)
