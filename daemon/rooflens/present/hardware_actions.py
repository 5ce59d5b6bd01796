"""Each action of `rooflens hardware` with its answer, its work and its text, for both fronts."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict

from rooflens.analysis.answers import Answer
from rooflens.present import hardware as shown
from rooflens.service import hardware, measuring
from rooflens.service.roofs import Roofs
from rooflens.service.runner import Runner


class Question(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    action: Literal["show", "list", "attrs", "measure", "occupancy"] = "show"
    device: str | None = None
    block: int | None = None
    regs: int | None = None
    smem: int = 0
    fresh: bool = False


class Action(NamedTuple):
    kind: Callable[[], Answer]
    work: Callable[[Any, Runner], Awaitable[None]]
    show: Callable[[Any], str]


def action_for(question: Question, roofs: Roofs) -> Action:
    if question.action == "list":
        return Action(hardware.Cards, hardware.list_cards, shown.cards)
    if question.action == "occupancy":
        launch = partial(hardware.launch, block=question.block, regs=question.regs, smem=question.smem)
        return Action(hardware.Launch, launch, shown.launch)
    if question.action == "measure":
        measure = partial(measuring.measure, fresh=question.fresh, roofs=roofs)
        return Action(measuring.Measurements, measure, shown.measurements)
    if question.action == "attrs":
        return Action(hardware.Devices, partial(hardware.attributes, wanted=question.device), shown.devices)
    return Action(hardware.Devices, partial(hardware.overview, wanted=question.device, roofs=roofs), shown.devices)
