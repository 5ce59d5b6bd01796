"""The standard streams: how wide the output may be, and what happens when it cannot be written."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import sys
from typing import Any, BinaryIO, TextIO

BROKEN_PIPE_STATUS = 141  # what a shell reports for a program that SIGPIPE ended


class _OutputFile(io.FileIO):
    """Ends the process if a write fails. An OSError would become status 1 in typer or rich, and a loop in pygls.

    Nothing is left undone: a command prints once its work has finished, and workers end when their input does.
    """

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            os._exit(BROKEN_PIPE_STATUS)
        except OSError as error:
            cause = "it is closed" if error.errno == errno.EBADF else error.strerror
            print(f"error: Standard output cannot be written: {cause}. Send it elsewhere.", file=sys.stderr)
            os._exit(2)


class _ErrorFile(io.FileIO):
    """Progress and warnings that cannot be written are no reason to stop."""

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


def prepare() -> None:
    for descriptor in (0, 1, 2):
        try:
            os.fstat(descriptor)
        except OSError:  # the next file to be opened would take its number; this one refuses writes, as it did
            os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)
    sys.stdout = _as_text(_OutputFile(1, "w", closefd=False), sys.stdout)
    sys.stderr = _as_text(_ErrorFile(2, "w", closefd=False), sys.stderr)


def take_output() -> BinaryIO:
    """Returns standard output for a protocol's messages. From now on, a stray print goes to standard error."""
    messages = io.BufferedWriter(_OutputFile(os.dup(1), "w"))
    os.dup2(2, 1)
    return messages


def output_width() -> int | None:
    """COLUMNS, or else the terminal's width. None for a pipe or a file."""
    # A script that has loaded GNU readline exports this size without meaning to, and must get the plain output.
    is_accidental = (os.environ.get("COLUMNS"), os.environ.get("LINES")) == ("80", "24")
    with contextlib.suppress(KeyError, ValueError):
        if (columns := int(os.environ["COLUMNS"])) > 0 and (os.isatty(1) or not is_accidental):
            return columns
    with contextlib.suppress(OSError):
        return os.get_terminal_size(1).columns or None
    return None


def _as_text(raw: io.FileIO, usual: TextIO | None) -> TextIO:
    return io.TextIOWrapper(
        io.BufferedWriter(raw),
        encoding=usual.encoding if usual else None,
        errors="replace",  # µ and × must not be fatal under an ASCII locale
        line_buffering=raw.fileno() == 2 or raw.isatty(),
    )
