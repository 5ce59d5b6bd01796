"""A project's files under a folder that stays the same from job to job, so that builds are reused."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import itertools
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable

from rooflens.worker.file_cache.blobs import KEPT_SECONDS, Blobs
from rooflens.worker.protocol.transfer import JobManifest

LEDGER = "ledger-1.json"  # by path: the digest, size and time of what was last put there


class Tree:
    """A copy of the project's files, locked to one worker until closed: another window may have other text."""

    def __init__(self, trees: str, root: str, fallback: str) -> None:
        self._lock: int | None = None
        self._slot = self._claim(trees, root) or tempfile.mkdtemp(dir=fallback)
        self.prefix = os.path.join(os.path.realpath(self._slot), "files")
        self._ledger: dict[str, list[object]] = {}

    def lay_out(self, manifest: JobManifest, blobs: Blobs, tick: Callable[[], object]) -> None:
        ledger = os.path.join(self._slot, LEDGER)
        try:
            with open(ledger) as file:
                self._ledger = json.load(file)
            os.unlink(ledger)  # so that an interrupted update leaves no outdated ledger
        except (OSError, ValueError):
            self._ledger = {}
            shutil.rmtree(self.prefix, ignore_errors=True)
        for path in self._ledger.keys() - manifest.files.keys():
            with contextlib.suppress(OSError):
                os.unlink(self.prefix + path)
                while (path := os.path.dirname(path)) != "/":  # an empty folder would import as a package
                    os.rmdir(self.prefix + path)
        for folder in manifest.folders:
            os.makedirs(self.prefix + folder, exist_ok=True)
        for path, digest in manifest.files.items():
            self._put(path, digest, blobs, manifest.modified.get(path))
            tick()
        for path in manifest.executable:
            os.chmod(self.prefix + path, 0o700)
        with open(ledger, "w") as file:
            json.dump(self._ledger, file)

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)

    def _put(self, path: str, digest: str, blobs: Blobs, modified: int | None) -> None:
        place, last = self.prefix + path, self._ledger.get(path)
        if last != [digest, *_stamp(place)]:
            shutil.rmtree(place, ignore_errors=True)
            os.makedirs(os.path.dirname(place), exist_ok=True)
            shutil.copyfile(blobs.path(digest), place)
            # Build tools compare modification times, so changed contents get a new time and identical ones keep theirs.
            if last and last[0] == digest and isinstance(last[2], int):
                modified = modified or last[2]
        if modified:
            os.utime(place, ns=(modified, modified))
        self._ledger[path] = [digest, *_stamp(place)]

    def _claim(self, trees: str, root: str) -> str | None:
        """Locks a free folder for this project and returns it. None on a file system that has no locks."""
        name = hashlib.sha256(os.fsencode(root)).hexdigest()[:12]
        for number in itertools.count():
            slot = os.path.join(trees, f"{name}-{number}")
            os.makedirs(slot, 0o700, exist_ok=True)
            lock = os.open(f"{slot}.lock", os.O_RDWR | os.O_CREAT, 0o600)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                os.close(lock)
                if not isinstance(error, BlockingIOError):
                    break
            else:
                self._lock = lock
                os.makedirs(slot, 0o700, exist_ok=True)  # again, in case it was being pruned
                return slot
        return None


def prune(trees: str) -> None:
    for entry in os.scandir(trees) if os.path.isdir(trees) else ():
        with contextlib.suppress(OSError):
            if entry.is_dir() and time.time() - entry.stat().st_mtime > KEPT_SECONDS:
                with open(f"{entry.path}.lock", "a") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(entry.path)


def _stamp(path: str) -> list[int | None]:
    try:
        status = os.stat(path)
    except OSError:
        return [None, None]
    return [status.st_size, status.st_mtime_ns]
