"""Writes the files that a job sends back. None is left half written."""

from __future__ import annotations

import contextlib
from pathlib import Path, PurePosixPath
from typing import IO

from rooflens.errors import CannotRun
from rooflens.worker.protocol.transfer import FileChunk


class Artifacts:
    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._open: IO[bytes] | None = None

    def add(self, chunk: FileChunk) -> bool:
        """Writes one chunk. Returns whether it began a new file."""
        name = PurePosixPath(chunk.name)
        if self._folder is None or name.is_absolute() or ".." in name.parts:
            return False
        path, is_first = self._folder / name, self._open is None
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._open = self._open or path.open("xb")
            self._open.write(chunk.content())
            if chunk.last:
                self._open.close()
                self._open = None
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise CannotRun(f"Fetching {path} failed: {cause}. Free some space, or choose another folder.") from error
        return is_first

    def close(self) -> None:
        if self._open:
            Path(self._open.name).unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                self._open.close()
