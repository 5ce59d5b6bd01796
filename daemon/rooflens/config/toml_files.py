"""Reads a TOML file that a user keeps by hand."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from rooflens.errors import CannotRun

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

LARGEST_KB = 256


def read_toml(path: Path, holds: str, layout: str, newest_format: int) -> dict[str, Any]:
    """Without its `format`. A missing file is an empty one."""
    document = _parse(path, holds, layout)
    version = document.pop("format", newest_format)
    if type(version) is not int or version < 1:
        raise CannotRun(
            f"The format in {path} is not a version number. Write format = {newest_format}, or leave it out."
        )
    if version > newest_format:
        raise CannotRun(f"{path} has a newer format than {newest_format}, which this version reads. Upgrade Rooflens.")
    return document


def _parse(path: Path, holds: str, layout: str) -> dict[str, Any]:
    try:
        if not path.exists():
            return {}
        if not path.is_file():
            raise CannotRun(f"{path} is not a file. Move it away, or put a file of {holds} in its place.")
        with path.open("rb") as file:
            data = file.read((LARGEST_KB << 10) + 1)
    except OSError as error:
        raise CannotRun(f"{path} cannot be read: {error.strerror}. Make it readable, or remove it.") from error
    if len(data) > LARGEST_KB << 10:
        raise CannotRun(f"{path} is over the limit of {LARGEST_KB} KB. Keep only the {holds} that you use.")
    try:
        # Text pasted from a web page has no-break spaces, and an error about one would point at nothing visible.
        return tomllib.loads(data.decode("utf-8-sig").replace("\u00a0", " "))
    except UnicodeError as error:
        raise CannotRun(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except RecursionError as error:
        raise CannotRun(f"{path} nests too deeply. {layout}") from error
    except ValueError as error:
        raise CannotRun(f"{path} is not TOML: {error}. Correct it and run again.") from error
