"""The KernelBench problem that the user picked for each solution's file."""

from __future__ import annotations

from pathlib import Path

from rooflens.store.database import Transaction


def picked(database: Transaction, solution: Path) -> Path | None:
    row = database.execute("SELECT problem FROM problems WHERE solution = ?", (str(solution),)).fetchone()
    return Path(row[0]) if row and isinstance(row[0], str) else None


def pick(database: Transaction, solution: Path, problem: Path) -> None:
    database.execute("INSERT OR REPLACE INTO problems VALUES (?, ?)", (str(solution), str(problem)))
