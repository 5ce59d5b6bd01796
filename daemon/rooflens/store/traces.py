"""The cache of traces, and of the configuration that each interpreter and machine reported."""

from __future__ import annotations

import contextlib
import sqlite3
import zlib

KEPT_TRACES = 2000
KEPT_SETUPS = 200


def setup(database: sqlite3.Connection, fingerprint: str) -> str | None:
    row = database.execute("SELECT record FROM setups WHERE fingerprint = ?", (fingerprint,)).fetchone()
    return str(row[0]) if row else None


def save_setup(database: sqlite3.Connection, fingerprint: str, record: str) -> None:
    database.execute("INSERT OR REPLACE INTO setups VALUES (?, ?)", (fingerprint, record))
    database.execute("DELETE FROM setups WHERE rowid <= (SELECT MAX(rowid) FROM setups) - ?", (KEPT_SETUPS,))


def trace(database: sqlite3.Connection, key: str) -> bytes | None:
    return next(iter(_records(database, "key = ?", key)), None)


def has_any(database: sqlite3.Connection) -> bool:
    return database.execute("SELECT 1 FROM traces LIMIT 1").fetchone() is not None


def of_expression(database: sqlite3.Connection, expression: str, most: int) -> list[bytes]:
    """The stored traces of an expression, latest first."""
    return _records(database, "expression = ? ORDER BY rowid DESC LIMIT ?", expression, most)


def latest_expressions(database: sqlite3.Connection, most: int) -> list[str]:
    query = "SELECT expression FROM traces GROUP BY expression ORDER BY MAX(rowid) DESC LIMIT ?"
    return [expression for (expression,) in database.execute(query, (most,))]


def save_trace(database: sqlite3.Connection, key: str, expression: str, record: bytes) -> None:
    database.execute("INSERT OR REPLACE INTO traces VALUES (?, ?, ?)", (key, expression, zlib.compress(record)))
    oldest_kept = "SELECT rowid FROM traces ORDER BY rowid DESC LIMIT 1 OFFSET ?"
    database.execute(f"DELETE FROM traces WHERE rowid <= ({oldest_kept})", (KEPT_TRACES,))


def _records(database: sqlite3.Connection, where: str, *values: object) -> list[bytes]:
    rows = database.execute(f"SELECT record FROM traces WHERE {where}", values).fetchall()
    records = []
    for (compressed,) in rows:
        with contextlib.suppress(zlib.error, TypeError):  # it is traced again and replaced
            records.append(zlib.decompress(compressed))
    return records
