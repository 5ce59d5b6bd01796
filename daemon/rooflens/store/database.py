"""Opens the one database, brings it to the current format, and sets a damaged one aside."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from rooflens.config.paths import database_path
from rooflens.errors import CannotRun
from rooflens.store.schema import MIGRATIONS

WAIT_SECONDS = 20.0  # for another writer

_T = TypeVar("_T")
_one_at_a_time = threading.Lock()  # process-wide, since all threads share the process's file locks


class StoreUnavailable(CannotRun):
    pass


class Transaction(sqlite3.Connection):
    """One transaction. `notices` collects what the user should be told, such as rows that were skipped."""

    notices: list[str]


class Store:
    """The user's database, and the notices about it that have not been shown yet."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path or database_path()
        self._notices: list[str] = []

    def take_notices(self) -> list[str]:
        notices, self._notices = self._notices, []
        return list(dict.fromkeys(notices))

    def revision(self) -> bytes:
        """A value that changes with every write by any process: the change counter in SQLite's file header."""
        try:
            # Closing any descriptor of a file drops this process's locks on it, so none may be held now.
            with _one_at_a_time, open(self.path, "rb") as file:
                return file.read(28)[24:] + str(os.fstat(file.fileno()).st_ino).encode()
        except OSError:
            return b""

    def transact(self, work: Callable[[Transaction], _T], *, write: bool = False, wait: float = WAIT_SECONDS) -> _T:
        """Runs `work` in one atomic transaction."""
        path = self.path
        if not _one_at_a_time.acquire(timeout=wait):
            raise StoreUnavailable(f"{path} is busy. Try again.")
        try:
            inode = _create(path)
            try:
                return self._attempt(work, write, wait)
            except sqlite3.DatabaseError as error:
                if type(error) is not sqlite3.DatabaseError:  # the subclasses are locks, full disks and the like
                    raise
                self._set_aside(inode, error)
            _create(path)
            return self._attempt(work, write, wait)
        except (OSError, sqlite3.Error, UnicodeError) as error:
            advice = "Move it aside, or set ROOFLENS_HOME to a folder you can write."
            advice = "Another program holds it: try again." if "locked" in str(error) else advice
            raise StoreUnavailable(f"{path} cannot be used ({error}). {advice}") from error
        finally:
            _one_at_a_time.release()

    def _attempt(self, work: Callable[[Transaction], _T], write: bool, wait: float) -> _T:
        path = self.path
        # With a rollback journal, not a write-ahead log, which does not work in a home folder on NFS.
        with contextlib.closing(sqlite3.connect(path, wait, isolation_level=None, factory=Transaction)) as connection:
            connection.notices = []
            behind = _version(connection, path) < len(MIGRATIONS)
            connection.execute("BEGIN IMMEDIATE" if write or behind else "BEGIN")
            version = _version(connection, path)  # again, now that no other process can change it
            for number, statements in enumerate(MIGRATIONS[version:], version + 1):
                for statement in statements.split(";"):
                    connection.execute(statement)
                connection.execute(f"PRAGMA user_version = {number}")
            outcome = work(connection)
            connection.execute("COMMIT")
            self._notices += connection.notices
            return outcome

    def _set_aside(self, inode: int, error: sqlite3.DatabaseError) -> None:
        path = self.path
        aside = path.with_name(f"{path.name}.damaged-{time.strftime('%Y%m%d-%H%M%S')}-{inode}")
        with contextlib.suppress(FileNotFoundError):
            if path.stat().st_ino == inode:  # or another process has just done this
                with contextlib.suppress(FileNotFoundError):
                    os.rename(f"{path}-journal", f"{aside}-journal")
                path.rename(aside)
                self._notices.append(
                    f"The history was damaged ({error}). It is set aside as {aside}, and a new one begun."
                )


def _create(path: Path) -> int:
    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)  # it holds the user's source
    return path.stat().st_ino


def _version(connection: sqlite3.Connection, path: Path) -> int:
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if not 0 <= version <= len(MIGRATIONS):
        raise StoreUnavailable(
            f"{path} was written by a newer Rooflens, and is left alone. Upgrade, or set ROOFLENS_HOME elsewhere."
        )
    return int(version)
