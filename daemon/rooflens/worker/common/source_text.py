"""Source files as text, the same way on both sides. The daemon imports this module too."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import os
import re
import stat
import tokenize

NATIVE_SUFFIXES = (".cu", ".cuh", ".hip", ".c", ".cc", ".cpp", ".h", ".hpp", ".metal", ".ptx")
LARGEST_DATA_TEXT_BYTES = 1 << 20
LARGEST_HASHED_BYTES = 16 << 20
LINK_STAMP = "link to "


def normalize_source(text: str) -> str:
    """With no byte order mark, and every line ended by a newline."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def decode_source(data: bytes) -> str:
    with contextlib.suppress(SyntaxError, LookupError, UnicodeError):
        return normalize_source(data.decode(_declared_encoding(data[:1000])))
    return normalize_source(data.decode("utf-8", "replace"))


def encode_source(text: str) -> bytes:
    """In the encoding that the text declares, since that is how Python will read it back."""
    text = normalize_source(text)
    with contextlib.suppress(SyntaxError, LookupError, UnicodeError):
        return text.encode(_declared_encoding(text[:1000].encode(errors="replace")))
    return text.encode("utf-8", "replace")


def is_code(path: str) -> bool:
    return path.endswith((".py", *NATIVE_SUFFIXES))


def is_native_library(path: str) -> bool:
    return re.search(r"\.(so(\.\d+)*|dylib|cubin|fatbin|hsaco|metallib)$", path) is not None


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:32]


def may_hold_source(folder: str) -> bool:
    name = os.path.basename(folder)
    is_environment = os.path.exists(f"{folder}/pyvenv.cfg") or os.path.exists(f"{folder}/conda-meta")
    return not (name.startswith(".") or name in ("node_modules", "site-packages", "__pycache__") or is_environment)


def is_data_text(data: bytes) -> bool:
    """Whether a file that is not code is small, plain text, which a snapshot can hold."""
    try:
        return len(data) <= LARGEST_DATA_TEXT_BYTES and "\0" not in data.decode()
    except UnicodeError:
        return False


def file_state(path: str) -> tuple[int, int, int] | None:
    """Its size and times. The second time changes even where a copy keeps the first. None if there is no such file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return (status.st_size, status.st_mtime_ns, status.st_ctime_ns) if stat.S_ISREG(status.st_mode) else None


def stamp(path: str) -> str | None:
    """Changes when the file does. None if there is no such file."""
    state = file_state(path)
    try:
        return _stamp(path, *state) if state else None
    except OSError:
        return None


def has_stamp(path: str, then: str) -> bool:
    """Whether a file, or a symbolic link, is as it was."""
    if then.startswith(LINK_STAMP):
        return os.path.islink(path) and LINK_STAMP + os.readlink(path) == then
    return stamp(path) == then


@functools.lru_cache(maxsize=1024)
def _stamp(path: str, size: int, modified: int, _changed: int) -> str:
    if size > LARGEST_HASHED_BYTES:
        return f"{size} bytes at {modified}"
    with open(path, "rb") as file:
        return hashlib.sha256(file.read()).hexdigest()


def _declared_encoding(head: bytes) -> str:
    return tokenize.detect_encoding(io.BytesIO(head).readline)[0]
