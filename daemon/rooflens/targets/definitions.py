"""The user's targets.toml. No project can define a target, since a target names programs to run."""

from __future__ import annotations

import difflib
import itertools
import json
import os
import re
import shlex
import uuid
from pathlib import Path
from typing import Annotated, Any

import tomlkit
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError, field_validator
from tomlkit.items import Table

from rooflens.config.files import read_bounded, write_whole
from rooflens.config.toml_files import LARGEST_KB, decode_toml, read_toml
from rooflens.errors import CannotRun, explain_invalid
from rooflens.targets.target import HEARTBEAT_SECONDS, LOCAL, SCHEDULERS, Target

FORMAT = 1

_LAYOUT = "Give each target a table of its own, headed like [gpu-box]."
_NAME = re.compile(r"[^\W_][\w.@+-]{0,63}")
_Text = Annotated[str, StringConstraints(min_length=1, pattern=r"^[^\x00]*$")]
_Word = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, pattern=r"^[^\x00-\x1f]*$")]


class Definition(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    host: _Word | None = None
    port: int | None = Field(default=None, ge=1, le=65535)
    identity_file: _Word | None = None
    known_hosts: _Word | None = None
    ssh_config: _Word | None = None
    python: _Word | None = None
    setup: _Text | None = None
    launcher: tuple[_Text, ...] = ()
    sync: bool = True
    cache: _Word | None = None
    heartbeat: float = Field(default=HEARTBEAT_SECONDS, ge=0.1, le=600)
    idle: float | None = Field(default=None, gt=0)

    @field_validator("launcher", mode="before")
    @classmethod
    def _as_words(cls, launcher: Any) -> Any:
        return shlex.split(launcher) if isinstance(launcher, str) else launcher

    @field_validator("host")
    @classmethod
    def _is_one_name(cls, host: str | None) -> str | None:
        if host and re.search(r"^-|\s", host):
            raise ValueError("it is an ssh alias or user@host, with no flags")
        return host


class Definitions:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._tables = read_toml(path, "targets", _LAYOUT, FORMAT)
        if stray := next((key for key, table in self._tables.items() if not isinstance(table, dict)), None):
            raise CannotRun(f"{stray} in {path} belongs to no target. {_LAYOUT}")

    @property
    def names(self) -> list[str]:
        return [name for name in self._tables if name != LOCAL]

    def target(self, name: str, local_python: str) -> Target:
        """Returns one target. Only its definition is validated, so a mistake in another does not block it."""
        self._require(name)
        found = self._checked(name, self._tables[name])
        is_like_here = not (found.host or found.setup) and _keeps_the_environment(found.launcher)
        fields = {**found.model_dump(), "python": found.python or (local_python if is_like_here else "python3")}
        if not (found.host or found.launcher):
            fields["python"] = os.path.expanduser(fields["python"])
        for key in ("identity_file", "known_hosts", "ssh_config"):
            fields[key] = fields[key] and str(self.path.parent / os.path.expanduser(fields[key]))
        return Target(name, **fields)

    def add(self, name: str, table: dict[str, Any]) -> None:
        """Adds a target by appending to the file, so that the file keeps its comments."""
        if not _NAME.fullmatch(name) or name in (LOCAL, "format"):
            raise CannotRun(f"{name!r} cannot name a target. Use letters, digits, dots and dashes, as in gpu-box.")
        if name in self._tables:
            raise CannotRun(f"There is a target {name} already. Change it in {self.path}, or choose another name.")
        given = self._checked(name, table).model_dump(exclude_defaults=True)
        lines = [f"[{_toml(name) if re.search(r'[^A-Za-z0-9_-]', name) else name}]"]
        lines += [f"{key} = {_toml(value)}" for key, value in given.items()]
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with open(os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab") as file:
                before = "\n" if file.tell() else f"format = {FORMAT}\n\n"
                file.write((before + "\n".join(lines) + "\n").encode())
        except (OSError, UnicodeError) as error:
            raise CannotRun(f"{self.path} could not be written: {getattr(error, 'strerror', error)}.") from error
        self._tables[name] = table

    def change(self, name: str, changes: dict[str, Any]) -> None:
        """An empty value removes its key."""
        self._require(name)
        table = {key: value for key, value in {**self._tables[name], **changes}.items() if value not in ("", [])}
        if self._tables[name].get("host") and not (table.get("host") or table.get("launcher")):
            raise CannotRun(f"With no host, {name} would run on this machine. Give it a host, or remove the target.")
        self._checked(name, table)
        document = self._document()
        for key in changes:
            if key not in table:
                document[name].pop(key, None)
            elif table[key] != self._tables[name].get(key):
                _set(document[name], key, table[key])
        self._save(document.as_string())

    def remove(self, name: str) -> None:
        """Comments stay, since one that follows this table may be about the next."""
        self._require(name)
        document = self._document()
        if not isinstance(table := document[name], Table):  # written inline, or in several places
            del document[name]
            return self._save(document.as_string())
        kept = _comments(table).lstrip("\r\n")
        document[name] = tomlkit.table()
        marker = document[name].display_name = uuid.uuid4().hex
        return self._save(re.sub(rf"[ \t]*\[{marker}\].*\n*", lambda _: kept, document.as_string()))

    def _document(self) -> Any:
        """The file with its comments and layout."""
        return tomlkit.parse(decode_toml(read_bounded(self.path, LARGEST_KB << 10, _LAYOUT)))

    def _save(self, text: str) -> None:
        mode = self.path.stat().st_mode
        write_whole(self.path, text)
        self.path.chmod(mode)

    def _require(self, name: str) -> None:
        if name == LOCAL:
            raise CannotRun(f"{LOCAL} is this machine, and is not defined in {self.path}. Name another target.")
        if name not in self.names:
            close = "".join(f" Did you mean {meant}?" for meant in difflib.get_close_matches(name, self.names, 1))
            raise CannotRun(
                f"There is no target {name!r} in {self.path}.{close} There is {', '.join([LOCAL, *self.names])}. "
                "Add one with `rooflens targets add NAME --host HOST`."
            )

    def _checked(self, name: str, table: dict[str, Any]) -> Definition:
        where = f"[{name}] in {self.path}"
        for key in table.keys() - Definition.model_fields.keys():
            if isinstance(table[key], dict):
                raise CannotRun(f'{where} holds another table. A name with a dot is quoted: ["{name}.{key}"].')
            close = difflib.get_close_matches(key.lower(), Definition.model_fields, 1)
            hint = f"Did you mean {close[0]}?" if close else f"Use {', '.join(Definition.model_fields)}."
            raise CannotRun(f"{where} has no setting {key}. {hint}")
        try:
            found = Definition.model_validate(table)
        except ValidationError as error:
            raise CannotRun(f"Correct {where}: {explain_invalid(error)}.") from error
        # Running locally when the user meant another machine would give a wrong number.
        if not found.host and (found.port or found.identity_file or found.known_hosts or found.ssh_config):
            raise CannotRun(f"{where} has SSH settings and no `host`. Add it, or remove them to run on this machine.")
        return found


def _comments(table: Table) -> str:
    """The lines between its keys, and between those of the tables inside it."""
    return "".join(
        _comments(item) if isinstance(item, Table) else item.as_string()
        for key, item in table.value.body
        if key is None or isinstance(item, Table)
    )


def _set(table: Any, key: str, value: object) -> None:
    """A new key goes above the comments at the table's end, which may be about the next table."""
    if key in table or not isinstance(table, Table):
        table[key] = value
        return
    body, trailing = table.value.body, []
    while body and body[-1][0] is None:
        trailing.append(body.pop())
    table[key] = value
    body.extend(reversed(trailing))


def _keeps_the_environment(launcher: tuple[str, ...]) -> bool:
    """Whether the launcher keeps this Python environment, as a bare scheduler does.

    Others may choose another Python.
    """
    flags = all(word.startswith("-") or re.fullmatch("-[^=]+", before) for before, word in itertools.pairwise(launcher))
    return not launcher or (os.path.basename(launcher[0]) in SCHEDULERS and flags and "container" not in str(launcher))


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
