"""Where a file's project is, and the settings that a job there runs with."""

from __future__ import annotations

import difflib
import os
import re
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from rooflens.config.files import read_bounded
from rooflens.config.toml_files import parse_toml
from rooflens.errors import CannotRun, explain_invalid
from rooflens.worker.protocol import CheckLevel, HazardKind

MOST_TARGETS = 32
LARGEST_PROJECT_FILE_MB = 16

# nvcc can be told to run any program, and hands its flags to a shell.
_PLAIN_NVCC_FLAG = re.compile(
    r"-I.*|-[DU]\w+(=[\w.,:+-]*)?|-O\d|--?(std|maxrregcount|ftz|fmad|prec-div|prec-sqrt)=[\w+]+"
    r"|--?(use_fast_math|restrict|extra-device-vectorization|extended-lambda|expt-[a-z-]+)"
)


class Settings(BaseModel):
    """What a flag, an editor setting or `[tool.rooflens]` may choose. An unset field defers to the next of those."""

    model_config = ConfigDict(extra="ignore", defer_build=True, coerce_numbers_to_str=True)

    device: str | None = None
    target: list[str] | None = Field(default=None, max_length=MOST_TARGETS)
    timeout: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    threshold: float | None = Field(default=None, gt=0, le=1000)
    check: CheckLevel | None = None
    assume: list[HazardKind] | None = None
    arch: str | None = None
    nvcc_flags: list[str] | None = None
    include: list[str] | None = None

    @field_validator("target", "include", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> Any:
        return [given] * bool(given) if isinstance(given, str) else given

    @field_validator("nvcc_flags")
    @classmethod
    def _name_no_program(cls, flags: list[str] | None) -> list[str] | None:
        for before, flag in zip(["", *(flags or [])], flags or []):
            if before != "-I" and not _PLAIN_NVCC_FLAG.fullmatch(flag):
                raise ValueError(f"{flag} is not one of the flags that a setting may give; pass it after --")
        return flags


def resolve_includes(nvcc_flags: list[str], folder: Path) -> list[str]:
    """Makes each `-I` absolute, taking it from `folder`, and joins `-I DIR` into one word."""
    remaining = iter(nvcc_flags)
    return [
        f"-I{os.path.normpath(folder / (flag[2:] or next(remaining, '')))}" if flag.startswith("-I") else flag
        for flag in remaining
    ]


def read_project_settings(file: Path) -> Settings:
    remedy = "Correct it and run again."
    data = read_bounded(file, LARGEST_PROJECT_FILE_MB << 20, remedy)
    if b"rooflens" not in data:  # errors in a file that does not mention Rooflens are ignored
        return Settings()
    tool = parse_toml(file, data.decode("utf-8", "replace").encode(), remedy).get("tool")
    table = tool.get("rooflens", {}) if isinstance(tool, dict) else {}
    try:
        choices = Settings.model_validate(table)
    except ValidationError as error:
        raise CannotRun(f"Correct [tool.rooflens] in {file}: {explain_invalid(error)}.") from error
    # Other unknown keys may belong to a later version, which a teammate has.
    for key in table.keys() - Settings.model_fields.keys():
        for meant in difflib.get_close_matches(key.lower(), Settings.model_fields, 1, cutoff=0.8):
            raise CannotRun(f"[tool.rooflens] in {file} has no setting {key}. Did you mean {meant}?")
    return choices
