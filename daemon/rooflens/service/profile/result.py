"""Puts a profile that has been read into a response."""

from __future__ import annotations

from collections import Counter

from rooflens.analysis.operations.advice import launch_bound
from rooflens.analysis.time_summary import summary
from rooflens.model.profile import Profile
from rooflens.model.profile_responses import ProfileResponse
from rooflens.model.timeline import WorkKind
from rooflens.profilers.changes import cautions, compare
from rooflens.profilers.names.kinds import RUNTIME_COPY_FILL, work_kind
from rooflens.worker.protocol import CAPTURE_RANGE

_WAITED = "The idle time includes a wait for the device after each call, which Rooflens adds."


def add_profile(
    answer: ProfileResponse, found: Profile, old: Profile | None = None, old_name: str | None = None
) -> None:
    answer.format, answer.devices = found.format, found.devices
    answer.kernel_launches, answer.total_kernel_ns = found.kernel_launches, found.total_kernel_ns
    answer.kernels, answer.transfers, answer.ranges = found.kernels, found.transfers, found.ranges
    answer.host_ops = found.host_ops
    answer.graph_launches, answer.graph_ns = found.graph_launches, found.graph_ns
    if found.kernel_launches is None:  # the gaps between copies are not idle time
        found.time = None
    if found.time:
        answer.span_ns, answer.busy_ns, answer.timelines = found.time.span_ns, found.time.busy_ns, found.time.timelines
        answer.details[:] = found.time.details
    kernel_ns: Counter[WorkKind] = Counter()
    for kernel in found.kernels:
        kernel_ns[work_kind(kernel.name)] += kernel.total_ns or 0
    answer.summary = summary(found, kernel_ns)
    has_waits = found.waits_after_calls or any(each.name == CAPTURE_RANGE for each in found.ranges)
    if has_waits and found.kernels and answer.timelines:
        answer.notes.append(_WAITED)
    else:
        on_host = bool(found.op_tree and found.op_tree.on_host)
        answer.advice = launch_bound(answer.timelines, answer.details, on_host)
    answer.notes += found.notes
    if found.is_amd and found.kernels:
        copies = [kernel for kernel in found.kernels if kernel.name.startswith(RUNTIME_COPY_FILL)]
        times = [kernel.total_ns for kernel in copies]
        answer.runtime_copy_fill_launches = sum(kernel.launches for kernel in copies)
        answer.runtime_copy_fill_ns = None if None in times else sum(filter(None, times))
    if old is not None:
        answer.changes, answer.compared_with = compare(found, old), old_name or "the older profile"
        answer.notes += [f"In {answer.compared_with}: {note}" for note in old.notes if note not in found.notes]
        answer.notes += cautions(found, old, answer.changes)
