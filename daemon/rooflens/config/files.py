"""Reads users' files up to a size limit, and writes files atomically."""

from __future__ import annotations

import contextlib
import json
import os
import re
import uuid
from pathlib import Path
from typing import Any

from rooflens.errors import CannotRun

_CONFLICT = re.compile(rb"^<{7} ", re.MULTILINE)


def read_bounded(path: Path, limit: int, remedy: str) -> bytes:
    """Reads a file. One of more than `limit` bytes is refused without reading the rest."""
    try:
        if path.exists() and not (path.is_file() or path.is_fifo()):
            raise CannotRun(f"{path} is not a file. {remedy}")
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise CannotRun(f"{path} cannot be read: {error.strerror}. {remedy}") from error
    if len(data) > limit:
        size = f"{round(limit / 2**20)} MB" if limit >= 2**20 else f"{limit >> 10} KB"
        raise CannotRun(f"{path} is over the limit of {size}. {remedy}")
    return data


def read_json(path: Path, largest_mb: int, remedy: str) -> Any:
    data = read_bounded(path, largest_mb << 20, remedy)
    try:
        return json.loads(data)  # given bytes, it handles a byte order mark and PowerShell's UTF-16
    except UnicodeError as error:
        raise CannotRun(f"{path} is not UTF-8 text. {remedy}") from error
    except RecursionError as error:
        raise CannotRun(f"{path} nests too deeply. {remedy}") from error
    except ValueError as error:
        cause = "has a merge conflict" if _CONFLICT.search(data) else f"is not JSON ({error})"
        raise CannotRun(f"{path} {cause if data.strip() else 'is empty'}. {remedy}") from error


def write_whole(path: Path, text: str) -> None:
    data = text.encode("utf-8", "replace")
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".rooflens-{uuid.uuid4().hex}.tmp")
    try:
        if path.exists() and not path.is_file():  # /dev/stdout or a pipe, which cannot be replaced
            path.write_bytes(data)
            return
        partial.write_bytes(data)
        partial.replace(target)
    except OSError as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise CannotRun(f"{path} could not be written: {error.strerror}.") from error
