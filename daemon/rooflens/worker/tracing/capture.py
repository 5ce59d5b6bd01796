"""Catches what native libraries write straight to the process's descriptors."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
import tempfile
from collections.abc import Iterator


@contextlib.contextmanager
def captured_output() -> Iterator[list[str]]:
    """Captures native output. The yielded list is filled with its lines when the block ends."""
    lines: list[str] = []
    with tempfile.TemporaryFile() as log:
        flush()
        usual = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
        for descriptor in usual:
            os.dup2(log.fileno(), descriptor)
        try:
            yield lines
        finally:
            flush()
            for descriptor, saved in usual.items():
                os.dup2(saved, descriptor)
                os.close(saved)
        log.seek(0)
        lines += log.read().decode(errors="replace").splitlines()


def flush() -> None:
    sys.stdout.flush()
    ctypes.CDLL(None).fflush(None)
