"""Opens a report as text, gzipped or not, in whichever Unicode encoding it was saved."""

from __future__ import annotations

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rooflens.errors import CannotRun

REMEDY = "Copy it again from where it was made, or export it again and let that finish."


class OtherKind(CannotRun):
    """The file is not damaged, but is not one that holds GPU activity."""


@contextmanager
def unpacked(path: Path, remedy: str = REMEDY) -> Iterator[io.BufferedReader | gzip.GzipFile]:
    try:
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
    except EOFError as error:
        raise CannotRun(f"{path} is cut short. {remedy}") from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise CannotRun(f"{path} is a damaged gzip file ({error}). {remedy}") from error
    except OSError as error:
        raise CannotRun(f"{path} cannot be read: {error.strerror}. Check the path.") from error


@contextmanager
def opened(path: Path, remedy: str = REMEDY) -> Iterator[io.TextIOWrapper]:
    # Profilers copy the bytes of names and paths as they are, valid or not.
    with (
        unpacked(path, remedy) as data,
        io.TextIOWrapper(data, json.detect_encoding(data.peek(4)[:4]), errors="replace") as text,
    ):
        yield text
