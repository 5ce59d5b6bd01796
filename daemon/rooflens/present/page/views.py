"""The pages that an editor opens in tabs of their own: a trace's, a target's hardware, and a profile's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from rooflens.model.hardware import DevicesResponse, MeasureResponse
from rooflens.model.trace import TraceResponse
from rooflens.present import comparison, text
from rooflens.present.page import hardware, profiles, traces
from rooflens.present.page.document import STALE, document
from rooflens.present.page.markup import Child, notes, tag
from rooflens.service.report.contents import ProfileEntry
from rooflens.service.report.traces import of_answer
from rooflens.targets.target import LOCAL

_LONGEST_TITLE = 48


@dataclass
class View:
    """The parameters of `rooflens/showView`."""

    id: str  # a view replaces an open one with the same id
    title: str
    html: str


def trace_view(answer: TraceResponse) -> View:
    traced = of_answer(answer, f"{answer.op}{text.on(answer.target or '')}", stale=False)
    remarks = [f"Shared as {path}. Commit it for the team." for path in answer.files]
    if answer.from_cache:
        origin = "the team's shared trace" if answer.shared else "the cache"
        when = comparison.when(answer.measured_at)
        remarks.append(f"From {origin}, measured {when}. To trace it again, run Repeat the Last Trace.")
    body = _heading(traced.title, traces.inputs(traced)), notes(remarks), traces.trace_body(traced)
    title = f"Trace: {text.one_line(answer.op or '', _LONGEST_TITLE)}{text.on(answer.target or '')}"
    return View(traces.trace_key(traced), title, document(title, body))


def hardware_views(found: Sequence[DevicesResponse], measured: Sequence[MeasureResponse]) -> list[View]:
    bodies = [("Hardware", each.target, hardware.devices(each)) for each in found]
    bodies += [("Measured hardware", each.target, hardware.measurements(each)) for each in measured]
    titled = [(text.one_line(f"{kind}: {target or LOCAL}"), body) for kind, target, body in bodies]
    return [View(title, title, document(title, (_heading(title, None), body))) for title, body in titled]


def render_profile(opened: ProfileEntry) -> str:
    """In an editor, its ops can be opened as benchmarks."""
    stale = notes([STALE] if opened.stale else [], "note warn")
    body = _heading(opened.name, profiles.origin(opened)), stale, profiles.profile_body(opened, can_extract=True)
    return document(opened.name, body)


def _heading(title: str, origin: str | None) -> Child:
    return tag("header", tag("h1", title)), tag("p", origin, class_="origin") if origin else None
