"""A strip for each device that shows when it was busy, and with what."""

from __future__ import annotations

from collections.abc import Iterator

from rooflens.analysis import units
from rooflens.model.profile_responses import ProfileResponse
from rooflens.model.timeline import DeviceDetail, DeviceTimeline
from rooflens.present import operations
from rooflens.present.operations import KIND_NAMES
from rooflens.present.page.markup import Child, Markup, notes, tag
from rooflens.present.page.tables import headings, number, share, table, words

MOST_DEVICES = 8
MOST_STEP_LINES = 60
_HEIGHT = 100


def overview(found: ProfileResponse, key: str) -> Child:
    shown = list(zip(found.timelines, found.details))[:MOST_DEVICES]
    if not shown:
        return None
    used = [kind for kind in KIND_NAMES if any(each.by_kind()[kind] for each in found.timelines)]
    legend = [_key(KIND_NAMES[kind], kind) for kind in used] + [_key("idle", "idle")]
    more = [f"And {len(found.timelines) - MOST_DEVICES} more devices."] if len(found.timelines) > MOST_DEVICES else []
    return [_strip(*each, legend if each is shown[-1] else None) for each in shown], notes(more), _splits(found, key)


def _key(name: str, kind: str) -> Markup:
    return tag("span", tag("span", class_=f"swatch {kind}"), name, class_="key")


def _strip(timeline: DeviceTimeline, detail: DeviceDetail, legend: Child) -> Markup:
    width, span = len(detail.overview), max(timeline.span_ns, 1)
    starts = detail.step_starts_ns if len(detail.step_starts_ns) <= MOST_STEP_LINES else []
    steps = [tag("path", d=f"M{width * at / span:.2f} 0v{_HEIGHT}", class_="step") for at in starts if at]
    said = f"{timeline.name}, over {units.nanoseconds(timeline.span_ns)}"
    box = {"viewBox": f"0 0 {width} {_HEIGHT}", "preserveAspectRatio": "none"}
    picture = tag("svg", _bars(detail), steps, class_="strip", role="img", aria_label=said, **box)
    return tag(
        "div", picture, tag("div", tag("span", said, class_="about"), legend, class_="legend"), class_="overview"
    )


def _bars(detail: DeviceDetail) -> Iterator[Markup]:
    start = 0
    for at, part in enumerate(detail.overview):
        top, bars = float(_HEIGHT), []
        for kind, ns in part.by_kind().items():
            if ns:
                top -= (height := _HEIGHT * ns / part.span_ns)
                bars.append(tag("rect", x=at, y=top, width=1, height=height, class_=kind))
        if bars:
            said = f"At {units.nanoseconds(start)}: busy for {units.percent(_HEIGHT - top)}"
            yield tag("g", tag("title", said), bars)
        start += part.span_ns


def _splits(found: ProfileResponse, key: str) -> Child:
    rows = [
        [
            words(label),
            number(split.span_ns, units.nanoseconds),
            share(100 * split.busy_ns / split.span_ns if split.span_ns else None),
            *(number(ns or None, units.nanoseconds) for ns in split.by_kind().values()),
        ]
        for label, split in operations.splits(found)
    ]
    columns = headings("Part", ("Span", "Busy"), [name.capitalize() for name in KIND_NAMES.values()])
    summary = tag("summary", "By device and step", class_="dim")
    return tag("details", summary, table(f"{key}-steps", columns, rows), id=f"{key}-time") if rows else None
