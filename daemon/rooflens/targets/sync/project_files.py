"""Finds files in a project by name or pattern, and withholds files that may be secret."""

from __future__ import annotations

import fnmatch
import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from rooflens.errors import CannotRun
from rooflens.targets.target import IncludePattern
from rooflens.worker.common.paths import inside
from rooflens.worker.common.source_text import may_hold_source

MOST_ENTRIES_SEARCHED = 200_000

_SECRET = re.compile(
    r"(?i)(^|/)(\.[^/]*(/|$)|id_(rsa|dsa|ecdsa|ed25519)[^/]*$|[^/]*\.(env|pem|key|p12|pfx|jks|kdbx|keytab)$"
    r"|[^/]*(secret|credential|password|api[-_]?key|service[-_]account)[^/]*(/|$)|([^/]*[-_.])?token(\.[^/]*)?$)"
)


class ProjectFiles:
    def __init__(self, root: str) -> None:
        self.root = root
        self.withheld: set[str] = set()  # what `include` matched, and may not send

    def is_private(self, path: str) -> bool:
        """Whether the file, or what it links to, is outside the project, hidden, or named like a secret."""
        return any(
            not inside(each, self.root) or _SECRET.search(each[len(self.root) :])
            for each in (path, os.path.realpath(path))
        )

    def ending_in(self, tail: str) -> list[str]:
        """Finds the files whose paths end in `tail`, which may hold wildcards. Private files are never returned."""
        tail = re.sub(r"^(\.{0,2}/)+", "", tail)
        name = os.path.basename(tail)
        names = fnmatch.filter(self._by_name, name) if glob.has_magic(name) else [name]
        paths = (path for each in names for path in self._by_name.get(each, ()))
        return [
            p for p in paths if (p.endswith(f"/{tail}") or fnmatch.fnmatch(p, f"*/{tail}")) and not self.is_private(p)
        ]

    def included(self, patterns: Iterable[IncludePattern]) -> Iterator[str]:
        """Yields the files that the patterns match. A private file is included only if a pattern names it exactly."""
        for pattern, given_in in patterns:
            folder = given_in or self.root
            if os.path.isabs(pattern) or ".." in pattern.split("/"):
                raise CannotRun(f"The `include` pattern {pattern!r} leaves the project. Start it from {folder}.")
            exact = os.path.normpath(os.path.join(folder, pattern))
            for match in [exact, *glob.glob(os.path.join(glob.escape(folder), pattern), recursive=True)]:
                for path in filter(
                    os.path.isfile, map(os.path.normpath, _walk(match) if os.path.isdir(match) else [match])
                ):
                    if not self.is_private(path) or (path == exact and inside(os.path.realpath(path), self.root)):
                        yield path
                    elif path == exact or not os.path.basename(path).startswith("."):
                        self.withheld.add(path)

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        by_name = defaultdict(list)
        for path, _ in zip(_walk(self.root), range(MOST_ENTRIES_SEARCHED)):
            by_name[os.path.basename(path)].append(path)
        return by_name


def _walk(top: str) -> Iterator[str]:
    for parent, folders, names in os.walk(top):
        folders[:] = [name for name in folders if may_hold_source(os.path.join(parent, name))]
        yield from (os.path.join(parent, name) for name in names)
