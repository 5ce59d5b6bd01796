"""The one JSON object that each command takes, as the fields of a request."""

from __future__ import annotations

import errno
import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rooflens.errors import CannotRun, explain_invalid
from rooflens.lsp.documents import path_of
from rooflens.service.requests import Subject

_Index = Annotated[int, Field(ge=0, lt=2**31)]
_PATHS = ("problem", "file", "compare", "cwd")
# A command link in a document must not be able to name a program, so the first two are not taken from an editor.
_NOT_FROM_ARGUMENTS = ("python", "flags", "subject", "paths", "files", "profiles", "history", "table", "job", "folder")


class Arguments(BaseModel):
    """The fields that only an editor has. The rest are the request's own, and are checked with it."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)
    uri: str | None = None
    kernel: str | None = None
    function: str | None = None
    line: _Index | None = None  # from 0, as in LSP
    end_line: _Index | None = None
    character: _Index = 0
    show: bool = True
    rescan: bool = False

    @classmethod
    def parse(cls, raw: tuple[Any, ...]) -> Arguments:
        try:
            return cls.model_validate(raw[0] if raw and raw[0] is not None else {})
        except ValidationError as error:
            raise CannotRun(f"The command takes one JSON object. Correct {explain_invalid(error)}.") from error

    @property
    def path(self) -> Path | None:
        return path_of(self.uri) if self.uri else None

    def get(self, name: str) -> Any:
        return dict(self).get(name)

    def subject(self) -> Subject:
        if self.uri is None:
            raise CannotRun('The command takes one JSON object, such as {"uri": "file:///…/k.py", "kernel": "name"}.')
        if self.path is None:
            raise CannotRun(f"{self.uri} is not a file. Save it first.")
        return Subject(path=self.path, kernel=self.kernel, line=None if self.line is None else self.line + 1)

    def fields(self, folder: Path) -> dict[str, Any]:
        """A path may be a URI, or relative to `folder`."""
        fields = {name: value for name, value in (self.model_extra or {}).items() if name not in _NOT_FROM_ARGUMENTS}
        for name in _PATHS:
            if isinstance(given := fields.get(name), str):
                fields[name] = resolve(given, folder) if given else None
        return fields


def resolve(given: str, folder: Path) -> Path:
    path = path_of(given) if given.startswith("file:") else folder / os.path.expanduser(given)
    if path is None or not _is_possible(path):
        raise CannotRun(f"{given[:200]!r} names no file. Give a path, or a file: URI.")
    return path


def _is_possible(path: Path) -> bool:
    """Whether a file could have this name."""
    try:
        path.stat()
    except OSError as error:
        return error.errno != errno.ENAMETOOLONG
    except ValueError:
        return False
    return True
