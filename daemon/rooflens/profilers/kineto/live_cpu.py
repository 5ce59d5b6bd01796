"""Finds the CPU's equivalent of kernels: ops that do work of their own, named after their routines."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from dataclasses import replace

from rooflens.model.profile import Call, Node
from rooflens.model.trace import TracedKernel
from rooflens.worker.protocol import Routine, Traced

OUTSIDE = "(outside torch's ops)"
NOTABLE_OUTSIDE_SHARE, NOTABLE_OUTSIDE_NS = 0.25, 100_000
MOST_CALLS_OF_A_ROUTINE = 4  # beyond this the op is a loop of its own, as attention is around small GEMMs

_INDUCTOR = re.compile(r"(graph_\d+_)?cpp_")
_LIBRARIES = {"aten": "ATen", "quantized": "ATen", "mkldnn": "oneDNN", "onednn": "oneDNN", "mkl": "MKL"}


def with_cpu_kernels(calls: list[Call], traced: Traced) -> tuple[list[Call], dict[str, TracedKernel]]:
    """Adds a kernel under each op that does its own work. Returns the calls, and what is known of each kernel."""
    known: dict[str, TracedKernel] = {}
    routines: dict[str, list[list[Routine]]] = defaultdict(list)
    for each in traced.routines:
        routines[each.op].append(each.routines)

    def descend(nodes: list[Node], seen: Counter[str]) -> list[Node]:
        found = []
        for node in nodes:
            if traced.kinds.get(node.name) == "work" or _INDUCTOR.match(node.name):
                listed = routines[node.name]
                kernel = _kernel(node.name, listed[seen[node.name] % len(listed)] if listed else [])
                seen[node.name] += 1
                known.setdefault(kernel.name, kernel)
                found.append(replace(node, children=[*node.children, Node(kernel.name, "kernel", node.duration_ns)]))
            else:
                found.append(replace(node, children=descend(node.children, seen)))
        return found

    marked = [replace(call, tree=descend(call.tree, Counter())) for call in calls]
    outside = [call.host_ns - _ops_ns(call.tree) for call in calls]
    # Time in Python, NumPy or native code. Without this row, a call that is mostly such time gets far too high a rate.
    notable = [ns > max(NOTABLE_OUTSIDE_SHARE * call.host_ns, NOTABLE_OUTSIDE_NS) for ns, call in zip(outside, calls)]
    if 2 * sum(notable) > len(calls):
        known[OUTSIDE] = TracedKernel(OUTSIDE, "unknown", 0, None)
        for call, nanoseconds in zip(marked, outside):
            call.tree.append(Node(OUTSIDE, "kernel", nanoseconds))
    return marked, known


def _ops_ns(nodes: list[Node]) -> int:
    is_op = re.compile(rf"\w+::\w+$|{_INDUCTOR.pattern}").match
    return sum((node.duration_ns or 0) if is_op(node.name) else _ops_ns(node.children) for node in nodes)


def _kernel(op: str, routines: list[Routine]) -> TracedKernel:
    if routines and routines[0].calls <= MOST_CALLS_OF_A_ROUTINE:
        steps = sorted(each.name for each in routines if not each.name.startswith("reorder")) or [routines[0].name]
        return TracedKernel(" + ".join(steps), routines[0].library, 0, None, routines=routines)
    library = "Inductor" if _INDUCTOR.match(op) else _LIBRARIES.get(op.partition("::")[0], "unknown")
    return TracedKernel(op, library, 0, None, routines=routines)
