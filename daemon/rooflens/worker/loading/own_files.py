"""Tells the user's own files from other people's, wherever they lie, and recognizes installed copies of them."""

from __future__ import annotations

import contextlib
import glob
import importlib.machinery
import json
import os
import re
import sys
from collections.abc import Iterator
from functools import cached_property
from urllib.parse import unquote

from rooflens.worker.common.paths import inside, is_installed, is_workspace_file
from rooflens.worker.protocol import SourceTree

_LIBRARIES = ("rooflens", "torch", "torchgen", "functorch", "triton", "numpy")  # even when run from a checkout
_CACHE_FOLDER = re.compile(r"/(\.[^/]*|__pycache__|torch_extensions|torchinductor_[^/]*|rooflens-worker-[^/]*)/")
_TOOL_FOLDER = re.compile(
    r"/(\.(git|rooflens|triton|nv|config|local|\w*cache)|torch_extensions|(torchinductor_|rooflens-worker-)[^/]*)/"
)
_SYSTEM_DATA = ("/proc/", "/sys/", "/dev/", "/etc/", "/run/", "/usr/", "/lib", "/nix/", "/System/", "/Library/")
_CACHE_VARIABLE = re.compile(r"(CACHE|EXTENSIONS)_(DIR|HOME)$")
_DEFINITION = re.compile(rb"^(?:def|class) +(\w+)", re.MULTILINE)


class OwnFiles:
    def __init__(self, tree: SourceTree) -> None:
        self._tree = tree
        self._folders = [tree.root, *tree.folders]
        self._originals: dict[str, str] = {}  # the project's packages and modules, by the path of a copy
        self._packages: list[str] = []  # copies, and other packages and modules from outside the folders
        self._module_folders: set[str] = set()
        self._made_here: dict[str, dict[str, bool]] = {}

    def holds(self, path: str) -> bool:
        """Whether the file is in the project, in its repository, or with code of the user's that was imported."""
        return self._home(path) is not None

    def holds_code(self, path: str) -> bool:
        """Code is also the user's in any folder that no installer or cache has filled."""
        return self.holds(path) or (self._tree.tracks_outside and not self._is_foreign(path))

    def is_cached(self, path: str) -> bool:
        return _CACHE_FOLDER.search(path[len(self._home(path) or "") :]) is not None

    def holds_data(self, path: str) -> bool:
        """Data is also the user's in a hidden folder or outside the project, unless a tool keeps it there."""
        if _TOOL_FOLDER.search(path[len(self._home(path) or "") :]):
            return False
        return self.holds(path) or (self.holds_code(path) and not path.startswith(_SYSTEM_DATA))

    def add_module(self, name: str, path: str) -> tuple[str, str] | None:
        """Learns of a module as it is imported. If it starts a copy of the project's code, returns both paths."""
        is_package = os.path.basename(path) == "__init__.py"
        place = os.path.dirname(path) if is_package else path
        if not self._tree.folders or place in self._tree.packages:
            return None
        known = (*self._packages, *self._tree.packages)
        if self._is_library(path) or any(inside(f"{place}/", each) for each in known):
            return None
        is_from_project = self._local_installs(_import_folder(name, place)).get(name.partition(".")[0])
        original = self._original(name, place, any_name=bool(is_from_project) and is_package)
        is_declared = is_installed(path) and name.lower() in self._tree.distributions
        if original or is_from_project is not None or is_declared:
            self._packages.append(place)
        elif self.holds_code(path) and not self.holds(path):
            self._packages.append(place)
            self._module_folders.add(os.path.dirname(path))
        if original is None:
            return None
        self._originals[place] = original
        return place, original

    def project_path(self, path: str) -> str:
        """A copy's file goes by its path in the project, unless the build made it."""
        for copy, original in self._originals.items():
            if inside(f"{path}/", copy):
                own = original + (rest := path.removeprefix(copy))
                if own in self._tree.buffers or os.path.exists(own):
                    return own
                # A target is not sent the project's file, so there only the listing tells.
                is_listed = not rest.endswith(".py") or rest.split("/")[1] in self._tree.packages[original]
                return own if is_listed and not self._tree.tracks_outside else path
        return path

    def _home(self, path: str) -> str | None:
        packages = (each for each in self._packages if inside(f"{path}/", each))
        folders = (each for each in self._folders if is_workspace_file(path, each))
        beside = os.path.dirname(path) if os.path.dirname(path) in self._module_folders else None
        return next(packages, None) or next(folders, beside)

    def _original(self, name: str, place: str, any_name: bool) -> str | None:
        tail = "/" + name.replace(".", "/") + ("" if os.path.isdir(place) else ".py")
        named = [each for each in self._tree.packages if each.endswith(tail)]
        if not os.path.isdir(place):
            return next((each for each in named if place.endswith(".py") and _is_same_module(place, each)), None)
        if not (named or any_name):
            return None
        # A project may have a folder with a library's name, so most of the copy's modules must be there too.
        modules = {each for each in os.listdir(place) if each.endswith(".py") or _is_package(f"{place}/{each}")}
        shared = {each: len(modules.intersection(self._tree.packages[each])) for each in named or self._tree.packages}
        best = max(shared, key=lambda each: (shared[each], _equal_modules(place, each)), default=None)
        return best if best and ((named and any_name) or 2 * shared[best] >= len(modules)) else None

    def _local_installs(self, folder: str) -> dict[str, bool]:
        """The top-level names in `folder` that were built on this machine, and whether from this project."""
        if folder not in self._made_here:
            self._made_here[folder] = found = {}
            for metadata in _distributions(folder):
                source = _source_of(metadata)
                name = os.path.basename(metadata).partition("-")[0].lower()
                is_ours = name in self._tree.distributions or any(inside(f"{source}/", f) for f in self._folders)
                if is_ours or (self._tree.tracks_outside and os.path.isdir(source)):
                    found.update(dict.fromkeys(_top_level_names(metadata), is_ours))
        return self._made_here[folder]

    def _is_foreign(self, path: str) -> bool:
        if is_installed(path) or self.is_cached(path) or self._is_library(path):
            return True
        caches = [os.path.realpath(v) for name, v in os.environ.items() if v and _CACHE_VARIABLE.search(name)]
        return any(inside(path, folder) for folder in (*caches, *self._install_targets))

    def _is_library(self, path: str) -> bool:
        is_standard = inside(path, self._standard_library) and "-packages/" not in path
        return is_standard or any(inside(path, folder) for folder in self._library_folders)

    @cached_property
    def _standard_library(self) -> str:
        return os.path.dirname(os.path.realpath(os.__file__))

    @cached_property
    def _library_folders(self) -> list[str]:
        loaded = [getattr(sys.modules.get(name), "__file__", None) for name in _LIBRARIES]
        specs = [importlib.machinery.PathFinder.find_spec(name) for name in _LIBRARIES]
        files = [*loaded, *(spec.origin for spec in specs if spec)]
        return [os.path.dirname(os.path.realpath(f)) for f in files if f and f.endswith("/__init__.py")]

    @cached_property
    def _install_targets(self) -> list[str]:
        """As `pip install --target` fills."""
        return [os.path.realpath(folder) for folder in sys.path if folder and _distributions(folder)]


def _import_folder(name: str, place: str) -> str:
    for _ in name.split("."):
        place = os.path.dirname(place)
    return place


def _distributions(folder: str) -> list[str]:
    return glob.glob(f"{glob.escape(folder)}/*.dist-info")


def _source_of(metadata: str) -> str:
    """The folder or archive that a distribution was installed from, if that was on this machine."""
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
        url = json.loads(_read(f"{metadata}/direct_url.json"))["url"]
        if url.startswith("file:///"):
            return os.path.realpath(unquote(url.removeprefix("file://")))
    return ""


def _top_level_names(metadata: str) -> Iterator[str]:
    for line in os.fsdecode(_read(f"{metadata}/RECORD")).splitlines():
        yield re.split(r"[/.,]", line)[0]


def _is_package(folder: str) -> bool:
    return os.path.isfile(f"{folder}/__init__.py")


def _equal_modules(copy: str, original: str) -> int:
    """Tells apart the project's packages of one name."""
    return sum(_read(f"{copy}/{n}") == _read(f"{original}/{n}") for n in os.listdir(copy) if n.endswith(".py"))


def _is_same_module(copy: str, original: str) -> bool:
    """Perhaps in another version. Two files that only share a name define nothing in common."""
    ours, theirs = (set(_DEFINITION.findall(_read(path))) for path in (original, copy))
    return not (ours and theirs and ours.isdisjoint(theirs))


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""
