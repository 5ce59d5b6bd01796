"""Ties what ran on the device to the API call and the op that launched it."""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import gt

from rooflens.profilers.kineto.events import NONE, Events

NO_ROW = -1
_AMBIGUOUS = -2
_DENSE = 24  # ids for each wanted one
_SLOTS_AT_ONCE = 6 << 20


@dataclass
class Links:
    """One entry for each launch."""

    api_call: array[int]
    op: array[int]
    launched_at: array[int]


def link_device_events(events: Events) -> Links:
    api, device = events.api, events.device
    # A runtime call and the driver call under it share an id. So do the processes of a merged trace.
    calls = _join(device.correlation, api.correlation, lambda a, b: api.thread[a] == api.thread[b])
    return _link(events, calls, device.external_id, device.correlation)


def link_api_calls(events: Events, rows: Sequence[int]) -> Links:
    api = events.api
    return _link(events, array("i", rows), [api.external_id[r] for r in rows], [api.correlation[r] for r in rows])


def _link(events: Events, calls: array[int], external_ids: Sequence[int], correlations: Sequence[int]) -> Links:
    spans, api = events.spans, events.api
    links = Links(calls, _join(external_ids, spans.external_id, lambda a, b: False), array("q"))
    by_time: defaultdict[int, array[int]] = defaultdict(lambda: array("i"))
    for launch, (call, span) in enumerate(zip(calls, links.op)):
        time = NONE if call == NO_ROW else api.start[call]
        if span != NO_ROW:
            start, end = spans.start[span], spans.end(span)
            if external_ids[launch] == correlations[launch] and (time == NONE or not start <= time <= end):
                span = NO_ROW  # some versions repeat the correlation id where there is no op
            elif time == NONE:
                time = start
            elif end != NONE:  # clamp to the op: the driver's clock drifts from torch's, so trust the id
                time = max(start, min(time, end - 1))
        if span == NO_ROW or not spans.is_op[span]:
            links.op[launch] = NO_ROW
            if call != NO_ROW and time != NONE:
                by_time[api.thread[call]].append(launch)
        links.launched_at.append(time)
    if by_time:
        _link_by_time(events, by_time, links)
    return links


def _join(wanted: Sequence[int], ids: Sequence[int], are_one: Callable[[int, int], bool]) -> array[int]:
    """For each wanted id, finds the row that has it. An id that unrelated rows share gets no row."""
    joined = array("i", [NO_ROW]) * len(wanted)
    for low, high, rows in _slots(wanted):
        is_dense = isinstance(rows, array)
        for row, found in enumerate(ids):
            if low <= found < high and (is_dense or found - low in rows):
                first = rows[found - low]
                if first == NO_ROW:
                    rows[found - low] = row
                elif first != _AMBIGUOUS and not are_one(first, row):
                    rows[found - low] = _AMBIGUOUS
        for at, one in enumerate(wanted):
            if low <= one < high and rows[one - low] != _AMBIGUOUS:
                joined[at] = rows[one - low]
        del rows  # before the next is made
    return joined


def _slots(wanted: Sequence[int]) -> Iterator[tuple[int, int, array[int] | dict[int, int]]]:
    """Splits the ids into ranges, each with a slot for every id's row. Dense ranges use an array, which is smallest."""
    low, high = min(filter(NONE.__ne__, wanted), default=0), max(wanted, default=NONE) + 1
    if high - low > _DENSE * len(wanted):
        yield low, high, {one - low: NO_ROW for one in wanted if one != NONE}
        return
    width = max(_SLOTS_AT_ONCE, 3 * len(wanted))
    for start in range(low, high, width):
        end = min(start + width, high)
        yield start, end, array("i", [NO_ROW]) * (end - start)


def _link_by_time(events: Events, launches: dict[int, array[int]], links: Links) -> None:
    """Gives each launch the innermost op that was running on its thread."""
    spans = events.spans
    times = {}
    for thread, rows in launches.items():
        times[thread] = array("q", map(links.launched_at.__getitem__, rows))
        if any(map(gt, times[thread], times[thread][1:])):  # sorting takes many times the memory
            launches[thread] = array("i", sorted(rows, key=links.launched_at.__getitem__))
            times[thread] = array("q", map(links.launched_at.__getitem__, launches[thread]))
    around: defaultdict[int, list[int]] = defaultdict(list)
    for op, (thread, start, duration) in enumerate(zip(spans.thread, spans.start, spans.duration)):
        if thread in times and spans.is_op[op] and start != NONE:
            first = bisect_left(times[thread], start)
            if first < len(times[thread]) and times[thread][first] < start + duration:
                around[thread].append(op)
    for thread, ops in around.items():
        ops.sort(key=lambda op: (spans.start[op] << 64) - spans.duration[op])  # outer ones first
        ops.reverse()
        running: list[int] = []
        for launch, time in zip(launches[thread], times[thread]):
            while ops and spans.start[ops[-1]] <= time:
                running.append(ops.pop())
            while running and spans.end(running[-1]) <= time:
                running.pop()
            if running:
                links.op[launch] = running[-1]
