"""Reports which of the user's files a job used, and what was in them."""

from __future__ import annotations

import contextlib
import functools
import importlib.machinery
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from rooflens.worker.common.paths import inside, is_installed
from rooflens.worker.common.source_text import (
    LARGEST_DATA_TEXT_BYTES,
    LINK_STAMP,
    NATIVE_SUFFIXES,
    decode_source,
    file_state,
    is_code,
    is_data_text,
    is_native_library,
    stamp,
    text_digest,
)
from rooflens.worker.failures import UsageError
from rooflens.worker.loading.mirror import Mirror
from rooflens.worker.loading.own_files import OwnFiles
from rooflens.worker.protocol import FileStamp, Source, SourceTree

MOST_DATA_FILES = 200

_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n\0]+)', re.MULTILINE)
_EXECUTABLE, _READABLE = b"r-xp", b"r..[ps]"  # patterns of a mapping's permissions
_CHANGED_STAMP = "changed during the run"  # which no file has
_SYSTEM_FOLDERS = ("/usr/", "/lib", "/opt/", "/nix/", "/System/", "/Library/")


class Reads:
    def __init__(self, tree: SourceTree, mirror: Mirror, emit: Callable[[Source | FileStamp], None]) -> None:
        self.watching = False
        self._tree = tree
        self._mirror = mirror
        self.own = OwnFiles(tree)
        self._emit = emit
        self._reported: set[str] = set()
        self._opened: dict[str, tuple[int, int, int] | None] = {}  # by absolute name: its state when first opened
        self._written: set[str] = set()
        self._updatable: set[str] = set()  # opened to read and write, as `np.memmap` does by default
        self._unversioned: set[str] = set()
        self._libraries: set[str] = set()
        self._outdated: list[str] = []  # a target's own files, where the earlier version had other text
        self._modules_before = set(sys.modules)
        self._mapped_before = _mapped_files() if tree.folders else set()
        self._started = time.time()
        _listeners().append(self._audit)

    def close(self) -> None:
        _listeners().remove(self._audit)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For what Rooflens reads itself."""
        before, self.watching = self.watching, False
        try:
            yield
        finally:
            self.watching = before

    def was_written(self, path: str) -> bool:
        return path in map(self._mirror.editor_path, list(self._written))

    def is_own_code(self, path: str) -> bool:
        return self.own.holds(path) or (self.own.holds_code(path) and not self.was_written(path))

    def resolve(self, name: str) -> str:
        """The file that a name leads to. Each link on the way is part of the version, as it can be retargeted."""
        mirror = self._mirror
        path, links = mirror.links.follow(os.path.abspath(name).removeprefix(mirror.prefix))
        for link, target in links.items():
            leads_to_project = inside(f"{mirror.root}/", mirror.editor_path(link))  # as /home may
            if link not in self._reported and self.own.holds_code(link) and not leads_to_project:
                self._reported.add(link)
                self._emit(FileStamp(link, LINK_STAMP + target))
        return path

    def source(self, path: str) -> bytes:
        data = self._mirror.replaced.get(path)
        if data is None:
            with self.paused(), open(path, "rb") as file:
                data = file.read()
        if path not in self._reported:  # at once, as the job may not live to the end of the import
            self._report_text(path, data)
        return data

    def report(self) -> None:
        """All but imports, which are reported as they happen."""
        with self.paused():
            names = {name: path for name in self._names_used() if (path := self._own_file(name))}
            native = [name for name, path in names.items() if path.endswith(NATIVE_SUFFIXES)]
            self.report_with_headers(list(map(self.resolve, native)))
            # What the job wrote itself, or keeps in a cache, is no part of its version.
            written = set(map(self._mirror.editor_path, list(self._written)))
            data = [name for name, path in names.items() if path not in written and not self.own.is_cached(path)]
            data.sort(key=lambda name: (not is_native_library(name), names[name]))
            for path in map(self.resolve, data[:MOST_DATA_FILES]):
                if path not in self._reported:
                    with contextlib.suppress(OSError):
                        self._report_data(path)
            self._report_other_data()
            self._report_changes(written)

    def check_past(self) -> None:
        """An earlier version that has reached today's files is not that version."""
        if not self._tree.past:
            return
        mirror = self._mirror
        with self.paused():
            for path, then in self._tree.stamps.items():
                if stamp(path) != then:
                    raise UsageError(f"{os.path.basename(path)} has changed, and no copy of it was kept.")
        for name in self._names_used():
            reached, meant = os.path.realpath(name), mirror.editor_path(name)
            is_todays = reached != meant or meant in mirror.replaced or meant in mirror.absent
            if is_todays and not inside(reached, mirror.prefix) and os.path.isfile(reached):
                raise UsageError(f"It reads {os.path.basename(name)} by a fixed path, and that file has changed.")
        if self._tree.unsent:
            self.report()
        if self._outdated:
            name = os.path.basename(self._outdated[0])
            raise UsageError(f"It uses the target's own {name}, which differs from that version's.")

    def loaded_native_code(self) -> bool:
        """Of the user's own, wherever it was built. Triton's launchers are named for their contents."""
        built = sys.modules.get("torch.utils.cpp_extension")
        paths = [path for path in (*self._libraries, *self._extension_modules()) if not is_installed(path)]
        ours = [path for path in paths if not re.search(r"/(__triton_launcher|cuda_utils|hip_utils)\b[^/]*$", path)]
        return bool(ours or (built and built.JIT_EXTENSION_VERSIONER.entries))

    def reported_native_library(self) -> bool:
        return any(map(is_native_library, self._reported))

    def _names_used(self) -> set[str]:
        mapped = filter(is_native_library, self._newly_mapped(_EXECUTABLE))
        linked = [path for path in mapped if not inside(path, os.path.join(os.path.realpath(sys.prefix), "lib"))]
        return {*self._opened, *self._libraries, *self._extension_modules(), *linked}

    def _newly_mapped(self, permissions: bytes) -> set[str]:
        return _mapped_files(permissions) - self._mapped_before if self._tree.folders else set()

    def _report_other_data(self) -> None:
        """Data that is no part of the version. Native readers, such as safetensors', show only as mappings."""
        names = {*self._opened, *self._updatable, *self._newly_mapped(_READABLE)}
        for name in sorted(name for name in names if not (is_code(name) or is_native_library(name))):
            path = self._mirror.editor_path(name)
            is_known = path in self._reported or path in self._unversioned
            if is_known or len(self._unversioned) >= MOST_DATA_FILES or not self.own.holds_data(path):
                continue
            state = file_state(path)
            if state and state[1] < self._started * 1e9 and (now := stamp(path)):  # or the job may have made it
                self._unversioned.add(path)
                self._emit(FileStamp(self.own.project_path(path), now, is_versioned=False))

    def _report_changes(self, written: set[str]) -> None:
        """Data that someone else has changed since it was read is not what the report above holds."""
        for name, then in list(self._opened.items()):
            if then and not is_code(name) and (now := file_state(name)) and now[:2] != then[:2]:
                path = self._mirror.editor_path(name)
                if path not in written and (path in self._reported or self.own.holds_data(path)):
                    self._emit(FileStamp(self.own.project_path(path), _CHANGED_STAMP, is_versioned=False))

    def _own_file(self, name: str) -> str | None:
        path = self._mirror.editor_path(name)
        if self.own.holds(path):
            return path if self._exists(path) else None
        if not (is_code(path) or is_native_library(path)) or path.startswith(_SYSTEM_FOLDERS):
            return None
        # What a compiler made during the job may have another name each time.
        is_prebuilt = os.path.isfile(path) and os.path.getmtime(path) < self._started
        return path if is_prebuilt and self.own.holds_code(path) else None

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
            if path in seen or not self._own_file(path):
                continue
            seen.add(path)
            with contextlib.suppress(OSError):
                for name in map(os.fsdecode, _INCLUDE.findall(self.source(path))):
                    near = (os.path.dirname(path), self._tree.cwd, root)
                    folders = [os.path.join(base, sub) for base in near for sub in ("", "include", "../include")]
                    found = [os.path.join(folder, name) for folder in folders]
                    pending += [self.resolve(each) for each in found if self._own_file(each)]

    def _report_text(self, path: str, data: bytes) -> None:
        self._reported.add(path)
        source = Source(self.own.project_path(path), decode_source(data))
        if source.path in self._tree.unsent and self._tree.unsent[source.path] != text_digest(source.text):
            self._outdated.append(path)
        self._emit(source)

    def _report_data(self, path: str) -> None:
        data = self._mirror.replaced.get(path)
        if data is None:
            with open(path, "rb") as file:
                data = file.read(LARGEST_DATA_TEXT_BYTES + 1)
        self._reported.add(path)
        if is_data_text(data) and not os.path.basename(path).startswith("."):  # .env holds secrets
            self._report_text(path, data)
        elif now := stamp(path):
            self._emit(FileStamp(path if is_native_library(path) else self.own.project_path(path), now))

    def _exists(self, path: str) -> bool:
        return path in self._mirror.replaced or (path not in self._mirror.absent and os.path.isfile(path))

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("open", "ctypes.dlopen") and self.watching and isinstance(arguments[0], (str, os.PathLike)):
            name = os.fsdecode(arguments[0])
            if event == "open":
                self._note_open(os.path.abspath(name), arguments[2])
            elif os.sep in name:
                self._libraries.add(os.path.abspath(name))
        elif event == "subprocess.Popen" and self.watching and isinstance(arguments[1], (list, tuple)):
            # A compiler's or a script's own reads cannot be seen.
            words = [os.fsdecode(word) for word in arguments[1] if isinstance(word, (str, os.PathLike))]
            folder = os.fsdecode(arguments[2] or "")
            for word in filter(is_code, words):
                self._note_open(os.path.abspath(os.path.join(folder, word)), os.O_RDONLY)

    def _note_open(self, name: str, flags: int) -> None:
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._written.add(name)
            if flags & (os.O_RDWR | os.O_CREAT) == os.O_RDWR:
                self._updatable.add(name)
        elif name not in self._opened:
            self._opened[name] = file_state(name)


@functools.cache
def _listeners() -> list[Callable[[str, tuple[Any, ...]], None]]:
    """They share one audit hook, since a hook cannot be removed and each slows calls such as `id`."""
    listeners: list[Callable[[str, tuple[Any, ...]], None]] = []

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("open", "ctypes.dlopen", "subprocess.Popen"):
            for listen in listeners:
                listen(event, arguments)

    sys.addaudithook(audit)
    return listeners


def _mapped_files(permissions: bytes = _READABLE) -> set[str]:
    """On Linux. They include the libraries that another links to, and those that were found by a search."""
    with contextlib.suppress(OSError), open("/proc/self/maps", "rb") as maps:
        return set(map(os.fsdecode, set(re.findall(rb" %s [^/\n]*(/.*)" % permissions, maps.read()))))
    return set()
