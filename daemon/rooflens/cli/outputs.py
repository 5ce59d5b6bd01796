"""Where a report goes: the table or one format on standard output, and any number of files."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from rooflens.cli.run import complain
from rooflens.config.files import write_whole
from rooflens.errors import CannotRun
from rooflens.model.results import BenchReport
from rooflens.present.export.csv_table import to_csv
from rooflens.present.export.markdown import to_markdown
from rooflens.present.terminal.bench import print_report
from rooflens.worker.common.source_text import is_code

_STDOUT = Path("-")
_FORMATS: dict[str, Callable[[BenchReport], str]] = {
    "save": lambda report: json.dumps(report.to_json(), allow_nan=False) + "\n",
    "csv": to_csv,
    "markdown": to_markdown,
}


@dataclass
class Outputs:
    as_json: bool
    files: dict[str, Path | None]  # by flag

    def check(self) -> None:
        named = {flag: path for flag, path in self.files.items() if path}
        printing = ["--json"] * self.as_json + [f"--{flag} -" for flag, path in named.items() if path == _STDOUT]
        if len(printing) > 1:
            raise CannotRun(f"{printing[0]} and {printing[1]} both want standard output. Give one of them a file.")
        if len({path.resolve() for path in named.values()}) < len(named):
            raise CannotRun("Two outputs name the same file. Give each its own.")
        for flag, path in named.items():
            if is_code(path.name):
                raise CannotRun(f"--{flag} would overwrite {path}. Give it a file of its own.")
            if path != _STDOUT and (path.is_dir() or not path.parent.is_dir()):
                raise CannotRun(f"--{flag} cannot write {path}. Name a file in a folder that exists.")

    def deliver(self, report: BenchReport) -> None:
        for flag, path in self.files.items():
            # A run that was cut short must not replace the results that later runs are compared with.
            if path and path != _STDOUT and report.results and (flag != "save" or report.exit_status != 2):
                try:
                    write_whole(path, _FORMATS[flag](report))
                except CannotRun as error:
                    report.error = report.error or str(error)
        printed = "save" if self.as_json else next((f for f, path in self.files.items() if path == _STDOUT), None)
        if printed:
            sys.stdout.write(_FORMATS[printed](report))
        else:
            print_report(report, Console())
        complain(report.warnings, report.error or ("The run was cancelled." if report.cancelled else None))
