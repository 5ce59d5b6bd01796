"""Files' contents by their hash, pruned by age and size."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
import tempfile
import time
from collections.abc import Iterable

KEPT_SECONDS = 14 * 24 * 3600
KEPT_BYTES = 1 << 30
IN_USE_SECONDS = 3600  # another worker may be about to use a file this recent


class DigestMismatch(Exception):
    pass


def private_folder(named: str | None, fallback: str) -> str:
    """Creates the cache folder. `fallback` is used if the usual place is not writable, as in many containers."""
    if named:
        return _make_private(os.path.join(os.path.expandvars(os.path.expanduser(named)), "rooflens-target"))
    usual = os.path.expanduser("~/Library/Caches" if sys.platform == "darwin" else "~/.cache")
    home = os.environ.get("ROOFLENS_HOME") or os.path.join(os.environ.get("XDG_CACHE_HOME") or usual, "rooflens")
    with contextlib.suppress(OSError):
        return _make_private(os.path.join(os.path.expanduser(home), "target"))
    return _make_private(fallback)


def _make_private(folder: str) -> str:
    os.makedirs(folder, 0o700, exist_ok=True)
    if os.stat(folder).st_uid != os.geteuid():  # its files are about to be run
        raise PermissionError(0, "It belongs to another user", folder)
    os.chmod(folder, 0o700)
    return os.path.realpath(folder)


class Blobs:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def path(self, digest: str) -> str:
        return os.path.join(self._folder, digest)

    def missing(self, digests: Iterable[str]) -> list[str]:
        """Returns the digests that are not in the cache, and marks the others as used."""
        absent = []
        for digest in dict.fromkeys(digests):
            try:
                os.utime(self.path(digest))
            except OSError:
                absent.append(digest)
        return absent

    def read(self, digest: str) -> bytes:
        with open(self.path(digest), "rb") as file:
            return file.read()

    def add(self, digest: str, parts: Iterable[bytes]) -> None:
        """Stores one file atomically."""
        os.makedirs(self._folder, 0o700, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(dir=self._folder, prefix="partial-")
        try:
            found = hashlib.sha256()
            with open(descriptor, "wb") as file:
                for part in parts:
                    found.update(part)
                    file.write(part)
            if found.hexdigest() != digest:
                raise DigestMismatch
            os.replace(partial, self.path(digest))
        finally:
            with contextlib.suppress(OSError):
                os.unlink(partial)

    def prune(self) -> None:
        with contextlib.suppress(OSError):  # another worker is doing the same
            entries = [(entry.stat(), entry.path) for entry in os.scandir(self._folder)]
            total = 0
            for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
                total += status.st_size
                if time.time() - status.st_mtime > (IN_USE_SECONDS if total > KEPT_BYTES else KEPT_SECONDS):
                    os.unlink(path)
