"""The project's files that a command line names."""

from __future__ import annotations

import itertools
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rooflens.worker.common.paths import inside


@dataclass
class CommandFiles:
    words: list[str]
    root: str
    cwd: str

    @property
    def is_own_python(self) -> bool:
        """Whether the program is the project's Python, such as .venv/bin/python, which the target's replaces."""
        return bool(self._in_project(self.words[:1]) and re.fullmatch(r"python[\d.]*", os.path.basename(self.words[0])))

    @cached_property
    def files(self) -> list[str]:
        """The files that the command names, including those in a shell's -c line and in the shell scripts it names."""
        named = self._in_project([*self.words[self.is_own_python :], *_paths_in(" ".join(self.words[1:]))])
        scripts = [
            Path(path).read_text(errors="replace")
            for path in named
            if path.endswith(".sh") and os.access(path, os.R_OK)
        ]
        named += self._in_project(_paths_in("\n".join(scripts)))
        if any("pytest" in word for word in self.words):  # pytest imports these implicitly
            folders = {folder for path in named for folder in Path(path).parents}
            named += self._in_project([str(folder / "conftest.py") for folder in folders])
        return list(dict.fromkeys(named))

    @property
    def programs(self) -> list[str]:
        own = [] if self.is_own_python else self._in_project(self.words[:1])
        return [path for path in self.files if path.endswith(".sh") or (path in own and os.access(path, os.X_OK))]

    @property
    def modules(self) -> list[str]:
        return [module for flag, module in itertools.pairwise(self.words) if flag == "-m"]

    @property
    def code(self) -> str:
        return "\n".join(text for flag, text in itertools.pairwise(self.words) if flag == "-c")

    def _in_project(self, words: list[str]) -> list[str]:
        paths = (os.path.normpath(os.path.join(self.cwd, word)) for word in words)
        return [path for path in paths if inside(path, self.root) and os.path.isfile(path)]


def _paths_in(line: str) -> list[str]:
    return re.findall(r"[\w./-]+\.\w+", line)
