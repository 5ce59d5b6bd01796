"""Shows a response's warnings, its error and its text in the editor."""

from __future__ import annotations

import os
import textwrap
import zlib
from pathlib import Path

from lsprotocol import types

from rooflens.config.files import write_whole
from rooflens.config.paths import data_path
from rooflens.errors import CannotRun
from rooflens.lsp.client import Editor
from rooflens.model.response import CANCELLED, Response
from rooflens.present.text import one_line

KEPT_PAGES = 50
STATUS_LINE_COLUMNS = 100
SPLIT_COLUMNS = 42  # half of such a window, less its margin


class Messages:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor

    def report(self, response: Response, with_warnings: bool = True) -> None:
        if response.is_cancelled:
            if not self._editor.has_lenses:
                self._editor.tell(CANCELLED)
            return
        for warning in response.warnings if with_warnings else ():
            self._editor.tell(warning, types.MessageType.Warning)
        if response.error:
            self.complain(response.error)

    def complain(self, error: str) -> None:
        error = self._editor.reworded(error)
        self._editor.tell(error, types.MessageType.Error)
        if not self._editor.has_lenses and len(error) > STATUS_LINE_COLUMNS:  # the end, with the next step, is cut off
            page = textwrap.fill(one_line(error), SPLIT_COLUMNS, break_long_words=False)
            self._editor.in_background(self.show("error", page + "\n", error.rstrip(".")))

    async def show(self, name: str, text: str, summary: str = "") -> None:
        """As a file, which every editor can open. Each answer has its own, so an open one never changes."""
        if not text:
            return
        try:
            page = write_page(f"{name}-{zlib.crc32(text.encode(errors='replace')):08x}.txt", text)
        except CannotRun as error:
            self._editor.log(text)
            self._editor.tell(f"The answer is in the log. {error}", types.MessageType.Warning)
        else:
            await self._editor.show_file(page, summary)


def write_page(name: str, text: str) -> Path:
    folder = data_path("answers")
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        for old in sorted(folder.glob("*.txt"), key=os.path.getmtime)[:-KEPT_PAGES]:
            old.unlink(missing_ok=True)
    except OSError as error:
        raise CannotRun(f"{folder} could not be made: {error.strerror}. Set ROOFLENS_HOME.") from error
    write_whole(folder / name, text)
    return folder / name
