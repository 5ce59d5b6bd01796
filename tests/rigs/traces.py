"""Small torch.profiler traces: built event by event for GPUs, and recorded for the CPU."""

import json
import subprocess
import sys

import pytest

from rigs.paths import SHARED

PROFILES = SHARED / "profiles"
needs_profiles = pytest.mark.skipif(not PROFILES.is_dir(), reason="the real profiles in ../shared/profiles are absent")


class Trace:
    """Times are in microseconds. Each method returns its event, for a test to change."""

    def __init__(self, **metadata):
        self.metadata = {"schemaVersion": 1, "deviceProperties": [{"id": 0, "name": "Test GPU"}], **metadata}
        self.events = []

    def event(self, category, name, ts, dur, tid=1, **args):
        self.events.append(
            {"ph": "X", "cat": category, "name": name, "pid": 1, "tid": tid, "ts": ts, "dur": dur, "args": args}
        )
        return self.events[-1]

    def op(self, name, ts, dur, tid=1, shapes=None, category="cpu_op"):
        inputs = {"Input Dims": shapes, "Input type": ["float"] * len(shapes)} if shapes else {}
        return self.event(category, name, ts, dur, tid, **{"External id": len(self.events) + 1}, **inputs)

    def annotation(self, name, ts, dur, tid=1):
        return self.op(name, ts, dur, tid, category="user_annotation")

    def launch(self, ts, by=None, api="cudaLaunchKernel", tid=1):
        category = "cuda_runtime" if api.startswith(("cuda", "hip")) else "cuda_driver"
        link = {"External id": by["args"]["External id"]} if by else {}
        return self.event(category, api, ts, 1, tid, correlation=len(self.events) + 1000, **link)

    def kernel(self, name, dur, launch, category="kernel", **args):
        return self.event(category, name, launch["ts"] + 500, dur, 7, device=0, **launch["args"], **args)

    def text(self, **options):
        return json.dumps({**self.metadata, "traceEvents": self.events}, **options)


def two_calls():
    """Warm-up, then two measured calls of a linear layer with a cache flush before each."""
    trace = Trace()
    trace.kernel("warm_up", 99, trace.launch(2, trace.op("aten::addmm", 1, 5)))
    for start in (100, 200):
        trace.kernel("flush", 70, trace.launch(start - 9, trace.op("aten::zero_", start - 10, 5)))
        trace.annotation("call", start, 50)
        trace.event("gpu_user_annotation", "call", start + 500, 40, 7)
        trace.event("python_function", "model.py(3): forward", start + 1, 45)
        trace.op("aten::linear", start + 2, 40, shapes=[[8, 16], [4, 16]])
        trace.op("aten::t", start + 3, 2, shapes=[[4, 16]])
        trace.annotation("inner", start + 6, 30)
        mm = trace.op("aten::mm", start + 7, 20, shapes=[[8, 16], [16, 4]])
        trace.kernel("Memset (Device)", 1.5, trace.launch(start + 8, mm, "cudaMemsetAsync"), "gpu_memset", bytes=64)
        configuration = {"grid": [2, 1, 1], "block": [128, 1, 1], "registers per thread": 40, "shared memory": 0}
        trace.kernel("turing_sgemm_128x64_tn", 10, trace.launch(start + 10, mm), **configuration)
    return trace


_RECORD = """
import sys, torch
from torch.profiler import ProfilerActivity, profile, record_function
x, w = torch.ones(8, 16), torch.ones(4, 16, requires_grad=True)
with profile(activities=[ProfilerActivity.CPU], record_shapes=True, with_stack=True) as recording:
    for _ in range(3):
        x.zero_()
        with record_function("call"):
            torch.nn.functional.linear(torch.cat([x, x]), w).sum().backward()
recording.export_chrome_trace(sys.argv[1])
"""


def record_on_cpu(path):
    subprocess.run([sys.executable, "-c", _RECORD, str(path)], check=True, capture_output=True, timeout=300)
    return path
