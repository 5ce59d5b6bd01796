"""How a vendor's tool turns its binary report into files that can be read, and the reading of those."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rooflens.errors import CannotRun
from rooflens.model.profile import Profile
from rooflens.profilers.reading import read

Tool = Literal["nsys", "ncu"]

_DATABASE, _RAW, _DETAILS, _SOURCE = "export.sqlite", "raw.csv", "details.csv", "source.csv"


@dataclass
class ExportStep:
    arguments: list[str]  # without the program
    stdout: str | None = None  # the file that standard output is saved in
    optional: bool = False


def steps(tool: Tool, report: str) -> list[ExportStep]:
    """To be run in an empty folder. What nsys leaves holds the profiled environment, so delete it once it is read."""
    if tool == "nsys":  # --tables could leave the environment out, but older versions refuse it
        return [ExportStep(["export", "--type", "sqlite", "--quiet", "true", "--output", _DATABASE, report])]
    page = ["--import", report, "--csv", "--print-units", "base", "--page"]
    return [
        ExportStep([*page, "raw"], _RAW),
        ExportStep([*page, "details"], _DETAILS, optional=True),
        ExportStep([*page, "source", "--print-source", "cuda,sass"], _SOURCE, optional=True),
    ]


def read_exported(tool: Tool, folder: Path) -> Profile:
    main = folder / (_DATABASE if tool == "nsys" else _RAW)
    try:
        if tool == "nsys":
            profile = read(main)
        else:
            from rooflens.profilers.ncu import report

            profile = report.read(main, folder / _DETAILS, folder / _SOURCE)
    except CannotRun as error:  # the folder is a temporary one, which means nothing to the user
        raise CannotRun(str(error).replace(str(main), f"What {tool} exported from the report")) from error
    profile.format = f"{tool}-rep"
    return profile
