"""Tells the user's own files from installed ones, and maps a mirrored path back to the editor's."""

from __future__ import annotations

import os
import re
from pathlib import Path

_INSTALLED = re.compile(r"/(site-packages|dist-packages|lib/python3\.\d+)(/|$)")
_ROOFLENS = str(Path(__file__).resolve().parents[2]) + os.sep


def mirror_prefix(scratch: str) -> str:
    return os.path.join(os.path.realpath(scratch), "mirror")


def editor_path(path: str, scratch: str) -> str:
    if not os.path.isabs(path):
        return path
    prefix = mirror_prefix(scratch)
    return os.path.realpath(path.removeprefix(prefix)).removeprefix(prefix)


def is_installed(path: str) -> bool:
    return _INSTALLED.search(path) is not None


def is_workspace_file(path: str, root: str) -> bool:
    return inside(path, root) and not is_installed(path[len(root) :]) and not path.startswith(_ROOFLENS)


def inside(path: str, folder: str) -> bool:
    return path.startswith(os.path.join(folder, ""))
