"""Each action of `rooflens hardware` with its answer, its work and its text, for both fronts."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict

from rooflens.model.hardware import CardsResponse, DevicesResponse, MeasureResponse, OccupancyResponse
from rooflens.model.response import Response
from rooflens.present.terminal import hardware as shown
from rooflens.service.hardware import devices, measure
from rooflens.service.hardware.roofs import Roofs
from rooflens.service.jobs.runner import Runner


class Question(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    action: Literal["show", "list", "attrs", "measure", "occupancy"] = "show"
    device: str | None = None
    block: int | None = None
    regs: int | None = None
    smem: int = 0
    fresh: bool = False


class Action(NamedTuple):
    kind: Callable[[], Response]
    work: Callable[[Any, Runner], Awaitable[None]]
    show: Callable[[Any], str]


def action_for(question: Question, roofs: Roofs) -> Action:
    if question.action == "list":
        return Action(CardsResponse, devices.list_cards, shown.cards)
    if question.action == "occupancy":
        launch = partial(devices.launch, block=question.block, regs=question.regs, smem=question.smem)
        return Action(OccupancyResponse, launch, shown.launch)
    if question.action == "measure":
        work = partial(measure.measure, fresh=question.fresh, roofs=roofs)
        return Action(MeasureResponse, work, shown.measurements)
    if question.action == "attrs":
        return Action(DevicesResponse, partial(devices.attributes, wanted=question.device), shown.devices)
    return Action(DevicesResponse, partial(devices.overview, wanted=question.device, roofs=roofs), shown.devices)
