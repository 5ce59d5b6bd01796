"""Writes a benchmark's report to the files that `--save`, `--csv` and `--markdown` name."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from pathlib import Path

from rooflens.config.files import write_whole
from rooflens.errors import CannotRun
from rooflens.model.results import BenchReport
from rooflens.present.export.csv_table import to_csv
from rooflens.present.export.markdown import to_markdown
from rooflens.worker.common.source_text import is_code

STDOUT = Path("-")
FORMATS: dict[str, Callable[[BenchReport], str]] = {
    "save": lambda report: json.dumps(report.to_json(), allow_nan=False) + "\n",
    "csv": to_csv,
    "markdown": to_markdown,
}


class ReportFiles:
    def __init__(self, paths: Mapping[str, str | Path | None], as_json: bool = False) -> None:
        """`paths` maps each flag to its file."""
        named = {flag: Path(path) for flag, path in paths.items() if path}
        printed = [flag for flag, path in named.items() if path == STDOUT]
        self.printed = "save" if as_json else next(iter(printed), None)  # the format for standard output
        self._printing = (["--json"] if as_json else []) + [f"--{flag} -" for flag in printed]
        self._files = {flag: path for flag, path in named.items() if path != STDOUT}

    def check(self) -> None:
        """Call it first, so that no run is wasted."""
        if len(self._printing) > 1:
            first, second, *_ = self._printing
            raise CannotRun(f"{first} and {second} both want standard output. Give one of them a file.")
        if len({path.resolve() for path in self._files.values()}) < len(self._files):
            raise CannotRun("Two outputs name the same file. Give each its own.")
        for flag, path in self._files.items():
            if is_code(path.name):
                raise CannotRun(f"--{flag} would overwrite {path}. Give it a file of its own.")
            if path.is_dir() or not path.parent.is_dir():
                raise CannotRun(f"--{flag} cannot write {path}. Name a file in a folder that exists.")

    def write(self, report: BenchReport) -> None:
        for flag, path in self._files.items():
            # A run that was cut short must not replace the results that later runs are compared with.
            if report.results and (flag != "save" or report.exit_status != 2):
                try:
                    write_whole(path, FORMATS[flag](report))
                except CannotRun as error:
                    report.error = report.error or str(error)
