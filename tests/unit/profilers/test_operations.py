"""From a trace's events to its summary, its rows and its advice."""

import gc
import random
from types import SimpleNamespace

import pytest
import torch
import torch.utils.checkpoint

from rigs.traces import Trace
from rooflens.analysis.operations import advice
from rooflens.analysis.operations.fusion import find_runs
from rooflens.analysis.operations.rows import find_rows, ops_to_count
from rooflens.model.operations import Operation, SourceLine
from rooflens.model.profile_responses import ProfileResponse
from rooflens.present.page.views import render_profile
from rooflens.present.terminal.profile import analysis
from rooflens.profilers.kineto.events import Events
from rooflens.profilers.kineto.reader import read_text
from rooflens.service.hardware.roofs import load_table
from rooflens.service.profile.result import add_profile
from rooflens.service.report.contents import ProfileEntry
from rooflens.worker.protocol import RECORDING_FORMAT, RECORDING_KEY
from rooflens.worker.trace_ops.counting import count_recorded

MATRICES = [[64, 64], [64, 64]]


class Program(Trace):
    """Ops that follow one another, each with one kernel."""

    time = 0

    def run(self, name, shapes, kernel="k", us=10, gap=1, dtype="float", **options):
        op = self.op(f"aten::{name}", self.time, 0.5, shapes=shapes)
        op["args"]["Input type"] = [dtype] * len(shapes)
        self.kernel(kernel, us, self.launch(self.time, op), **options)["ts"] = self.time + 5
        self.time += us + gap
        return op


def analysed(trace, with_torch=True, card="H100"):
    answer, profile = ProfileResponse(), read_text(trace.text())
    add_profile(answer, profile)
    tree = profile.op_tree
    counts = {op: count_recorded(tree.ops[op]) for op in ops_to_count(tree)} if tree and with_torch else {}
    rows = find_rows(tree, counts) if tree else []
    answer.advice += advice.of_rows(rows, find_runs(tree, rows), load_table().named(card), tree.on_host) if tree else []
    return answer, rows


def kinds(trace, **options):
    return {each.kind: each for each in analysed(trace, **options)[0].advice}


def test_the_summary_splits_each_devices_time_and_hides_overlapped_communication():
    trace = Trace(deviceProperties=[{"id": n, "name": "Test GPU"} for n in range(2)])
    work = [(0, "gemm", 0, 60), (0, "ncclDevKernel_AllReduce", 40, 40), (1, "gemm", 0, 10), (1, "Memcpy HtoD", 90, 10)]
    for device, name, start, us in work:
        trace.event("gpu_memcpy" if "cpy" in name else "kernel", name, start, us, device=device)
    answer = analysed(trace)[0]
    assert (answer.span_ns, answer.busy_ns) == (100_000, 90_000)
    assert [list(each.by_kind().values()) for each in answer.timelines] == [
        [60_000, 0, 20_000, 0],
        [10_000, 0, 0, 10_000],
    ]
    assert answer.summary.startswith(
        "On average, each of 2 GPUs is busy for 50% of 100 µs: 35.0 µs of compute, 10.0 µs of comm"
    )


@pytest.mark.parametrize("with_torch", [True, False])
def test_an_op_keeps_the_kernels_of_the_ops_inside_it(with_torch):
    trace = Trace()
    trace.op("aten::linear", 0, 50, shapes=[*MATRICES, [64]])
    outer = trace.op("aten::mm", 1, 40, shapes=MATRICES)
    trace.kernel("copy", 3, trace.launch(3, trace.op("aten::copy_", 2, 5, shapes=MATRICES)))
    trace.kernel("gemm", 10, trace.launch(20, outer))
    trace.kernel("my_triton_kernel", 7, trace.launch(60))
    rows = analysed(trace, with_torch)[1]
    assert [(row.op.name, row.calls, row.total_ns) for row in rows] == [
        ("aten::mm", 1, 13_000),
        ("my_triton_kernel", 1, 7000),
    ]
    assert [row.count.work and row.count.work.flops for row in rows] == [2 * 64**3 if with_torch else None, None]


def test_under_autocast_the_inner_call_is_counted():
    trace = Trace()
    trace.op("aten::mm", 0, 50, shapes=MATRICES)
    inner = trace.op("aten::mm", 10, 20, shapes=MATRICES)
    inner["args"]["Input type"] = ["c10::Half"] * 2
    trace.kernel("gemm", 10, trace.launch(12, inner))
    (row,) = analysed(trace)[1]
    assert (row.count.work.dtype, row.count.work.bytes) == ("float16", 3 * 2 * 64 * 64)


@pytest.mark.parametrize("fault", ["lost", "upload", "upload on ROCm"])
def test_calls_that_a_roof_does_not_describe_get_a_row_of_their_own(fault):
    trace = Program()
    trace.run("clone", [[4096]])
    op = trace.run("clone", [[4096]])
    launch = trace.launch(op["ts"], op, "cudaLaunchKernel" if fault == "lost" else "hipMemcpyAsync")
    if fault != "lost":
        trace.kernel("Memcpy HtoD" if fault == "upload" else "Memcpy DtoD", 90, launch, "gpu_memcpy")
        launch["args"]["kind"] = "1" if "ROCm" in fault else "3"
    assert sorted((row.calls, row.count.work is None, bool(row.note)) for row in analysed(trace)[1]) == [
        (1, False, False),
        (1, True, True),
    ]


def test_launches_with_no_events_leave_the_totals_unknown():
    trace = Trace()
    trace.launch(2, trace.op("aten::mm", 1, 5, shapes=MATRICES))
    answer, rows = analysed(trace)
    assert (answer.total_kernel_ns, answer.busy_ns, rows) == (None, None, []) and "unknown" in answer.summary


@pytest.mark.parametrize(
    ("sizes", "note"), [([64] * 8, None), ([64] * 4 + [48] * 4, "448 of 512"), ([64] * 7 + [0], "448 of 512")]
)
def test_graph_replays_lead_the_summary_and_lost_kernels_get_a_note(sizes, note):
    trace = Trace()
    for replay, size in enumerate(sizes):
        launch = trace.launch(1000 * replay, api="cudaGraphLaunch")
        for node in range(size):
            trace.kernel(f"k{node % 4}", 10, launch)["ts"] += 10 * node
    answer = analysed(trace)[0]
    assert "in 8 graph launches" in answer.summary and answer.graph_ns == 10_000 * sum(sizes) and not answer.advice
    assert [note in each for each in answer.notes if "graph" in each] == [True] * bool(note)


@pytest.mark.parametrize(("us", "gap", "is_bound"), [(3, 40, True), (300, 1, False), (3, 1, False), (3, 5000, False)])
def test_launch_bound_stretches(us, gap, is_bound):
    trace = Program()
    for _ in range(30):
        trace.run("mm", MATRICES, us=us, gap=gap)
    found = kinds(trace).get("launch_bound")
    assert (found and (found.total_ns, "30 launches" in found.message)) == ((29 * 40_000, True) if is_bound else None)


@pytest.mark.parametrize("is_whole_program", [True, False])
def test_the_waits_that_we_add_after_a_kernels_calls_are_not_launch_bound(is_whole_program):
    trace = Program(**{RECORDING_KEY: {"format": RECORDING_FORMAT, "whole_program": is_whole_program}})
    for _ in range(30):
        trace.run("mm", MATRICES, us=3, gap=40)
    answer = analysed(trace)[0]
    assert any(each.kind == "launch_bound" for each in answer.advice) == is_whole_program
    assert any("which Rooflens adds" in note for note in answer.notes) != is_whole_program


def test_a_traces_columns_are_freed_without_a_collection():
    trace = Program()
    trace.event("python_function", "model.py(3): forward", 0, 45)
    trace.run("mm", MATRICES)
    gc.collect()
    gc.disable()
    try:
        assert read_text(trace.text()).op_tree.lines
        assert not any(type(each) is Events for each in gc.get_objects())
    finally:
        gc.enable()


def test_elementwise_runs_end_at_other_work_and_at_other_sizes():
    trace, size = Program(), [1000, 100]
    for _ in range(5):
        trace.run("sin", [size])
        trace.op("aten::view", trace.time - 0.4, 0.1, shapes=[size])
        trace.run("mul", [size, size])
        trace.run("relu_", [size])
        trace.run("cos", [[999]])
        trace.kernel("my_triton_kernel", 1, trace.launch(trace.time - 2))
        trace.run("cos", [[999]])
    (found,) = [each for each in analysed(trace)[0].advice if each.kind == "fusion"]
    assert (found.saved_bytes, found.total_ns, len(found.operations)) == (5 * 2 * 2 * 400_000, 150_000, 3)


@pytest.mark.parametrize(
    ("shapes", "padded"),
    [
        ([[141, 512], [512, 1024]], None),
        ([[128, 512], [512, 1001]], "1,008"),
        ([[128, 50], [50, 64]], "56"),
        ([[1, 512], [512, 1001]], None),
    ],
)
def test_only_a_contiguous_dimension_needs_aligning(shapes, padded):
    trace = Program()
    trace.run("mm", shapes, dtype="c10::Half")["args"]["Input Strides"] = [[shape[1], 1] for shape in shapes]
    found = kinds(trace).get("alignment")
    assert (found and found.message.rstrip(".").split()[-1]) == padded


@pytest.mark.parametrize(
    ("kernel", "dtype", "is_advised"),
    [
        ("ampere_sgemm_128x64_tn", "float32", True),
        ("sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_tilesize128x128x8_stage3_warpsize2x2x1_ffma_aligna4", "float32", True),
        ("sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n_tilesize128x128x32", "tf32", False),
        ("cutlass_80_tensorop_s1688gemm_128x128_16x5_tn_align4", "tf32", False),
        ("something_new", "tf32", False),
    ],
)
def test_a_float32_matmuls_unit_comes_from_its_kernel(kernel, dtype, is_advised):
    trace = Program()
    trace.run("mm", MATRICES, kernel)
    answer, (row,) = analysed(trace)
    assert (row.count.work.dtype, bool(row.note)) == (dtype, kernel == "something_new")
    assert [kernel[:40] in each.message and "TF32" in each.message for each in answer.advice] == [True] * is_advised


@pytest.mark.parametrize(("key", "calls"), [({}, 6), ({"rooflens": {"format": 1, "whole_program": True}}, 3)])
@pytest.mark.parametrize("mark", ["Optimizer.step#SGD.step", "iteration {}"])
def test_only_a_whole_program_loses_its_set_up_and_warm_up(key, calls, mark):
    trace = Program(**key)
    for step in range(6):
        trace.run("mm", MATRICES, gap=500 if step == 2 else 5)  # the third still compiles
        trace.annotation(mark.format(step), trace.time - 2, 1)
    answer, (row,) = analysed(trace)
    assert (row.calls, len(answer.timelines[0].steps), answer.kernel_launches) == (calls, calls, 6)


def test_a_program_that_captures_a_graph_is_judged_by_its_replays():
    trace = Program(rooflens={"format": 1, "whole_program": True})
    for _ in range(3):
        trace.run("mm", MATRICES)
        trace.annotation("Optimizer.step#SGD.step", trace.time - 2, 1)
    for at, api in enumerate(["cudaStreamBeginCapture", "cudaLaunchKernel", "cudaStreamEndCapture"], 100):
        trace.launch(at, api=api)
    for replay in range(5):
        trace.kernel("triton_poi_fused_add_all_reduce_0", 90, trace.launch(200 + 100 * replay, api="cudaGraphLaunch"))
    answer = analysed(trace)[0]
    assert (answer.busy_ns, answer.timelines[0].graph_ns, answer.graph_launches) == (450_000, 450_000, 5)
    assert not any("no event" in note for note in answer.notes)


def test_a_call_that_checkpointing_cuts_short_is_not_averaged_in(tmp_path):
    layers, x = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(2))), torch.ones(8, 8, requires_grad=True)
    with torch.profiler.profile(record_shapes=True) as profiler:
        torch.utils.checkpoint.checkpoint(layers, x, use_reentrant=False).sum().backward()
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    rows = [
        row
        for row in analysed(SimpleNamespace(text=(tmp_path / "trace.json").read_text))[1]
        if row.op.name == "aten::addmm"
    ]
    assert sorted((row.calls, row.count.work is not None) for row in rows) == [(1, False), (3, True)]


def test_a_backward_op_leads_to_its_forward_line_through_libraries():
    trace = Program()
    for depth, name in enumerate(
        ["train.py(3): main", "/env/site-packages/zoo/net.py(40): forward", "torch/nn/x.py(1): f"]
    ):
        trace.event("python_function", name, depth - 9, 20 - 2 * depth)
    trace.run("relu", [[8]])["args"]["Sequence number"] = 7
    trace.time = 100
    trace.event("cpu_op", "ReluBackward0", 99, 5, **{"Sequence number": 7, "Fwd thread id": 1})
    trace.run("neg", [[8]])
    place = SourceLine("/env/site-packages/zoo/net.py", 40, "forward"), SourceLine("train.py", 3, "main")
    assert [list(row.places) for row in analysed(trace)[1]] == [[place], [place]]


ODD = [
    None,
    -1,
    0,
    1.5,
    1 << 70,
    "",
    "x",
    "[1, 2",
    [],
    [[]],
    [[[2]], 3],
    [[1], [[1]]],
    ["float"],
    ["TensorList"] * 2,
    {},
]
FIELDS = [
    "Input Dims",
    "Input type",
    "Input Strides",
    "Concrete Inputs",
    "Sequence number",
    "device",
    "kind",
    "graph id",
]


@pytest.mark.parametrize("on_host", [False, True])
def test_damaged_arguments_and_times_still_give_rows_that_can_be_shown(on_host):
    chance = random.Random(0)
    for _ in range(100):
        trace = Program()
        for name in ("mm", "add", "cat", "relu"):
            trace.run(name, MATRICES, "sgemm")
        trace.events = [each for each in trace.events if each["cat"] == "cpu_op" or not on_host]
        for event in chance.choices(trace.events, k=3):
            event["args"][chance.choice(FIELDS)] = chance.choice(ODD)
        chance.choice(trace.events)[chance.choice(["ts", "dur"])] = chance.choice([0, -5, None, 1e15])
        answer, rows = analysed(trace)
        answer.operations = [
            Operation(row.op.name, row.op.shapes, row.op.dtypes, row.calls, row.total_ns) for row in rows
        ]
        assert all(row.calls > 0 and row.total_ns >= 0 for row in rows)
        assert analysis(answer).startswith(answer.summary[:20]) and "<h1>t</h1>" in render_profile(
            ProfileEntry("t", answer)
        )
