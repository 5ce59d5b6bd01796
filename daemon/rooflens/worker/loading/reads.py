"""Reports which of the user's files a job used, and what was in them."""

from __future__ import annotations

import contextlib
import importlib.machinery
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

from rooflens.worker.common.paths import inside, is_installed, is_workspace_file
from rooflens.worker.common.source_text import (
    LARGEST_DATA_TEXT_BYTES,
    NATIVE_SUFFIXES,
    decode_source,
    is_data_text,
    stamp,
)
from rooflens.worker.failures import UsageError
from rooflens.worker.loading.mirror import Mirror
from rooflens.worker.protocol import FileStamp, Source, SourceTree

MOST_DATA_FILES = 200

_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n\0]+)', re.MULTILINE)
_CACHE_FOLDER = re.compile(r"/(\.[^/]*|__pycache__|torchinductor_[^/]*|rooflens-worker-[^/]*)/")


class Reads:
    def __init__(self, tree: SourceTree, mirror: Mirror, emit: Callable[[Source | FileStamp], None]) -> None:
        self.watching = False
        self._tree = tree
        self._mirror = mirror
        self._emit = emit
        self._reported: set[str] = set()
        self._opened: set[str] = set()  # as they were named, made absolute
        self._written: set[str] = set()
        self._libraries: set[str] = set()
        self._modules_before = set(sys.modules)
        sys.addaudithook(self._audit)

    def source(self, path: str) -> bytes:
        data = self._mirror.replaced.get(path)
        if data is None:
            with open(path, "rb") as file:
                data = file.read()
        if path not in self._reported:  # at once, as the job may not live to the end of the import
            self._reported.add(path)
            self._emit(Source(path, decode_source(data)))
        return data

    def report(self) -> None:
        """All but imports, which are reported as they happen."""
        used = self._own({*self._opened, *self._libraries, *self._extension_modules()})
        native = {path for path in used if path.endswith(NATIVE_SUFFIXES)}
        self.report_with_headers(list(native))
        # What the job wrote itself, or keeps in a cache, is no part of its version.
        data = used - native - self._own(self._written)
        root = self._mirror.root
        for path in sorted(p for p in data if not _CACHE_FOLDER.search(p[len(root) :]))[:MOST_DATA_FILES]:
            if path not in self._reported:
                with contextlib.suppress(OSError):
                    self._report_data(path)

    def check_past(self) -> None:
        """An earlier version that has reached today's files is not that version."""
        for path, then in self._tree.stamps.items():
            if stamp(path) != then:
                raise UsageError(f"{os.path.basename(path)} has changed, and no copy of it was kept.")
        changed = {*self._mirror.replaced, *self._mirror.absent} if self._tree.past else set()
        for path in map(os.path.realpath, list(self._opened)):
            if path in changed and os.path.exists(path) and not path.endswith(".py"):
                raise UsageError(f"It reads {os.path.basename(path)} by a fixed path, and that file has changed.")

    def loaded_native_code(self) -> bool:
        """Of the user's own, wherever it was built. Triton's launchers are named for their contents."""
        built = sys.modules.get("torch.utils.cpp_extension")
        paths = [path for path in (*self._libraries, *self._extension_modules()) if not is_installed(path)]
        ours = [path for path in paths if not re.search(r"/(__triton_launcher|cuda_utils|hip_utils)\b[^/]*$", path)]
        return bool(ours or (built and built.JIT_EXTENSION_VERSIONER.entries))

    def _own(self, paths: set[str]) -> set[str]:
        mirror = self._mirror
        near = [path for path in paths if not is_installed(path) or inside(path, mirror.root)]
        return {path for path in map(mirror.editor_path, near) if is_workspace_file(path, mirror.root)}

    def _extension_modules(self) -> Iterator[str]:
        for name in sys.modules.keys() - self._modules_before:
            spec = getattr(sys.modules.get(name), "__dict__", {}).get("__spec__")
            if spec and isinstance(getattr(spec, "loader", None), importlib.machinery.ExtensionFileLoader):
                yield spec.origin

    def report_with_headers(self, pending: list[str]) -> None:
        """Only a compiler opens the headers, so they are found from the text."""
        seen, root = set(), self._mirror.root
        while pending:
            path = pending.pop()
            if path in seen or not is_workspace_file(path, root) or not self._exists(path):
                continue
            seen.add(path)
            with contextlib.suppress(OSError):
                for name in map(os.fsdecode, _INCLUDE.findall(self.source(path))):
                    near = (os.path.dirname(path), self._tree.cwd, root)
                    folders = [os.path.join(base, sub) for base in near for sub in ("", "include", "../include")]
                    pending += [os.path.realpath(os.path.join(folder, name)) for folder in folders]

    def _report_data(self, path: str) -> None:
        if not self._exists(path):
            return
        data = self._mirror.replaced.get(path)
        if data is None:
            with open(path, "rb") as file:
                data = file.read(LARGEST_DATA_TEXT_BYTES + 1)
        self._reported.add(path)
        if is_data_text(data) and not os.path.basename(path).startswith("."):  # .env holds secrets
            self._emit(Source(path, decode_source(data)))
        elif now := stamp(path):
            self._emit(FileStamp(path, now))

    def _exists(self, path: str) -> bool:
        return path in self._mirror.replaced or (path not in self._mirror.absent and os.path.isfile(path))

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("open", "ctypes.dlopen") and self.watching and isinstance(arguments[0], (str, os.PathLike)):
            name = os.fsdecode(arguments[0])
            if event == "open":
                (self._written if arguments[2] & (os.O_WRONLY | os.O_RDWR) else self._opened).add(os.path.abspath(name))
            elif os.sep in name:
                self._libraries.add(os.path.abspath(name))
