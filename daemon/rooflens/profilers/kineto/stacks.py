"""The user's source line that each op ran from, where the trace has Python frames."""

from __future__ import annotations

from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

from rooflens.model.operations import SourceLine
from rooflens.profilers.kineto.events import NO_SEQUENCE, Events, Numbering
from rooflens.profilers.kineto.frames import is_installed, parse_frame
from rooflens.profilers.kineto.links import NO_ROW
from rooflens.profilers.kineto.nesting import Nesting, by_thread
from rooflens.profilers.timeline import Step


class Stacks:
    """A place is the innermost frame, and if a library owns that, then also the innermost of the user's own."""

    def __init__(self, events: Events, nesting: Nesting, since: int) -> None:
        """Frames that ended before `since` are ignored."""
        self.places: Numbering[tuple[SourceLine, ...]] = Numbering()
        self.of_span = array("i", [self.places[()]]) * len(events.spans)
        self._events = events
        self._find(nesting, since)
        self._follow_backward(nesting)

    def repeat(self, traced: Step, steps: Sequence[Step], ops: Iterable[int]) -> None:
        """Gives later steps' ops the lines of `traced`'s, by their order, wherever a step has as many of a name."""
        spans, every = self._events.spans, [traced, *(step for step in steps if step != traced)]
        starts = [step.start for step in every]
        calls: defaultdict[tuple[int, int, int], array[int]] = defaultdict(lambda: array("i"))
        for span in ops:
            if (number := bisect_right(starts, spans.start[span]) - 1) >= 0 and spans.start[span] < every[number].end:
                calls[number, spans.thread[span], spans.name[span]].append(span)
        for (_, thread, name), own in calls.items():
            if len(known := calls.get((0, thread, name), ())) == len(own):
                for span, like in zip(own, known):
                    self.of_span[span] = self.of_span[like]

    def _find(self, nesting: Nesting, since: int) -> None:
        spans, frames = self._events.spans, self._events.frames
        kept = (row for row, start in enumerate(frames.start) if start + frames.duration[row] >= since)
        threads, thread = by_thread(frames, kept), None
        place_within = cache(self._within)
        waiting: array[int] = array("i")
        running: list[tuple[int, int]] = []  # each frame's end and place
        for span in nesting.order:
            if spans.thread[span] != thread:
                thread = spans.thread[span]
                waiting, running = threads.get(thread, array("i"))[::-1], []
            time = spans.start[span]
            while waiting and (start := frames.start[waiting[-1]]) <= time:
                row = waiting.pop()
                while running and running[-1][0] <= start:
                    running.pop()
                place = place_within(running[-1][1] if running else 0, frames.name[row])
                running.append((start + frames.duration[row], place))
            while running and running[-1][0] <= time:
                running.pop()
            if running and time >= since:
                self.of_span[span] = running[-1][1]

    def _within(self, outer: int, name: int) -> int:
        line = parse_frame(self._events.names.keys_by_number[name])
        assert line
        own = [each for each in self.places.keys_by_number[outer] if not is_installed(each)]
        return self.places[(line, *own) if is_installed(line) else (line,)]

    def _follow_backward(self, nesting: Nesting) -> None:
        """A backward op gets the line of its forward op, which is the last one to carry the same number."""
        sequence = self._events.spans.sequence
        forward = {sequence[s]: self.of_span[s] for s in nesting.order if sequence[s] % 2 == 0 and self.of_span[s]}
        follows = bytearray(len(sequence))
        for span in nesting.order if forward else ():
            parent, number = nesting.parent[span], sequence[span]
            if number != NO_SEQUENCE and number % 2 and number - 1 in forward:
                self.of_span[span], follows[span] = forward[number - 1], True
            elif parent != NO_ROW and follows[parent] and not self._is_in_python_backward(span):
                self.of_span[span], follows[span] = self.of_span[parent], True

    def _is_in_python_backward(self, span: int) -> bool:
        """The `backward` of an autograd.Function has lines of its own."""
        place = self.places.keys_by_number[self.of_span[span]]
        return bool(place) and place[0].function == "backward" and not is_installed(place[0])
