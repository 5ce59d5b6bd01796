"""Reads the traces that torch.profiler exports, from a file or as a worker's text."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from rooflens.errors import CannotRun
from rooflens.model.profile import Profile
from rooflens.profilers.io.files import opened
from rooflens.profilers.io.json_stream import BadJson, JsonStream
from rooflens.profilers.kineto.activity import device_timeline, host_timeline
from rooflens.profilers.kineto.calls import (
    DeviceSpan,
    UnusableWindow,
    Windows,
    device_spans,
    split_into_calls,
    unanswered_launches,
)
from rooflens.profilers.kineto.events import NONE, Events, known
from rooflens.profilers.kineto.graphs import find_graphs
from rooflens.profilers.kineto.header import Header
from rooflens.profilers.kineto.host import host_ops
from rooflens.profilers.kineto.links import NO_ROW, Links, link_device_events
from rooflens.profilers.kineto.nesting import nest
from rooflens.profilers.kineto.op_tree import device_ops, host_op_tree
from rooflens.profilers.kineto.steps import find_steps
from rooflens.profilers.kineto.table import kernel_table, transfer_table
from rooflens.profilers.table import all_lost_note, device_label, untimed_note

FORMAT = "kineto-json"

_REMEDY = "Export it again with torch.profiler's export_chrome_trace, and let that finish."
_FROM_WORKER = "The profiler's trace"


@dataclass
class _Trace:
    events: Events = field(default_factory=Events)
    header: Header = field(default_factory=Header)


def read(path: Path, *, window: str | None = None, whole: bool = False) -> Profile:
    """Reads a trace. With `window`, only launches inside annotations of that name count, and `calls` is filled.

    With `whole`, a program's set-up and warm-up are not left out.
    """
    with opened(path, _REMEDY) as text, _explaining(str(path)):
        trace = _load(JsonStream(text.read))
        trace.header.is_whole_program &= not whole
        return _summarise(trace, window)


def read_text(text: str, *, window: str | None = None) -> Profile:
    with _explaining(_FROM_WORKER):
        return _summarise(_load(JsonStream(_reading(text))), window)


def read_spans(text: str, window: str) -> tuple[list[DeviceSpan | None], int]:
    """Each call's time on the device, and how many of the device's events have no launch in the trace."""
    with _explaining(_FROM_WORKER):
        events = _load(JsonStream(_reading(text))).events
        links = link_device_events(events)
        return device_spans(events, links, Windows(events, window)), links.launched_at.count(NONE)


def _reading(text: str) -> Callable[[int], str]:
    position = int(text.startswith("\ufeff"))

    def read_on(size: int) -> str:  # StringIO would copy the text, at four bytes a character
        nonlocal position
        position += size
        return text[position - size : position]

    return read_on


@contextlib.contextmanager
def _explaining(source: str) -> Iterator[None]:
    try:
        yield
    except BadJson as error:
        raise CannotRun(f"{source} {error}. {_REMEDY}") from error
    except UnusableWindow as error:
        raise CannotRun(f"{source} {error}.") from error


def _load(stream: JsonStream) -> _Trace:
    trace, first = _Trace(), stream.peek()
    if first not in ("{", "["):
        raise BadJson("is not JSON" if first else "is empty")
    has_events = False
    for key in stream.keys() if first == "{" else ["traceEvents"]:
        if key == "rocprofiler-sdk-tool":
            raise BadJson("was written by rocprofv3, not by torch.profiler")
        if key == "traceEvents" and stream.peek() == "[":
            has_events = True
            for batch in stream.batches():
                trace.events.add(batch)
        else:
            trace.header.add(key, stream.value())
    stream.finish()
    if not has_events:
        raise BadJson("is not a torch.profiler trace: it has no list named traceEvents")
    if not (trace.header.has_schema or trace.events.names):
        raise BadJson("is not a torch.profiler trace: it has no ops, launches or kernels")
    return trace


def _summarise(trace: _Trace, window: str | None) -> Profile:
    events, is_amd = trace.events, _is_amd(trace)
    links, cards = link_device_events(events), trace.header.cards(events.device_ids, is_amd)
    profile = Profile(FORMAT, list(dict.fromkeys(card.name for card in cards if card.name)), is_amd, 0, 0, [], [])
    if window is None:
        _add_whole(profile, trace, links)
    else:
        _add_calls(profile, events, links, Windows(events, window))
    profile.waits_after_calls = trace.header.is_one_kernel
    if profile.op_tree:
        profile.op_tree.cards, profile.op_tree.cpu = cards, trace.header.cpu
    if trace.header.was_busy:
        profile.notes.append("The program often waited for a core, so the host's times may be much too long.")
    if events.malformed:
        profile.notes.append(f"Malformed events that were skipped: {events.malformed}.")
    return profile


def _add_tables(profile: Profile, events: Events, links: Links, rows: Sequence[int], missing: int) -> None:
    profile.kernels, time = kernel_table(events, links, rows, profile.is_amd)
    profile.kernel_launches, profile.total_kernel_ns = time.count, time.total
    profile.transfers = transfer_table(events, rows)
    profile.notes += untimed_note(time)
    if missing:
        profile.notes.append(f"Kernel launches with no event from the device, whose time is not counted: {missing}.")


def _add_calls(profile: Profile, events: Events, links: Links, windows: Windows) -> None:
    profile.calls = split_into_calls(events, links, windows)
    if unplaced := links.launched_at.count(NONE):
        profile.unplaced = unplaced
        profile.notes.append(f"Device events left out because the trace does not show their launch: {unplaced}.")
    if windows.overlap():
        profile.notes.append("Some calls overlap. What was launched during two of them counts for the later one.")
    rows = [row for row, time in enumerate(links.launched_at) if windows.at(time) is not None]
    _add_tables(profile, events, links, rows, sum(call.missing for call in profile.calls))


def _add_whole(profile: Profile, trace: _Trace, links: Links) -> None:
    events, device = trace.events, trace.events.device
    if events.counted.kernels and not any(device.is_kernel):
        counted = events.counted.profile()
        profile.kernels, profile.kernel_launches = counted.kernels, counted.kernel_launches
        profile.total_kernel_ns = None
        profile.notes.append("CUPTI's range profiler recorded these counters. It records no kernel's time.")
        return
    steps = find_steps(events, trace.header.is_whole_program)
    unanswered, graphs = unanswered_launches(events, links), find_graphs(events, links, steps.window)
    _add_tables(profile, events, links, range(len(device)), len(unanswered.op))
    profile.graph_launches, profile.graph_ns = len(graphs.launches), graphs.total_ns
    profile.notes += graphs.notes
    if untied := sum(is_kernel and op == NO_ROW for is_kernel, op in zip(device.is_kernel, links.op)):
        profile.notes.append(f"Kernel launches tied to no op: {untied} of {profile.kernel_launches}.")
    if unanswered.op and not profile.kernels:
        profile.kernel_launches = profile.total_kernel_ns = profile.graph_ns = None
        profile.notes.append(all_lost_note(len(unanswered.op)))
        return
    nesting = nest(events)
    profile.notes += filter(None, [steps.note])
    if profile.kernels:
        profile.op_tree = device_ops(events, links, nesting, steps, unanswered.op)
        profile.time = device_timeline(events, links, steps, graphs.launches).summarise(partial(_label, trace, profile))
        return
    profile.op_tree = host_op_tree(events, nesting, steps)
    profile.time = host_timeline(events, nesting, steps).summarise(str)
    profile.host_ops = host_ops(events, nesting)


def _is_amd(trace: _Trace) -> bool:
    names = trace.events.names.keys_by_number
    return trace.header.has_amd_key or any(names[number].startswith("hip") for number in set(trace.events.api.name))


def _label(trace: _Trace, profile: Profile, number: Any) -> str:
    own = trace.header.devices.get(number, {}).get("name")
    name = profile.devices[0] if len(profile.devices) == 1 else None if profile.is_amd else own
    return device_label(name, known(number), is_alone=len(trace.events.device_ids) == 1)
