"""What a profile is to record. These names are public, as arguments of `rooflens.profile`."""

from __future__ import annotations

import re
import shlex
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from rooflens.errors import CannotRun

Tool = Literal["nsys", "ncu", "rocprofv3", "torch"]
Format = Literal["csv", "json", "rocpd", "pftrace", "otf2"]

ROCPROF_TRACES = ("hip_runtime_trace", "hip_compiler_trace", "hsa_trace", "marker_trace", "memory_copy_trace")

_TAKEN_BY: dict[str, tuple[Tool, ...]] = {
    **dict.fromkeys(("trace", "duration", "cuda_graph_trace"), ("nsys",)),
    **dict.fromkeys(("set", "sections", "launch_count"), ("ncu",)),
    **dict.fromkeys(("format", "kernel_exclude", *ROCPROF_TRACES), ("rocprofv3",)),
    **dict.fromkeys(("counters", "kernel_include"), ("ncu", "rocprofv3")),
    "extra": ("nsys", "ncu", "rocprofv3"),
}


class CommandLine(NamedTuple):
    arguments: list[str]  # between the program and what it is to run
    if_offered: tuple[str, ...] = ()  # flags that only some versions have
    notes: tuple[str, ...] = ()


def tool_named(tool: Any) -> Any:
    return {"torch.profiler": "torch", "rocprof": "rocprofv3"}.get(tool, tool) if isinstance(tool, str) else tool


class ProfilerOptions(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)

    tool: Annotated[Tool | None, BeforeValidator(tool_named)] = None
    output: str | None = None
    output_dir: str | None = None
    calls: int | None = Field(default=None, ge=1, le=10_000)
    extra: list[str] = []
    trace: list[str] = []
    duration: int | None = Field(default=None, ge=1)
    cuda_graph_trace: Literal["node", "graph"] | None = None
    set: str | None = None
    sections: list[str] = []
    launch_count: int | None = Field(default=None, ge=1)
    counters: list[str] = []
    kernel_include: str | None = None
    kernel_exclude: str | None = None
    format: list[Format] = []
    hip_runtime_trace: bool = False
    hip_compiler_trace: bool = False
    hsa_trace: bool = False
    marker_trace: bool = False
    memory_copy_trace: bool = False

    @field_validator("trace", "sections", "counters", "format", mode="before")
    @classmethod
    def _as_names(cls, given: Any) -> Any:
        words = [given] if isinstance(given, str) else given
        if not (isinstance(words, list) and all(isinstance(word, str) for word in words)):
            return given
        names = [name for word in words for name in re.findall(r"[^,\s]+", word)]
        if any(name.startswith("-") for name in names):
            raise ValueError("it takes names, and no flags")
        return list(dict.fromkeys(names))

    @field_validator("extra", mode="before")
    @classmethod
    def _as_words(cls, given: Any) -> Any:
        return shlex.split(given) if isinstance(given, str) else given

    @field_validator("kernel_include", "kernel_exclude")
    @classmethod
    def _is_a_pattern(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"it is not a regular expression ({error})") from None
        return pattern

    def possible_tools(self) -> list[Tool]:
        """The tools that accept every option that was given."""
        tools: list[Tool] = [self.tool] if self.tool else ["ncu", "nsys", "rocprofv3", "torch"]
        for name, taking in _TAKEN_BY.items():
            if getattr(self, name):
                if not (fitting := [tool for tool in tools if tool in taking]):
                    raise CannotRun(
                        f"--{name.replace('_', '-')} is an option of {' and '.join(taking)}, and not of "
                        f"{' or '.join(tools)}. Leave it out, or choose another --tool."
                    )
                tools = fitting
        return tools

    def records_whole_calls(self, tool: Tool) -> bool:
        """Whether the launches that it records are those of the calls, and no others."""
        filters = self.launch_count or self.kernel_include or self.kernel_exclude or (self.extra and tool != "nsys")
        return not (filters or (tool == "rocprofv3" and self.counters))

    def unless_in_extra(self, defaults: list[tuple[str, ...]]) -> list[str]:
        """The defaults that `--extra` does not replace, since the tools refuse a repeated flag.

        Each default is a `--flag=value`, with the flag's other spellings.
        """
        given = {word.partition("=")[0] for word in self.extra}
        return [flag for flag, *others in defaults if given.isdisjoint([flag.partition("=")[0], *others])]

    def refuse_in_extra(self, *flags: str) -> None:
        if taken := next((word for word in self.extra if word.partition("=")[0] in flags), None):
            raise CannotRun(f"--extra cannot hold {taken}: the report has to be found. Use --output or --output-dir.")
