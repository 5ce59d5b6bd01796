"""Where Rooflens keeps the user's settings and data."""

from __future__ import annotations

import os
from pathlib import Path

import platformdirs


def settings_path(name: str) -> Path:
    """The path of a settings file that the user writes."""
    home = os.environ.get("ROOFLENS_HOME") or platformdirs.user_config_dir("rooflens", appauthor=False)
    return Path(home).expanduser() / name


def data_path(name: str) -> Path:
    """The path of a file or folder that Rooflens writes."""
    home = os.environ.get("ROOFLENS_HOME") or platformdirs.user_data_dir("rooflens", appauthor=False)
    return Path(home).expanduser() / name


def database_path() -> Path:
    return data_path("rooflens.sqlite")


def project_root(folder: Path, fallback: Path | None = None) -> Path:
    """The folder, at or above this one, whose Python files count as the user's own."""
    upwards = [folder, *folder.parents]
    for each in upwards[:-1]:
        if (each / "pyproject.toml").is_file() or (each / ".git").exists():
            return each
    if fallback and fallback in upwards[:-1] and not (fallback / "__init__.py").is_file():
        return fallback
    return next((each for each in upwards if not (each / "__init__.py").is_file()), folder)
