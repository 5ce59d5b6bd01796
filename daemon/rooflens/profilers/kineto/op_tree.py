"""Sums a trace's ops into a tree, with one node for each op, set of arguments and chain of aten ops around it.

Which level of the tree is worth a row depends on what can be counted, and that is known only later.
"""

from __future__ import annotations

import re
from array import array
from bisect import bisect_left
from collections import Counter
from dataclasses import replace
from functools import cache, partial

from rooflens.model.operations import NO_NODE, Obstacle, OpNode, OpTree
from rooflens.profilers.kineto.events import NO_SEQUENCE, NONE, Events
from rooflens.profilers.kineto.links import NO_ROW, Links
from rooflens.profilers.kineto.list_types import add_list_types
from rooflens.profilers.kineto.nesting import Nesting
from rooflens.profilers.kineto.stacks import Stacks
from rooflens.profilers.kineto.steps import Steps
from rooflens.profilers.names.kinds import work_kind
from rooflens.worker.protocol import RecordedOp

# A span's state on a GPU. A higher one overrides a lower one.
_IDLE, _LAUNCHES, _HOST_TRANSFER, _COMMUNICATION, _LOST_EVENTS = range(5)
_OBSTACLES: tuple[Obstacle | None, ...] = (None, None, "host_transfer", "communication", "lost_events")
_LEAVES_THE_DEVICE = re.compile(r"HtoD|DtoH|HtoH|PtoP|Host|Peer")
_FRACTION = re.compile(r"(?!0\.$|1\.$)-?\d*\.\d*(?:e[-+]?\d+)?|-?\d+e[-+]?\d+")


def device_ops(events: Events, links: Links, nesting: Nesting, steps: Steps, unanswered: array[int]) -> OpTree:
    """`unanswered` are the ops that launched a kernel of which the trace has no event."""
    builder, device = _Builder(events, nesting, on_host=False), events.device
    rows = array("i", (row for row, time in enumerate(links.launched_at) if time in steps.window))
    states = bytearray(len(events.spans))
    for row in rows:
        builder.mark(states, links.op[row], builder.state_of(row))
    for span in unanswered:
        if span != NO_ROW and events.spans.start[span] in steps.window:
            builder.mark(states, span, _LOST_EVENTS)
    outside = sorted(links.launched_at[row] for row in rows if links.op[row] == NO_ROW)
    earlier = 0
    for span in filter(states.__getitem__, nesting.order):
        if (before := bisect_left(outside, events.spans.start[span])) != earlier:
            earlier = before
            builder.tree.order.append(NO_NODE)
        builder.add_call(span, _OBSTACLES[states[span]])
    for row in rows:
        span, name, duration = links.op[row], events.name(device, row), max(device.duration[row], 0)
        if span != NO_ROW and builder.node_of[span] != NO_NODE:
            node = builder.tree.nodes[builder.node_of[span]]
        elif device.is_kernel[row]:
            node = builder.add_kernel(name, _OBSTACLES[builder.state_of(row)])
        else:
            continue
        node.own_ns += duration
        node.kernels[name] = node.kernels.get(name, 0) + duration
    return builder.finish(steps)


def host_op_tree(events: Events, nesting: Nesting, steps: Steps) -> OpTree:
    builder, spans = _Builder(events, nesting, on_host=True), events.spans
    nodes, node_of, interrupted = builder.tree.nodes, builder.node_of, builder.ends_of_recomputation()
    for span in nesting.order:
        parent = nesting.parent[span]
        if spans.start[span] in steps.window if parent == NO_ROW else node_of[parent] != NO_NODE:
            if interrupted and builder.outermost(span) in interrupted:
                builder.add_call(span, "interrupted").own_ns += spans.duration[span]
            else:
                builder.add_call(span, None).own_ns += spans.duration[span]
            if parent != NO_ROW:
                nodes[node_of[parent]].own_ns -= spans.duration[span]
    for node in nodes:
        node.own_ns = max(node.own_ns, 0)
    return builder.finish(steps)


class _Builder:
    def __init__(self, events: Events, nesting: Nesting, on_host: bool) -> None:
        self.tree = OpTree(on_host)
        self.node_of = array("i", [NO_NODE]) * len(events.spans)
        self._events, self._nesting = events, nesting
        self._is_aten = [name.startswith("aten::") for name in events.names.keys_by_number]
        self._numbers: dict[str, int] = {}
        self._nodes: dict[tuple[int, int, Obstacle | None], int] = {}
        # Not caches of methods: such a cycle would keep the trace's columns alive until a full collection.
        self._ops: dict[tuple[int, int], int] = {}
        self._state_of_name = cache(partial(_state_by_name, events))
        self._thread = NO_ROW

    def state_of(self, row: int) -> int:
        device = self._events.device
        if device.duration[row] == NONE:
            return _LOST_EVENTS
        if device.correlation[row] in self._events.host_copies:
            return _HOST_TRANSFER
        return self._state_of_name(device.name[row], device.is_kernel[row])

    def mark(self, states: bytearray, span: int, state: int) -> None:
        while span != NO_ROW and states[span] < state:
            states[span] = state
            span = self._aten_parent(span)

    def add_call(self, span: int, obstacle: Obstacle | None) -> OpNode:
        spans, parent = self._events.spans, self._aten_parent(span)
        op = self._op_of(spans.name[span], spans.inputs[span])
        number = self.node_of[span] = self._node(op, NO_NODE if parent == NO_ROW else self.node_of[parent], obstacle)
        if spans.thread[span] != self._thread:
            self._thread = spans.thread[span]
            self.tree.order.append(NO_NODE)
        self.tree.order.append(number)
        self.tree.nodes[number].calls += 1
        return self.tree.nodes[number]

    def add_kernel(self, name: str, obstacle: Obstacle | None) -> OpNode:
        if name not in self._numbers:
            self._numbers[name] = len(self.tree.ops)
            self.tree.ops.append(RecordedOp(name))
        node = self.tree.nodes[self._node(self._numbers[name], NO_NODE, obstacle)]
        node.calls += 1
        return node

    def finish(self, steps: Steps) -> OpTree:
        """Source lines may come from a step that is left out, so they are matched by op."""
        spans, used = self._events.spans, len(self.tree.ops)
        if self._events.frames.name:
            stacks = Stacks(self._events, self._nesting, steps.model_starts)
            outermost = array("i", (span for span in self._nesting.order if self._aten_parent(span) == NO_ROW))
            if steps.with_lines:
                stacks.repeat(steps.with_lines, steps.steps, outermost)
            placed = filter(stacks.of_span.__getitem__, outermost)
            found = Counter((spans.name[span], spans.inputs[span], stacks.of_span[span]) for span in placed)
            for (name, inputs, place), calls in found.items():
                if (op := self._op_of(name, inputs)) < used:
                    self.tree.lines.setdefault(op, []).append((stacks.places.keys_by_number[place], calls))
        del self.tree.ops[used:]
        add_list_types(self.tree)
        return self.tree

    def ends_of_recomputation(self) -> set[int]:
        """Checkpointing detaches each tensor that it recomputes, and raises inside the op that saves the last."""
        spans, parents, detach = self._events.spans, self._nesting.parent, self._events.names.get("aten::detach")
        last: dict[int, int] = {}
        for span in () if detach is None else self._nesting.order:
            if spans.name[span] == detach and (op := self.outermost(span)) != span and parents[op] != NO_ROW:
                number = spans.sequence[parents[op]]
                if number != NO_SEQUENCE and number % 2:
                    last[parents[op]] = op
        return set(last.values())

    def outermost(self, span: int) -> int:
        while (parent := self._aten_parent(span)) != NO_ROW:
            span = parent
        return span

    def _aten_parent(self, span: int) -> int:
        parent = self._nesting.parent[span]
        return parent if parent != NO_ROW and self._is_aten[self._events.spans.name[parent]] else NO_ROW

    def _node(self, op: int, parent: int, obstacle: Obstacle | None) -> int:
        number = self._nodes.setdefault((op, parent, obstacle), len(self.tree.nodes))
        if number == len(self.tree.nodes):
            self.tree.nodes.append(OpNode(op, parent, obstacle))
        return number

    def _op_of(self, name: int, inputs: int) -> int:
        if (op := self._ops.get((name, inputs))) is None:
            op = self._ops[name, inputs] = self._number(self._events.recorded_op(name, inputs))
        return op

    def _number(self, op: RecordedOp) -> int:
        """Calls that differ only in a fraction, as an optimizer's do from step to step, are of one op."""
        scalars = ["." if _FRACTION.fullmatch(each) else each for each in op.scalars or ()]
        number = self._numbers.setdefault(repr(replace(op, scalars=scalars)), len(self.tree.ops))
        if number == len(self.tree.ops):
            self.tree.ops.append(op)
        return number


def _state_by_name(events: Events, number: int, is_kernel: int) -> int:
    name = events.names.keys_by_number[number]
    if is_kernel:
        return _COMMUNICATION if work_kind(name) == "communication" else _LAUNCHES
    return _HOST_TRANSFER if _LEAVES_THE_DEVICE.search(name) else _LAUNCHES
