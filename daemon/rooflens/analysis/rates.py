"""A trace's achieved rates, beside those of its roof."""

from __future__ import annotations

from rooflens.analysis.roofline import Placement
from rooflens.model.trace import Rates
from rooflens.worker.protocol import Work


def rates(work: Work, microseconds: float, placement: Placement) -> Rates | None:
    tflops = work.flops / microseconds / 1e6 if work.flops else None
    gbps = work.bytes / microseconds / 1e3 if work.bytes else None
    if not (tflops or gbps):
        return None
    found = Rates(tflops, gbps, work.flops / work.bytes if work.flops is not None and work.bytes else None)
    if placement.roofs:
        roof = placement.roofs[0]
        found.peak_tflops, found.peak_gbps = roof.tflops, roof.gbps
        found.pct_compute = 100 * tflops / roof.tflops if tflops and roof.tflops else None
        found.pct_memory = 100 * gbps / roof.gbps if gbps and roof.gbps else None
        found.pct_roofline, found.bottleneck = roof.pct, roof.bound
        found.basis, found.roofs = roof.basis, placement.roofs
    return found
