"""Reads a TOML file that a user keeps by hand."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

from rooflens.config.files import read_bounded
from rooflens.errors import CannotRun

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

LARGEST_KB = 256


def read_toml(path: Path, holds: str, layout: str, newest_format: int) -> dict[str, Any]:
    """Reads the file and returns everything but its `format` key. A missing file reads as empty."""
    if not os.path.exists(path):
        return {}
    remedy = f"It should be a readable file with only the {holds} that you use. Correct it, or remove it."
    if not path.is_file():  # a pipe would block every command
        raise CannotRun(f"{path} is not a file. {remedy}")
    document = parse_toml(path, read_bounded(path, LARGEST_KB << 10, remedy), layout)
    version = document.pop("format", newest_format)
    if type(version) is not int or version < 1:
        raise CannotRun(
            f"The format in {path} is not a version number. Write format = {newest_format}, or leave it out."
        )
    if version > newest_format:
        raise CannotRun(f"{path} has a newer format than {newest_format}, which this version reads. Upgrade Rooflens.")
    return document


def decode_toml(data: bytes) -> str:
    # Text pasted from a web page has no-break spaces, and an error about one would point at nothing visible.
    return data.decode("utf-8-sig").replace("\u00a0", " ")


def parse_toml(path: Path, data: bytes, layout: str) -> dict[str, Any]:
    try:
        return tomllib.loads(decode_toml(data))
    except UnicodeError as error:
        raise CannotRun(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except RecursionError as error:
        raise CannotRun(f"{path} nests too deeply. {layout}") from error
    except ValueError as error:
        raise CannotRun(f"{path} is not TOML: {error}. Correct it and run again.") from error
