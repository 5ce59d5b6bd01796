"""Where Rooflens keeps the user's settings and data."""

from __future__ import annotations

import os
from pathlib import Path

import platformdirs


def settings_path(name: str) -> Path:
    """Of a file that the user writes."""
    home = os.environ.get("ROOFLENS_HOME") or platformdirs.user_config_dir("rooflens", appauthor=False)
    return Path(home).expanduser() / name


def database_path() -> Path:
    home = os.environ.get("ROOFLENS_HOME") or platformdirs.user_data_dir("rooflens", appauthor=False)
    return Path(home).expanduser() / "rooflens.sqlite"


def project_root(path: Path, fallback: Path | None = None) -> Path:
    """The folder whose Python files count as the user's own."""
    for folder in path.parents[:-1]:
        if (folder / "pyproject.toml").is_file() or (folder / ".git").exists():
            return folder
    if fallback and fallback in path.parents[:-1] and not (fallback / "__init__.py").is_file():
        return fallback
    return next((folder for folder in path.parents if not (folder / "__init__.py").is_file()), path.parent)
