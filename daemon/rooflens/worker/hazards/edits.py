"""An awkward input as Python statements. A trial runs the same statements that it shows the user."""

from __future__ import annotations

import keyword
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import torch

from rooflens.worker.inputs import Bare, Keywords
from rooflens.worker.protocol import HazardKind

# How far off a result must be: "strict" is the verdict's own rule. New values also change the rounding error, so they
# are held to "gross". "special" is that, with NaN and infinity allowed in the reference's result.
Rule = Literal["strict", "gross", "special"]


class Edit(NamedTuple):
    """In `statement`, `{0}` is the values of the first of `labels`, and `{self}` is that tensor itself."""

    statement: str
    labels: Sequence[str]


@dataclass
class AwkwardInput:
    kind: HazardKind
    summary: str  # follows "breaks on"
    subject: str  # what was changed
    group: str  # inputs that expose one bug; the first to do so is reported
    edits: list[Edit]
    numbers: dict[str, Any] = field(default_factory=dict)  # new values of plain arguments
    rule: Rule = "gross"
    fallback: AwkwardInput | None = None  # if the reference refuses this one
    shrinks_result: bool = False
    must_matter: bool = False  # it counts only if it changes the reference's result
    is_inspected: bool = False  # it may change which programs touch which memory
    old_length: int | None = None  # that it replaces
    after: str | None = None  # a kind of hazard that would be the cause, if it has been found

    @property
    def description(self) -> str:
        return self.summary if self.summary.endswith(f" {self.subject}") else f"{self.summary} in {self.subject}"


def apply(edits: Sequence[Edit], tensors: Mapping[str, torch.Tensor]) -> None:
    for edit in edits:
        scope = {f"t{n}": tensors[label] for n, label in enumerate(edit.labels)}
        exec(edit.statement.format(*(f"{name}.data" for name in scope), self="t0"), {"torch": torch, **scope})


def statements(awkward: AwkwardInput, tensors: Mapping[str, torch.Tensor], names: Mapping[str, str]) -> list[str]:
    """`names` has the variable for each argument."""
    lines = []
    for edit in awkward.edits:
        spelt = [_expression(label, names) for label in edit.labels]
        values = [f"{text}.data" if tensors[label].requires_grad else text for text, label in zip(spelt, edit.labels)]
        lines.append(edit.statement.format(*values, self=spelt[0]))
    return lines + [f"{names[name]} = {value!r}" for name, value in awkward.numbers.items()]


def variables(named: Mapping[str, Any]) -> dict[str, str]:
    def is_usable(name: str) -> bool:
        return name.isidentifier() and not keyword.iskeyword(name) and name not in ("args", "torch", "given")

    return {name: name if is_usable(name) else f"arg{position}" for position, name in enumerate(named)}


def factory_body(named: Mapping[str, Any], lines: Sequence[str]) -> str:
    """The body of a function that makes the input. Its first line calls `args()`, the benchmark's own factory."""
    names = variables(named)
    listed = ", ".join(names.values())
    if isinstance(named, Keywords):
        taken = [f"{variable} = given[{name!r}]" for name, variable in names.items()]
        result = ", ".join(f"{name!r}: {variable}" for name, variable in names.items())
        return "\n".join(["given = args()", *taken, *lines, f"return {{{result}}}"])
    listed = listed if len(names) > 1 or isinstance(named, Bare) else f"({listed},)" if names else "()"
    return "\n".join([f"{listed} = args()", *lines, f"return {listed}"])


def _expression(label: str, names: Mapping[str, str]) -> str:
    root = max((name for name in names if re.match(rf"{re.escape(name)}(?!\w)", label)), key=len, default="")
    return names.get(root, "") + re.sub(r"\.(\d+)(?=\.)", r"[\1]", label[len(root) :])  # a Sequential's children
