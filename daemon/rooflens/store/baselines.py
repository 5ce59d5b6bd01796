"""Which run is the baseline of each point, on each kind of hardware and for each set of inputs."""

from __future__ import annotations

from typing import Literal, NamedTuple

from rooflens.store.database import Transaction
from rooflens.store.runs import IS_POINT, Point

Kind = Literal["best", "accepted", "pinned"]

_IS_KERNEL = "path = ? AND kernel = ? AND target = ?"


class Choice(NamedTuple):
    run: int
    kind: Kind
    shared_version: str | None  # the team's baseline when this was chosen; a later one takes over


def of_point(database: Transaction, point: Point) -> dict[str, Choice]:
    """The point's baselines by setup, the most recent last."""
    query = f"SELECT setup, run, kind, shared_version FROM baselines WHERE {IS_POINT} ORDER BY run"
    return {setup: Choice(*rest) for setup, *rest in database.execute(query, point)}


def of_file(database: Transaction, path: str) -> list[tuple[Point, str, Choice]]:
    query = "SELECT kernel, point, target, setup, run, kind, shared_version FROM baselines WHERE path = ?"
    rows = database.execute(f"{query} ORDER BY kernel, run", (path,))
    return [(Point(path, *row[:3]), row[3], Choice(*row[4:])) for row in rows]


def choose(database: Transaction, point: Point, setup: str, choice: Choice) -> None:
    database.execute("INSERT OR REPLACE INTO baselines VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (*point, setup, *choice))


def clear(database: Transaction, path: str, kernel: str, target: str) -> int:
    return database.execute(f"DELETE FROM baselines WHERE {_IS_KERNEL}", (path, kernel, target)).rowcount


def clear_setup(database: Transaction, point: Point, setup: str) -> None:
    database.execute(f"DELETE FROM baselines WHERE {IS_POINT} AND setup = ?", (*point, setup))


def clear_version(database: Transaction, point: Point, version: str) -> None:
    """Clears this version as a baseline at every point of the kernel, once it has proved wrong on this target."""
    query = f"DELETE FROM baselines WHERE {_IS_KERNEL} AND (SELECT version FROM runs WHERE id = run) = ?"
    database.execute(query, (*point.kernel_on_target, version))
