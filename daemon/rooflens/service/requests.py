"""One request for each use case. Their fields are the flags, the editor's arguments and the API's keywords."""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, TypeVar, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    InstanceOf,
    ValidationError,
    field_validator,
    model_validator,
)

from rooflens.config.settings import Settings
from rooflens.config.sizes import parse_size
from rooflens.errors import CannotRun, explain_invalid
from rooflens.model.baselines import BaselineAction, BaselineResponse, DiffResponse
from rooflens.model.compilation import CompileResponse, ListingResponse
from rooflens.model.doctor import DoctorResponse
from rooflens.model.hardware import CardsResponse, DevicesResponse, MeasureResponse, OccupancyResponse
from rooflens.model.profile_responses import (
    BenchmarkResponse,
    CaptureResponse,
    CountersResponse,
    ProfileResponse,
    ProfilersResponse,
    RecordingResponse,
)
from rooflens.model.response import Response, TargetResponse
from rooflens.model.results import BenchReport
from rooflens.model.targets import CheckResponse, TargetsResponse
from rooflens.model.trace import ExpressionResponse, TraceResponse
from rooflens.profilers.commands.options import ProfilerOptions, tool_named
from rooflens.service.jobs.fanout import combined
from rooflens.service.report.contents import ContentsResponse
from rooflens.service.sweeps import parse_sweep
from rooflens.worker.protocol import AssemblyKind, ExtractOpJob, Scalar

_Self = TypeVar("_Self", bound="Request")


class InvalidRequest(CannotRun):
    def __init__(self, response: Response) -> None:
        super().__init__(response.error)
        self.response = response


class Request(BaseModel):
    # A command builds the schema of its own request only, which keeps its start short.
    model_config = ConfigDict(defer_build=True, coerce_numbers_to_str=True)
    response: ClassVar[type[Response]]
    is_per_target: ClassVar[bool] = False  # each target gives a response of its own

    @classmethod
    def parse(cls: type[_Self], fields: Mapping[str, Any]) -> _Self:
        """A field that is None was not given."""
        given = {name: value for name, value in fields.items() if value is not None}
        try:
            return cls.model_validate(given)
        except (ValidationError, CannotRun) as error:
            message = f"Correct --{explain_invalid(error)}." if isinstance(error, ValidationError) else str(error)
            targets = None
            with contextlib.suppress(ValidationError):
                targets = Settings.model_validate(given).target
            raise InvalidRequest(cls.refusal(message, targets or ())) from error

    @classmethod
    def refusal(cls, message: str, targets: Collection[str] = ()) -> Response:
        """It has the shape that an answer from those targets would have."""
        if cls.is_per_target and targets and issubclass(kind := cls.response, TargetResponse):
            return combined([kind(target=name, error=message) for name in dict.fromkeys(targets)])
        return cls.response(error=message)

    @classmethod
    def cancelled(cls) -> Response:
        response = cls.response()
        response.cancel()
        return response


class TargetRequest(Request, Settings):
    """Its settings outrank the editor's and the project's."""

    is_per_target = True
    python: str | Path | None = None


class Subject(BaseModel):
    """A folder, a file, or one kernel in a file. As text it is `PATH[::NAME]`."""

    model_config = ConfigDict(defer_build=True, frozen=True)
    path: Path
    name: str | None = None  # the function's, or the one in results
    kernel: str | None = None  # a kernel's id, as lenses have it
    line: int | None = None  # of the cursor, from 1
    given: Path | None = None  # `path` before links were followed

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        if not isinstance(given, (str, os.PathLike)):
            return given
        text = os.fspath(given)
        location, _, name = (text, "", "") if os.path.exists(text) else text.partition("::")
        if name and os.path.isdir(location):
            raise CannotRun(f"{location} is a folder. To choose a kernel, name its file: FILE::{name}.")
        return {"path": os.path.realpath(location), "name": name or None, "given": os.path.abspath(location)}

    @property
    def folder(self) -> Path:
        """Where it was named, which for a link may be in another project than its file."""
        return (self.given or self.path).parent


class CaseRequest(TargetRequest):
    """For a use case that loads kernels."""

    sweep: dict[str, list[Scalar]] = Field(default_factory=dict)
    problem: Path | None = None
    ref: str | None = None
    pick_problem: bool = False  # ask for it, even if one has been picked

    @field_validator("sweep", mode="before")
    @classmethod
    def _parse_sweep(cls, given: Any) -> Any:
        return parse_sweep(given)


class BenchRequest(CaseRequest):
    response = BenchReport
    paths: list[Subject] = Field(min_length=1)
    against: str | None = None
    compare: Path | None = None
    strict: bool = False
    rank: bool = False
    workers: int = Field(default=1, ge=1, le=256)


class BaselineRequest(TargetRequest):
    response = BaselineResponse
    action: BaselineAction = "show"
    paths: list[Subject] = Field(default_factory=list)
    run: int | None = None

    @field_validator("action", mode="before")
    @classmethod
    def _is_known(cls, action: object) -> str:
        return _known_action(action, get_args(BaselineAction))


class DiffRequest(Request):
    response = DiffResponse
    subject: Subject


class ReportRequest(TargetRequest):
    response = ContentsResponse
    is_per_target = False
    paths: list[Subject] = Field(default_factory=list)
    files: list[Path] | None = None  # an editor's index, in place of `paths`; some may have no kernels
    profiles: list[Path] = Field(default_factory=list)
    hardware: str | None = None
    history: bool = True


class ExpressionRequest(Request):
    response: ClassVar[type[Response]] = ExpressionResponse
    expression: str | None = None
    shapes: dict[str, str] = Field(default_factory=dict)
    dtypes: dict[str, str] = Field(default_factory=dict)

    @field_validator("shapes", mode="before")
    @classmethod
    def _as_text(cls, shapes: Any) -> Any:
        if not isinstance(shapes, dict):
            return shapes
        lists = {name: f"({','.join(map(str, each))})" for name, each in shapes.items() if isinstance(each, list)}
        scalars = {name: str(each) for name, each in shapes.items() if isinstance(each, bool | None)}
        return {**shapes, **lists, **scalars}


class TraceRequest(CaseRequest, ExpressionRequest):
    """Of `subject` if there is one, and otherwise of `expression`."""

    response = TraceResponse
    subject: Subject | None = None
    dtype: str | None = None
    warmup: int | None = None
    runs: int | None = None
    hardware: str | None = None
    compile: bool = False
    cache: Literal["use", "refresh", "off"] = "use"
    share: bool = False
    verbose: bool = False


class CompileRequest(CaseRequest):
    response = CompileResponse
    subject: Subject
    block: int | None = None
    flags: list[str] = Field(default_factory=list)  # nvcc's. Any is allowed, so only a command line may give them
    asm: AssemblyKind | None = None
    against: str | None = None
    refresh: bool = False


class ListingRequest(Request):
    response = ListingResponse
    assembly_id: str
    baseline_assembly_id: str | None = None
    asm: AssemblyKind | None = None  # by default, the machine's own


class CommandRequest(TargetRequest):
    """For a use case that runs the user's own command."""

    command: list[str] = Field(default_factory=list)
    cwd: Path | None = None

    @field_validator("command", mode="before")
    @classmethod
    def _split_line(cls, given: Any) -> Any:
        return shlex.split(given) if isinstance(given, str) else given


class RecordRequest(CaseRequest, CommandRequest, ProfilerOptions):
    """Of `command` if there is one, and otherwise of `subject`."""

    response = RecordingResponse
    subject: Subject | None = None
    hardware: str | None = None


class AnalyzeRequest(TargetRequest):
    response = ProfileResponse
    file: Path
    compare: Path | None = None
    hardware: str | None = None
    whole: bool = False
    extract: int | None = None


class ExtractRequest(TargetRequest):
    response = BenchmarkResponse
    job: InstanceOf[ExtractOpJob]
    folder: Path


class CaptureRequest(CommandRequest):
    response = CaptureResponse
    subject: Subject
    save: bool = False  # beside the function's file


class ProfilersRequest(TargetRequest):
    response = ProfilersResponse


class CountersRequest(TargetRequest):
    response = CountersResponse
    tool: Annotated[str | None, BeforeValidator(tool_named)] = None
    chip: str | None = None
    match: str | None = None


class DevicesRequest(TargetRequest):
    response = DevicesResponse


class AttributesRequest(TargetRequest):
    response = DevicesResponse


class CardsRequest(TargetRequest):
    response = CardsResponse


class CeilingsRequest(TargetRequest):
    response = MeasureResponse
    fresh: bool = False


class OccupancyRequest(TargetRequest):
    response = OccupancyResponse
    block: int | None = None
    regs: int | None = None
    smem: int = 0

    @field_validator("smem", mode="before")
    @classmethod
    def _parse_bytes(cls, given: Any) -> Any:
        size = parse_size(given.rstrip("Bb")) if isinstance(given, str) else given
        if size is None:
            raise CannotRun(f"--smem {given!r} is not a count of bytes, such as 4096 or 48K.")
        return size


class ListTargetsRequest(Request):
    response = TargetsResponse


class AddTargetRequest(Request):
    response = TargetsResponse
    name: str = ""
    table: dict[str, str | list[str] | None]  # its keys in targets.toml, but for the port
    port: int | None = None


class EditTargetRequest(Request):
    response = TargetsResponse
    name: str = ""
    table: dict[str, str | list[str] | None]  # None leaves a key as it is, and an empty value removes it
    port: int | None = None


class RemoveTargetRequest(Request):
    response = TargetsResponse
    name: str = ""


class CheckTargetRequest(TargetRequest):
    response = CheckResponse


class DoctorRequest(TargetRequest):
    response = DoctorResponse
    is_per_target = False


HARDWARE_ACTIONS: dict[str, type[Request]] = {
    "show": DevicesRequest,
    "list": CardsRequest,
    "attrs": AttributesRequest,
    "measure": CeilingsRequest,
    "occupancy": OccupancyRequest,
}


def request_for(actions: Mapping[str, type[Request]], action: object) -> type[Request]:
    return actions[_known_action(action, actions)]


def _known_action(action: object, actions: Collection[str]) -> str:
    if not isinstance(action, str) or action not in actions:
        raise CannotRun(f"There is no action {action!r}. Choose one of {', '.join(actions)}.")
    return action
