"""Advice on what to try next, based only on what was measured."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from rooflens.analysis.units import duration, figure, percent, size
from rooflens.model.results import Result, Roof

AT_ROOF_PCT = 80.0  # of a measured roof
ABOVE_ROOF_PCT = 110.0
LOW_OCCUPANCY = 0.25
CLEARLY_SLOWER = 1.1
MANY_FAULTS = 8  # a huge page is one fault, so the count alone says little
NOTABLE_SYSTEM_PCT = 15.0
TINY_CPU_US = 20.0
RIGHT_FIRST = "Make it right first: the time of a wrong kernel says nothing about the right one's."

_FINDINGS_FIRST = {
    "memory": ("spill", "narrow_access", "slow_math", "no_tensor_core"),
    "compute": ("no_tensor_core", "slow_math", "spill", "narrow_access"),
}


def advise(result: Result) -> str | None:
    if result.status == "wrong":
        return RIGHT_FIRST
    if result.status != "ok" or result.skipped:
        return None
    if result.time_us is None:
        return "Nothing was timed. Compile it for an architecture to see its registers and spills, or run it on a GPU."
    if result.is_disturbed or (result.conditions and not result.conditions.stable):
        return "The times did not settle, so measure again on a quieter device before acting on them."
    roof = next((each for each in result.roofs if each.basis == "measured"), result.roof) or Roof()
    percentage = result.pct_roofline if roof is result.roof else roof.pct
    bound = roof.bound or result.bound
    place = f"{bound}-bound at {percent(percentage)} of the {roof.basis} roof".capitalize() if percentage else None
    if percentage and percentage > ABOVE_ROOF_PCT and result.pct_datasheet and result.pct_datasheet <= 100:
        return f"{place}: it beats torch's own ops, so judge it by the datasheet's {percent(result.pct_datasheet)}."
    if percentage and percentage > ABOVE_ROOF_PCT:
        return f"{place}, which is more than the device has shown: check the {_count(bound)} before trusting it."
    if percentage and percentage >= AT_ROOF_PCT and not result.launch_bound:
        return f"{place}: {_at_roof(bound, roof, result)}"
    causes = list(islice(_causes(result), 1 if place else 2))
    if place and percentage:
        causes.insert(0, f"{place}, where it would take {duration(result.time_us * percentage / 100)}.")
    return " ".join(causes) or "Its work is not known, so there is no roof to judge it by: declare its bytes and FLOPs."


def _count(bound: str | None) -> str:
    return "count of bytes" if bound == "memory" else "count of FLOPs and the dtype"


def _at_roof(bound: str | None, roof: Roof, result: Result) -> str:
    if bound == "memory":
        return "only moving fewer bytes will help."
    if roof.dtype == "float32" and roof.unit == "matrix" and result.device and result.device.kind != "cpu":
        return "only fewer FLOPs or a faster unit will help, and this float32 matmul does not use TF32."
    return "only fewer FLOPs or a faster dtype will help."


def _compiler_findings(result: Result) -> Iterator[str]:
    """Those that bear on the roof that binds come first."""
    order = _FINDINGS_FIRST[result.bound or "memory"]
    found = [(kernel, each) for kernel in result.resources for each in kernel.findings]
    for kernel, finding in sorted(found, key=lambda pair: order.index(pair[1].kind)):
        yield f"In {kernel.name}, on line {finding.line}: {finding.message}"
    for kernel in result.resources:
        if kernel.spill_bytes and not kernel.findings:
            yield f"{kernel.name} spills {size(kernel.spill_bytes)} a thread: try smaller tiles or more warps."


def _causes(result: Result) -> Iterator[str]:
    """Yields the likely causes of a gap to the roof, most important first."""
    conditions, median = result.conditions, result.median_us
    assert conditions and median
    if result.launch_bound and result.host_us:
        yield (
            f"The host takes {duration(result.host_us)} to launch {duration(median)} of work, "
            "so fewer launches or a CUDA graph will help more than a faster kernel."
        )
    if conditions.floor_us and conditions.floor_us > median / 2:
        yield f"An empty kernel takes {duration(conditions.floor_us)}, so give it more work before judging it."
    if (conditions.page_faults or 0) >= MANY_FAULTS and (conditions.system_pct or 0) >= NOTABLE_SYSTEM_PCT:
        yield (
            f"Each call faults in {conditions.page_faults:,.0f} fresh pages, and {conditions.system_pct:.0f}% of its "
            "processor time is the system's: reuse memory, with out= or in place."
        )
    yield from _compiler_findings(result)
    if (result.ops or 0) > 1 and result.bytes and (result.allocated_bytes or 0) > result.bytes:
        yield (
            f"Its {result.ops} ops allocate {size(result.allocated_bytes or 0)}, where one fused kernel would move "
            f"{size(result.bytes)} in all: fuse them, or work in place."
        )
    if result.speedup_vs_ref and result.speedup_vs_ref < 1 / CLEARLY_SLOWER:
        yield f"The reference is {figure(1 / result.speedup_vs_ref)}× as fast on these inputs: trace what it runs."
    for kernel in result.resources:
        if kernel.occupancy is not None and kernel.occupancy <= LOW_OCCUPANCY and result.bound == "memory":
            yield (
                f"{kernel.name} has {kernel.occupancy:.0%} occupancy, limited by {kernel.limited_by}, "
                "which leaves few warps to hide the memory's latency."
            )
    if median < TINY_CPU_US and result.device and result.device.kind == "cpu":
        yield f"A call takes only {duration(median)}, Python and dispatch included: give it more work to judge it."
    if result.pct_roofline is not None:
        yield "Nothing measured here explains the gap: a profiler is the next step."
