"""The live GPU path, from what a worker would send: built traces, and real ones."""

import gzip
import json
from dataclasses import replace

import pytest

from rigs.timed import H100
from rigs.traces import PROFILES, Trace, needs_profiles, two_calls
from rooflens.model.trace import TraceResponse
from rooflens.present.terminal.trace import traces
from rooflens.profilers.kineto import reader
from rooflens.profilers.kineto.live import read_dispatch
from rooflens.service.hardware.roofs import Roofs
from rooflens.service.trace.run import fill
from rooflens.worker.protocol import TRACED_CALL, Traced, Work

KINDS = {"aten::mm": "work", "aten::t": "bookkeeping"}
GEMM = Work(flops=3 * 10**9, bytes=10**6, dtype="bfloat16")


async def answer(text, work=GEMM, log="", device=H100):
    sent = Traced(
        device, [], "cold", 14.0, text.replace('"call"', json.dumps(TRACED_CALL)), "", KINDS, log, [], work, [], False
    )
    found = TraceResponse("A @ B")
    await fill(found, read_dispatch(sent, "2026-01-01T00:00:00+00:00"), Roofs(None), None, {}, device)
    return found


def one_call(*durations, op="aten::mm"):
    trace = Trace()
    trace.annotation("call", 0, 100)
    trace.event("gpu_user_annotation", "call", 500, 90, 7)
    by = trace.op(op, 1, 50)
    for number, duration in enumerate(durations):
        launch = trace.launch(2 + number, by)
        if duration != "lost":
            trace.kernel(f"kernel{number}", duration, launch)
    return trace.text()


async def test_a_kernel_under_an_op_and_an_annotation_counts_once():
    assert (await answer(one_call(10))).total_duration_us == 10


async def test_the_flops_are_over_the_time_of_all_three_kernels():
    found = await answer(one_call(2, 7, 1))
    assert (found.total_duration_us, found.primary_kernel.name, found.roofline.tflops) == (10, "kernel1", 300)
    assert (found.hardware, found.roofline.bottleneck) == ("H100 SXM", "compute")
    assert found.roofline.pct_compute == pytest.approx(30.32, abs=0.01)


async def test_only_the_marked_calls_count_and_each_kernel_has_its_launch():
    found = await answer(two_calls().text())
    gemm, memset = found.kernels
    assert (gemm.library, gemm.launches, gemm.duration_us, gemm.op) == ("cuBLAS", 1, 10, "aten::mm")
    assert (gemm.grid, gemm.block, gemm.registers) == ([2, 1, 1], [128, 1, 1], 40)
    assert (memset.library, found.total_duration_us, found.runs) == ("runtime", 11.5, 2)
    assert all(
        part in traces(found) for part in ("aten::linear  [8, 16] [4, 16]", "▸ turing_sgemm", "128×1×1", "14.0 µs")
    )


@pytest.mark.parametrize(
    ("text", "more", "status", "cause"),
    [
        (one_call(), {}, "unavailable", "missing or blocked"),
        (one_call("lost"), {"log": "CUPTI_ERROR_INSUFFICIENT_PRIVILEGES (35)"}, "unavailable", "rented machine"),
        (
            one_call("lost"),
            {"log": "CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED"},
            "unavailable",
            "another profiler",
        ),
        (one_call(op="aten::t"), {"work": Work()}, "unavailable", "recorded nothing"),
        (one_call(5, "lost", 5), {}, "incomplete", "1 of 3 launches"),
        (one_call(5, None), {}, "incomplete", "no duration"),
        (one_call(0), {}, "incomplete", "no duration"),
        (one_call(), {"device": replace(H100, kind="mps")}, "unavailable", "Metal"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
async def test_missing_events_are_never_a_time(text, more, status, cause):
    found = await answer(text, **more)
    assert (found.status, found.exit_status, found.total_duration_us, found.roofline) == (status, 1, None, None)
    assert cause in found.message and cause in traces(found) and "Total" not in traces(found)


async def test_a_kernel_whose_launch_is_unseen_is_not_just_left_out():
    trace = two_calls()
    trace.event("kernel", "by_another_api", 620, 500, 7, correlation=99999)
    found = await answer(trace.text())
    assert (found.status, found.total_duration_us) == ("incomplete", None) and "how 1 of" in found.message


async def test_one_call_that_lost_an_event_does_not_void_the_others():
    trace = two_calls()
    trace.annotation("call", 300, 50)
    trace.launch(302, trace.op("aten::mm", 301, 9))
    found = await answer(trace.text())
    assert (found.status, found.total_duration_us, found.runs) == ("ok", 11.5, 2) and "1 of 3 calls" in found.notes[0]


async def test_a_view_launches_nothing_and_is_no_failure():
    found = await answer(one_call(op="aten::t"), Work(flops=0, bytes=0))
    assert (found.status, found.total_duration_us) == ("ok", None)


@needs_profiles
@pytest.mark.parametrize("name", ["h100_bert", "a100_triton", "mi300x_triton", "b200_eager", "amd_vllm_graph_decode"])
async def test_a_real_recording_as_one_call(name):
    path = PROFILES / f"kineto/{name}.json.gz"
    document, whole = json.loads(gzip.decompress(path.read_bytes())), reader.read(path)
    starts = [float(event["ts"]) for event in document["traceEvents"] if event.get("ph") == "X"]
    marked = {"ph": "X", "cat": "user_annotation", "name": TRACED_CALL, "pid": 0, "tid": 0}
    document["traceEvents"].append({**marked, "ts": int(min(starts)) - 9, "dur": int(max(starts) - min(starts)) + 99})
    found = await answer(json.dumps(document))
    ours = {each.name: (each.launches, each.library) for each in found.kernels if each.library != "runtime"}
    assert ours == {each.name: (each.launches, each.library) for each in whole.kernels}
    kernels_us = sum(each.duration_us for each in found.kernels if each.name in ours)
    assert kernels_us == pytest.approx(whole.total_kernel_ns / 1e3) and whole.kernels[0].name in traces(found)
