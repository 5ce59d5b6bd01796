"""Lays unsaved text, or an earlier version, over the work tree without touching it.

The text is written under a mirror of the file system inside the job's scratch folder, because Triton
and compilers read source from disk.
"""

from __future__ import annotations

import os

from rooflens.worker.common.paths import editor_path, inside, is_workspace_file, mirror_prefix
from rooflens.worker.common.source_text import NATIVE_SUFFIXES, decode_source, encode_source, normalize_source
from rooflens.worker.protocol import SourceTree


class Mirror:
    def __init__(self, tree: SourceTree, entry: str, scratch: str) -> None:
        """`entry` is the file that the job starts from."""
        self.root = root = tree.root
        self.prefix = mirror_prefix(scratch)
        self.absent = set(tree.absent)
        self.replaced: dict[str, bytes] = {}
        self._scratch = scratch
        for path, text in tree.buffers.items():
            saved = _read(path)
            if saved is None or decode_source(saved) != normalize_source(text):
                self.replaced[path] = encode_source(text)
                self._stage(path, self.replaced[path])
        # An import can be redirected, a compiler cannot: with an unsaved .cu file or header,
        # the whole workspace is seen through the mirror.
        self.whole = tree.past or any(p.endswith(NATIVE_SUFFIXES) and inside(p, root) for p in self.replaced)
        if self.whole:
            for folder in (root, *map(os.path.dirname, [entry, *self.absent])):
                os.makedirs(self.prefix + folder, exist_ok=True)
            self._link_rest(root)

    def editor_path(self, path: str) -> str:
        return editor_path(path, self._scratch)

    def owns(self, path: str) -> bool:
        return is_workspace_file(self.editor_path(path), self.root)

    def visible_path(self, path: str) -> str:
        mirrored = self.whole and (path == self.root or is_workspace_file(path, self.root))
        return self.prefix + path if mirrored else path

    def unlink(self, path: str, data: bytes) -> None:
        """Make it a file of its own, or Path(__file__).resolve() would leave the mirror."""
        staged = self.prefix + path
        if self.whole and os.path.islink(staged) and self._holds(os.path.dirname(staged)):
            os.unlink(staged)
            self._stage(path, data)

    def _holds(self, staged: str) -> bool:
        """False beyond a link, where a write would reach the user's own files."""
        return inside(os.path.realpath(staged), self.prefix)

    def _stage(self, path: str, data: bytes) -> None:
        staged = self.prefix + path
        if self._holds(staged):
            os.makedirs(os.path.dirname(staged), exist_ok=True)
            with open(staged, "wb") as file:
                file.write(data)

    def _link_rest(self, folder: str) -> None:
        for entry in os.listdir(folder) if os.path.isdir(folder) else []:
            real = os.path.join(folder, entry)
            if os.path.isdir(self.prefix + real):
                self._link_rest(real)
            elif real not in self.absent and not os.path.lexists(self.prefix + real):
                os.symlink(real, self.prefix + real)


def _read(path: str) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return None
