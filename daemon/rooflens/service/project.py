"""Where a file's project is, and the settings that a job there runs with."""

from __future__ import annotations

import difflib
import os
import re
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from rooflens.errors import CannotRun, explain_invalid
from rooflens.store.database import settings_path
from rooflens.targets.head_start import default_python
from rooflens.targets.target import LOCAL, IncludePattern, Sending, Target

if TYPE_CHECKING:
    from rooflens.targets.definitions import Definitions

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

DEFAULT_TIMEOUT_SECONDS = 300.0
DEFAULT_THRESHOLD_PCT = 3.0
MOST_TARGETS = 32

# nvcc can be told to run any program, and hands its flags to a shell.
_PLAIN_NVCC_FLAG = re.compile(
    r"-I.*|-[DU]\w+(=[\w.,:+-]*)?|-O\d|--?(std|maxrregcount|ftz|fmad|prec-div|prec-sqrt)=[\w+]+"
    r"|--?(use_fast_math|restrict|extra-device-vectorization|extended-lambda|expt-[a-z-]+)"
)

Place = tuple[Target, str | None]  # and a device


class Choices(BaseModel):
    """What a flag, an editor setting or `[tool.rooflens]` may choose. Unset means no opinion."""

    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=True)

    device: str | None = None
    target: list[str] | None = Field(default=None, max_length=MOST_TARGETS)
    timeout: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    threshold: float | None = Field(default=None, gt=0, le=1000)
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


@dataclass(frozen=True)
class Options:
    target: Target
    device: str | None
    timeout: float
    threshold: float = DEFAULT_THRESHOLD_PCT
    arch: str | None = None
    nvcc_flags: tuple[str, ...] = ()
    sending: Sending = field(default_factory=Sending)

    @property
    def place(self) -> Place:
        return self.target, self.device


def resolve_options(path: Path, python: str | None, *choices: Choices) -> list[Options]:
    """One for each target. Earlier choices win, and the project's come last. A project cannot name a program to run.

    `python` is an interpreter on this machine.
    """
    folder = next((folder for folder in path.parents if (folder / "pyproject.toml").is_file()), None)
    project = _project_choices(folder / "pyproject.toml") if folder else Choices()
    include = [IncludePattern(pattern) for choice in choices for pattern in choice.include or ()]
    include += [IncludePattern(pattern, str(folder)) for pattern in project.include or ()]
    if folder and project.nvcc_flags:
        project.nvcc_flags = resolve_includes(project.nvcc_flags, folder)
    ranked, here = (*choices, project), os.path.expanduser(python) if python else default_python()
    names = dict.fromkeys(next((choice.target for choice in ranked if choice.target), [LOCAL]))
    shared = Options(
        Target(LOCAL, here),
        next((choice.device for choice in ranked if choice.device), None),
        next((choice.timeout for choice in ranked if choice.timeout), DEFAULT_TIMEOUT_SECONDS),
        next((choice.threshold for choice in ranked if choice.threshold), DEFAULT_THRESHOLD_PCT),
        next((choice.arch for choice in ranked if choice.arch), None),
        next((tuple(choice.nvcc_flags) for choice in ranked if choice.nvcc_flags), ()),
        Sending(tuple(include), here),
    )
    return [shared if name == LOCAL else replace(shared, target=definitions().target(name, here)) for name in names]


def resolve_includes(nvcc_flags: list[str], folder: Path) -> list[str]:
    """Makes each `-I` absolute, taking it from `folder`, and joins `-I DIR` into one word."""
    remaining = iter(nvcc_flags)
    return [
        f"-I{os.path.normpath(folder / (flag[2:] or next(remaining, '')))}" if flag.startswith("-I") else flag
        for flag in remaining
    ]


def definitions() -> Definitions:
    from rooflens.targets.definitions import Definitions  # a local job does without its schema

    return Definitions(settings_path("targets.toml"))


def project_root(path: Path, fallback: Path | None = None) -> Path:
    """The folder whose Python files count as the user's own."""
    for folder in path.parents[:-1]:
        if (folder / "pyproject.toml").is_file() or (folder / ".git").exists():
            return folder
    if fallback and fallback in path.parents[:-1] and not (fallback / "__init__.py").is_file():
        return fallback
    return next((folder for folder in path.parents if not (folder / "__init__.py").is_file()), path.parent)


def _project_choices(file: Path) -> Choices:
    try:
        text = file.read_text(encoding="utf-8-sig", errors="replace")
        if "rooflens" not in text:  # a fault in a file that says nothing to us is not our concern
            return Choices()
        tool = tomllib.loads(text).get("tool")
        table = tool.get("rooflens", {}) if isinstance(tool, dict) else {}
        choices = Choices.model_validate(table)
    except ValidationError as error:
        raise CannotRun(f"Correct [tool.rooflens] in {file}: {explain_invalid(error)}.") from error
    except (OSError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise CannotRun(f"{file} cannot be read: {error}. Correct it and run again.") from error
    # Other unknown keys may belong to a later version, which a teammate has.
    for key in table.keys() - Choices.model_fields.keys():
        for meant in difflib.get_close_matches(key.lower(), Choices.model_fields, 1, cutoff=0.8):
            raise CannotRun(f"[tool.rooflens] in {file} has no setting {key}. Did you mean {meant}?")
    return choices
