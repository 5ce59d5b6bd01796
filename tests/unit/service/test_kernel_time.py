"""Kernel time from the device's timestamps: on built traces, on real ones, and through a simulated GPU."""

import gzip
import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from rigs.paths import TESTS
from rigs.simulated_gpu import SimulatedGpu
from rigs.timed import H100
from rigs.traces import PROFILES, Trace, needs_profiles, two_calls
from rooflens.model.results import BenchReport
from rooflens.present.editor.hover import hover
from rooflens.present.export.markdown import to_markdown
from rooflens.present.headline import headline
from rooflens.profilers.kineto import reader
from rooflens.service.bench.measure import Measurer
from rooflens.service.hardware.roofs import Roofs
from rooflens.targets.transcript import Transcript
from rooflens.worker import protocol
from rooflens.worker.protocol import TRACED_CALL, ProfiledPass, Series, Stage
from rooflens.worker.timing import profiled_pass

CASE = protocol.Case("k", "k", 1, {})
MOVED_BYTES = 2_000_000


class NoCeilings:
    async def measure(self, job):
        return protocol.Ceilings([], {})


def series(median_us, clock="events"):
    return Series([median_us] * 12, [6.0] * 12, 1, 0, 0.0, clock, "tight", True, floor_us=3.3)


async def result_of(median_us, *profiled, clock="events"):
    timing = protocol.Timing(series(median_us, clock), None, "cold", False, False)
    measured = protocol.Measured(H100, [], protocol.Verdict(True), timing, protocol.Work(0, MOVED_BYTES), [])
    job = protocol.BenchJob(protocol.SourceTree("/", "/"), protocol.CaseSelector("/k.py"))
    transcript = Transcript([measured, Stage(protocol.PROFILING), *profiled])
    return await Measurer(NoCeilings(), Roofs(None)).result(CASE, job, transcript)


def calls(*each_call):
    """Each call is a list of (start, duration, stream), after a flush with the same name as its kernels."""
    trace = Trace()
    for number, kernels in enumerate(each_call):
        began = 1000 * number
        trace.kernel("fill", 54, trace.launch(began + 1))["ts"] = began + 60  # it runs while the host is in the call
        trace.annotation(TRACED_CALL, began + 10, 100)
        for position, (start, duration, stream) in enumerate(kernels):
            launch = trace.launch(began + 20 + position, tid=stream)
            if duration is not None:
                trace.kernel("fill", duration, launch).update(ts=began + 300 + start, tid=stream)
    return ProfiledPass(trace.text(), "")


async def test_the_lens_and_the_rates_use_a_kernel_time_that_the_events_bear_out():
    result = await result_of(3.68, calls(*[[(0, 1.34, 7)]] * 3))
    assert (result.kernel_us, result.median_us, result.rates_from) == (1.34, 3.68, "kernel_us")
    assert result.gbps == pytest.approx(MOVED_BYTES / 1340) and result.pct_roofline == pytest.approx(44.5, abs=0.1)
    assert headline([result]).startswith("correct · 1.34 µs kernel · 45% of roofline") and not any(
        "empty" in n for n in result.notes
    )
    assert "**Kernel time:** 1.34 µs" in hover([result], None) and "**Median:** 3.68 µs" in hover([result], None)
    assert "3.68 µs" in to_markdown(BenchReport([result]))  # beside a baseline's median


async def test_it_runs_from_the_first_start_to_the_last_end_over_all_streams():
    assert (await result_of(20, calls([(0, 10, 7), (2, 16, 8), (11, 3, 7)]))).kernel_us == 18


@pytest.mark.parametrize(("median_us", "clock"), [(100, "events"), (30, "events"), (52, "host")])
async def test_a_kernel_time_that_the_events_do_not_bear_out_is_shown_and_not_used(median_us, clock):
    result = await result_of(median_us, calls([(0, 50, 7)]), clock=clock)
    assert (result.kernel_us, result.rates_from, result.gbps) == (50, "median_us", MOVED_BYTES / median_us / 1e3)
    assert any("do not bear out" in note for note in result.notes) == (clock == "events")


async def test_events_that_missed_another_streams_work_give_no_time():
    profiled = calls([(0, 200, 8), (400, 2, 7)])
    missed = await result_of(4, profiled)
    assert (missed.correct, missed.median_us, missed.gbps) == (True, None, None)
    assert "200 µs of work on a stream" in missed.message
    assert (await result_of(190, profiled)).median_us == 190


async def test_a_call_with_a_lost_event_is_left_out():
    whole, partial = [(0, 4, 7), (5, 4, 7)], [(0, 4, 7), (5, None, 7)]
    assert (await result_of(11, calls(whole, partial, whole))).kernel_us == 9


@pytest.mark.parametrize(
    ("profiled", "reason"),
    [
        ([], "crashed or did not finish"),
        ([ProfiledPass(None, "RuntimeError: no kineto")], "no kineto"),
        ([ProfiledPass("{", "")], "The profiler's trace"),
        ([replace(calls([(0, None, 7)]), log="CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED")], "such as nsys"),
        ([calls([(0, 4, 7)], [(0, None, 7)], [(0, 0, 7)])], "lost events of 2 of 3 calls"),
    ],
)
async def test_with_no_profiler_the_result_is_the_events_with_the_reason(profiled, reason):
    result = await result_of(6.7, *profiled)
    assert (result.status, result.kernel_us, result.gbps) == ("ok", None, MOVED_BYTES / 6.7 / 1e3)
    assert any("no kernel time" in note and reason in note for note in result.notes)


async def test_a_baselines_share_of_the_roof_by_another_clock_is_not_shown_beside_it():
    result, before = await result_of(3.68, calls([(0, 1.34, 7)])), await result_of(3.7)
    result.baseline = before.as_baseline("best")
    assert f"{before.pct_roofline:.0f}%" not in hover([result], None).replace("100%", "")


def spans_ns(text, window):
    spans, unplaced = reader.read_spans(text, window)
    return [span and span.ns for span in spans], unplaced


def test_a_copy_is_part_of_the_call():
    assert spans_ns(two_calls().text(), "call") == ([12_000, 12_000], 0)


def test_a_trace_recorded_on_an_h100():
    text = gzip.decompress((TESTS / "recorded/h100/strided_copy.pt.trace.json.gz").read_bytes()).decode()
    durations = [e["dur"] * 1e3 for e in json.loads(text)["traceEvents"] if e.get("cat") == "kernel"]
    assert spans_ns(text, "every_sixteenth") == (pytest.approx(durations), 0)


@needs_profiles
@pytest.mark.parametrize("name", ["h100_bert", "mi300x_triton", "amd_vllm_graph_decode"])
def test_a_real_trace_as_one_call(name):
    trace = json.loads(gzip.decompress((PROFILES / f"kineto/{name}.json.gz").read_bytes()))
    events = [each for each in trace["traceEvents"] if each.get("ph") == "X"]
    on_device = [each for each in events if each.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset")]
    began = min(each["ts"] for each in events)
    trace["traceEvents"].append({"ph": "X", "cat": "user_annotation", "name": "all", "ts": began - 1, "dur": 1e10})
    span_us = max(each["ts"] + each["dur"] for each in on_device) - min(each["ts"] for each in on_device)
    assert spans_ns(json.dumps(trace), "all")[0] == [pytest.approx(1e3 * span_us, abs=10)]


def test_each_profiled_call_has_the_cache_conditions_of_a_timed_one(monkeypatch, tmp_path):
    gpu = SimulatedGpu(monkeypatch)
    monkeypatch.setattr(gpu.device, "profiler_activities", list)  # the real profiler then records the host alone
    launch_us = [6]
    call = lambda: (gpu.log.append("call"), gpu.launch(4, host_us=launch_us[0]))  # noqa: E731
    timer = gpu.device.timer(call, lambda: gpu.log.append("restore"), cold=True)
    gpu.log.clear()
    profiled = profiled_pass.record(timer, series(4.0), str(tmp_path))
    assert gpu.log == ["restore", "flush", "call"] * (len(gpu.log) // 3)
    assert reader.read_spans(profiled.export, TRACED_CALL) == ([None] * profiled_pass.MOST_CALLS, 0)

    assert not profiled_pass.has_slowed_launches(timer, series(4.0))
    launch_us[0] = 9
    assert profiled_pass.has_slowed_launches(timer, series(4.0))


@pytest.mark.parametrize(("call_us", "rests"), [(4, True), (200, False)])
def test_a_call_that_may_reach_the_power_limit_gets_no_rest_before_it_is_profiled(
    monkeypatch, tmp_path, call_us, rests
):
    gpu, slept = SimulatedGpu(monkeypatch), []
    monkeypatch.setattr(gpu.device, "profiler_activities", list)
    monkeypatch.setattr(profiled_pass, "time", SimpleNamespace(perf_counter=lambda: gpu.now / 1e6, sleep=slept.append))
    timer = gpu.device.timer(lambda: gpu.launch(call_us, host_us=6), None, cold=True)
    profiled_pass.record(timer, series(call_us), str(tmp_path))
    assert (slept[0] > 0) == rests
