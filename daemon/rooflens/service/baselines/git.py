"""Reads earlier versions from git. Nothing here checks anything out."""

from __future__ import annotations

import contextlib
import os
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rooflens.discovery.outline import MAX_SOURCE_CHARACTERS
from rooflens.errors import CannotRun
from rooflens.store.snapshots import Snapshot, text_digest
from rooflens.worker.common.source_text import LARGEST_DATA_TEXT_BYTES, decode_source, is_code, is_data_text

PATIENCE_SECONDS = 60.0
LARGEST_OVERLAY_BYTES = 64 << 20
MOST_COMMITS_SEARCHED = 200

_REGULAR = (b"100644", b"100755")
_LFS_POINTER = b"version https://git-lfs"


@dataclass
class Overlay:
    """The changes that turn the work tree into an earlier version."""

    texts: dict[str, str] = field(default_factory=dict)
    absent: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)  # changed, but not as text: binaries, links and submodules


class Repository:
    def __init__(self, top: Path) -> None:
        self._top = top

    @classmethod
    def holding(cls, path: Path) -> Repository | None:
        return next((cls(folder) for folder in path.parents if os.path.exists(folder / ".git")), None)

    def commit(self, ref: str) -> str:
        if ref.strip() and not ref.startswith("-") and ref.isprintable():
            with contextlib.suppress(_Refused):
                return self._git("rev-parse", "--verify", f"{ref}^{{commit}}").decode().strip()
        self._git("rev-parse", "--git-dir")  # raises if the repository itself is the problem
        raise CannotRun(
            f"The repository {self._top} has no commit {ref!r}. Name a branch, a tag or a hash; "
            "in a shallow clone, fetch it first."
        )

    def provenance(self, snapshot: Snapshot) -> tuple[str | None, bool | None]:
        """The commit that is checked out, and whether this source differs from it."""
        paths = [path for path in snapshot.texts if self._holds(path)]
        try:
            (head, _), *blobs = self._objects(["HEAD", *(self._name("HEAD", path) for path in paths)])
        except CannotRun:
            return None, None
        same = all(name and decode_source(data) == snapshot.texts[p] for p, (name, data) in zip(paths, blobs))
        return (head, not same) if head else (None, None)

    def overlay(self, commit: str, path: Path, root: Path) -> Overlay | None:
        """The overlay that gives the files of `commit`. None if `path` does not exist in that commit."""
        [(found, source)] = self._objects([self._name(commit, str(path))])
        if found is None:
            return None
        overlay, blobs = Overlay(), {}
        listing = self._git("diff", "--raw", "-z", "--no-abbrev", "--no-renames", "--no-ext-diff", commit, "--")
        fields = listing.split(b"\0")
        for header, name in zip(fields[::2], fields[1::2]):
            changed, (mode, _, blob, *_) = self._top / os.fsdecode(name), header[1:].split()
            if root not in changed.parents:
                continue
            if mode in _REGULAR:
                blobs[str(changed)] = blob.decode()
            else:
                (overlay.lost if int(mode) else overlay.absent).append(str(changed))
        wanted = self._small_enough(blobs)
        for changed_path, (_, data) in zip(wanted, self._objects([blobs[each] for each in wanted])):
            if is_code(changed_path) or (is_data_text(data) and not data.startswith(_LFS_POINTER)):
                overlay.texts[changed_path] = decode_source(data)
        overlay.lost += blobs.keys() - overlay.texts.keys()
        overlay.texts[str(path)] = decode_source(source)
        return overlay

    def find_text(self, path: str, digest: str) -> str | None:
        """Finds the version of a file with this digest, searching only the history of the checked-out commit."""
        if not self._holds(path):
            return None
        with contextlib.suppress(CannotRun):
            commits = self._git("rev-list", f"--max-count={MOST_COMMITS_SEARCHED}", "HEAD", "--", path).split()
            for _, data in self._objects([self._name(commit.decode(), path) for commit in commits]):
                if text_digest(text := decode_source(data)) == digest:
                    return text
        return None

    def _small_enough(self, blobs: dict[str, str]) -> list[str]:
        sizes = self._git("cat-file", "--batch-check=%(objectsize)", lines=list(blobs.values())).splitlines()
        sized = [(path, int(size)) for path, size in zip(blobs, sizes) if size.isdigit()]
        kept, room = [], LARGEST_OVERLAY_BYTES
        for path, size in sorted(sized, key=lambda item: (not is_code(item[0]), item[1])):
            if size <= min(room, MAX_SOURCE_CHARACTERS if is_code(path) else LARGEST_DATA_TEXT_BYTES):
                kept.append(path)
                room -= size
        return kept

    def _objects(self, names: Sequence[str]) -> Iterator[tuple[str | None, bytes]]:
        """Yields the hash and contents of each git object; None for one that is missing."""
        output, at = self._git("cat-file", "--batch", lines=names), 0
        for _ in names:
            end = output.index(b"\n", at)
            header, at = output[at:end].split(), end + 1
            if header[-1].isdigit():
                yield header[0].decode(), output[at : at + int(header[-1])]
                at += int(header[-1]) + 1
            else:
                yield None, b""

    def _holds(self, path: str) -> bool:
        return self._top in Path(path).parents and path.isprintable()

    def _name(self, commit: str, path: str) -> str:
        return f"{commit}:{Path(path).relative_to(self._top).as_posix()}".replace("\n", "?")

    def _git(self, *arguments: str, lines: Sequence[str] = ()) -> bytes:
        command = ["git", "--literal-pathspecs", "-c", "core.fsmonitor=false", "-C", str(self._top), *arguments]
        given = b"".join(os.fsencode(line) + b"\n" for line in lines)
        env = {**os.environ, "GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"}
        try:
            done = subprocess.run(command, input=given, capture_output=True, timeout=PATIENCE_SECONDS, env=env)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise CannotRun(f"git cannot be run ({error}). Check that it is installed and on PATH.") from error
        if done.returncode:
            raise _Refused(f"git failed in {self._top}: {done.stderr.decode(errors='replace').strip()[:400]}")
        return done.stdout


class _Refused(CannotRun):
    pass
