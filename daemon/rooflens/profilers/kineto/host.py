"""Each op's self time, for a trace that has no GPU kernels."""

from __future__ import annotations

from collections import Counter

from rooflens.model.profile import Range
from rooflens.profilers.kineto.events import NONE, Events

MOST_SPANS = 500_000  # sorting more would take more memory than reading them did


def host_ops(events: Events) -> list[Range]:
    spans = events.spans
    rows = [row for row in range(len(spans)) if spans.is_op[row] and spans.end(row) != NONE]
    rows.sort(key=lambda row: (spans.thread[row], spans.start[row], -spans.duration[row]))
    own: Counter[int] = Counter()
    around: list[int] = []
    for row in rows:
        while around and (spans.thread[around[-1]] != spans.thread[row] or spans.end(around[-1]) <= spans.start[row]):
            around.pop()
        own[spans.name[row]] += spans.duration[row]
        if around:
            own[spans.name[around[-1]]] -= min(spans.end(row), spans.end(around[-1])) - spans.start[row]
        around.append(row)
    counts = Counter(spans.name[row] for row in rows)
    return [Range(events.names.keys_by_number[name], counts[name], max(ns, 0)) for name, ns in own.most_common()]
