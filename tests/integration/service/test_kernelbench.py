"""KernelBench files, unedited, through real workers."""

import pytest

from rigs.kernelbench import LAYERS, PROBLEM, RIGHT, WRONG, solution
from rigs.kernels import kernel
from rigs.versions import SPIN, commit, verdict, write
from rooflens.errors import CannotRun
from rooflens.service.requests import BenchRequest, CompileRequest, RecordRequest, TraceRequest

SWAPPED = "\n".join(reversed(LAYERS.split("\n")))
TRITON = """
import torch, triton, triton.language as tl
from torch import nn

@triton.jit
def squash(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.sigmoid(2 * tl.load(x + at, mask=at < n)) - 1, mask=at < n)
"""
LAUNCH = "h = self.up(x)\ny = torch.empty_like(h)\nsquash[(triton.cdiv(h.numel(), 128),)](h, y, h.numel(), 128)\nreturn self.down(y)"


@pytest.fixture
def run(bench, tmp_path):
    def run(text, problem=PROBLEM, **fields):
        write(tmp_path, {"solution.py": text, "problems/1_mlp.py": problem})
        fields = {"problem": tmp_path / "problems/1_mlp.py", **fields}
        return bench.handle(BenchRequest, paths=[tmp_path / "solution.py"], **fields).results

    return run


def test_a_solution_is_checked_timed_and_counted(run, tmp_path):
    (result,) = run(solution())
    assert (result.name, result.correct, result.problem) == ("ModelNew", True, str(tmp_path / "problems/1_mlp.py"))
    assert result.inputs == ["x: float32[8, 16]"] and result.speedup_vs_ref and result.pct_roofline
    assert result.matmul_flops == 2 * 2 * 8 * 16 * 32
    assert result.bytes == 4 * (2 * 8 * 16 + 2 * 16 * 32 + 16 + 32)


def test_a_problem_alone_gives_the_figures_to_beat(bench):
    result = bench(PROBLEM)
    assert (result.name, result.status, result.correct, result.problem) == ("Model", "ok", None, None)
    assert result.median_us and result.pct_roofline and "to beat" in result.message


@pytest.mark.parametrize(
    "text",
    [
        PROBLEM + solution(),
        PROBLEM + "class ModelNew(Model): pass\n",
        solution(setup="from mlp import *"),
        solution(setup="from mlp import Model, get_inputs, get_init_inputs, nn, torch"),
    ],
    ids=["same file", "subclass", "star import", "import"],
)
def test_the_problem_may_be_in_the_file_or_imported(bench, tmp_path, text):
    write(tmp_path, {"mlp.py": PROBLEM})
    result = bench(text, sweep="width=4")
    assert result.correct and result.inputs == ["x: float32[8, 4]"]


def test_a_solution_may_lean_on_its_problems_names_and_share_its_file_name(bench, tmp_path):
    write(tmp_path, {"problems/mlp.py": PROBLEM})
    text = solution("assert len(x) == rows\n" + RIGHT, setup="")
    assert bench(text, path="mine/mlp.py", problem=tmp_path / "problems/mlp.py", sweep="rows=3").correct


@pytest.mark.parametrize(
    "text",
    [
        solution(WRONG),
        solution("return torch.tanh(self.up(x)) @ self.down.weight.T"),
        solution(layers=LAYERS.replace("(hidden, width)", "(hidden, width, bias=False)")),
        solution(WRONG, SWAPPED),
        solution("return torch.zeros_like(x)", "pass"),
        solution("self.kept = getattr(self, 'kept', None) or [self.down(self.up(x).tanh())]\nreturn self.kept[0]"),
        solution("return x.zero_()"),
        solution("return self.down((x @ self.w + self.b).sigmoid())", f"{LAYERS}\nself.w, self.b = self.up.weight.T.contiguous(), self.up.bias\ndel self.up"),
    ],
    ids=["activation", "bias unused", "bias missing", "other order", "zeros", "cached", "input zeroed", "transposed"],
)  # fmt: skip
def test_a_wrong_solution_is_caught(run, text):
    (result,) = run(text)
    assert (result.status, result.speedup_vs_ref) == ("wrong", None)


def test_weights_are_copied_when_seeding_gives_others(run):
    (result,) = run(solution(layers=SWAPPED))
    assert result.correct and any("Model's were copied" in note for note in result.notes)


def test_weights_that_a_solution_folds_are_left_alone(run):
    folded = f"{LAYERS}\nself.up.weight.data *= 2\nself.up.bias.data *= 2"
    (result,) = run(solution("return self.down(2 * torch.sigmoid(self.up(x)) - 1)", folded))
    assert result.correct and not any("copied" in note for note in result.notes)


def test_weights_that_cannot_be_matched_prove_nothing(run):
    own = "self.w = nn.Parameter(torch.randn(width + 1, hidden))\nself.down = nn.Linear(hidden, width)"
    (result,) = run(solution("return self.down((x @ self.w[:-1] + self.w[-1]).tanh())", own))
    assert (result.status, result.correct) == ("ok", None) and "ModelNew's w could not be matched" in result.message


def test_dropout_and_batch_norm_run_in_training_mode_with_no_gradients(run):
    problem = PROBLEM.replace("torch.tanh(self.up(x))", "nn.functional.dropout(self.up(x), 0.5, self.training)")
    forward = (
        "assert self.training and not torch.is_grad_enabled()\nreturn self.down(nn.functional.dropout(self.up(x)))"
    )
    assert run(solution(forward), problem)[0].correct


def test_a_sweep_replaces_sizes_and_derived_ones_follow(run):
    text = solution(
        "assert self.up.out_features == 2 * width\n" + RIGHT, setup="import torch\nfrom torch import nn\nwidth = 16"
    )
    results = run(text, sweep=["width=4,8", "rows=3"])
    assert [(each.params, each.correct, each.matmul_flops) for each in results] == [
        ({"width": width, "rows": 3}, True, 8 * 3 * width**2) for width in (4, 8)
    ]


@pytest.mark.parametrize(
    ("sizes", "sweep", "shape"),
    [
        ("a, b = 5, 6\nshape = (a, b)", "b=2", [5, 2]),
        ("a = b = 5\nshape = (a, b)", "a=2", [2, 5]),
        ("a: int = 5; b = a + 1\nshape = (a, b)", "a=2", [2, 3]),
        ("if True:\n    a = 5\nshape = (a,)", "a=1K", [1024]),
        ("shape = (4096,)", "shape=7", [7]),
        ("shape = (64, 64)", "shape=(2,3)", [2, 3]),
    ],
)
def test_sizes_in_each_form(bench, sizes, sweep, shape):
    text = f"import torch\nclass Model(torch.nn.ReLU): pass\n{sizes}\ndef get_inputs(): return [torch.rand(*shape)]\n"
    assert bench(text, sweep=sweep).inputs == [f"input: float32{shape}"]


def test_a_size_that_the_problem_lacks_is_refused_and_changes_nothing(run):
    text = solution("assert BLOCK == 1\nprint('ran')\n" + RIGHT, setup="import torch\nfrom torch import nn\nBLOCK = 1")
    with pytest.raises(CannotRun, match="--sweep BLOCK had no effect"):
        run(text, sweep=["BLOCK=2,3", "rows=2,3"])


@pytest.mark.parametrize(
    ("text", "problem", "said"),
    [
        (solution(parameters="width"), PROBLEM, "ModelNew(width) cannot take the 2 arguments that get_init_inputs() returns. Give it the same parameters as the problem's, (width, hidden)"),
        ("import torch\nclass ModelNew(torch.nn.Module): pass\n", PROBLEM, "ModelNew() cannot take the 2 arguments"),
        (solution(inputs="x, y"), PROBLEM, "ModelNew.forward(x, y) cannot take the 1 argument that get_inputs() returns"),
        (solution().replace("def forward", "def run"), PROBLEM, "has no forward method"),
        (solution().replace("super()", "super(Model, self)"), PROBLEM, "still has the old name"),
        (solution(), PROBLEM.replace("class Model", "class Net"), "1_mlp.py does not define Model. Name the KernelBench problem"),
        (solution(), PROBLEM.replace("rows = 8", "rows = 2**40"), "The problem's sizes are rows=1099511627776, width=16, hidden=32. Reduce them, as in --sweep rows="),
        (solution(), PROBLEM.replace("width = 16", "width = 2**20"), "The weights are too large for cpu"),
        (solution("return x.new_ones(2**42)"), PROBLEM, "as in --sweep hidden=2"),
    ],
    ids=range(9),
)  # fmt: skip
def test_a_mismatch_says_what_to_do(run, text, problem, said):
    (result,) = run(text, problem)
    assert result.status == "error" and said in result.message


def test_a_missing_problem_says_what_to_do(bench):
    for problem, said in [(None, "no problem to check it against"), ("gone.py", "no file"), ("k.py", "get_inputs")]:
        with pytest.raises(CannotRun, match=f"{said}.*--problem FILE"):
            bench(solution(), problem=problem)


def test_what_a_run_of_a_folder_or_a_mixed_file_skips(bench, tmp_path):
    write(tmp_path, {"a.py": solution(), "b.py": PROBLEM + kernel("0", "return x"), "c.py": PROBLEM})
    report = bench.handle(BenchRequest, paths=[tmp_path])
    assert [each.name for each in report.results] == ["k"]
    assert [(each.name, each.path[-4:]) for each in report.skipped] == [
        ("ModelNew", "a.py"),
        ("Model", "b.py"),
        ("Model", "c.py"),
    ]
    write(tmp_path, {"level1/1.py": PROBLEM, "level1/2.py": PROBLEM})
    assert len(bench.handle(BenchRequest, paths=[tmp_path / "level1"]).results) == 2
    assert bench(PROBLEM, path="b.py", name="Model").name == "Model"
    with pytest.raises(CannotRun, match="--problem had no effect"):
        bench(PROBLEM, path="c.py", problem=tmp_path / "c.py")


def test_an_edit_is_paired_with_its_baseline_and_other_sizes_are_not(run, tmp_path):
    def taking(microseconds):
        return solution(f"spin({microseconds})\n{RIGHT}", setup="import time, torch\nfrom torch import nn" + SPIN)

    assert run(taking(200), sweep="rows=4")[0].baseline.is_current
    commit(tmp_path, {})
    assert verdict(run(taking(600), sweep="rows=4")[0]) == ("slower", "paired")
    assert verdict(run(taking(600), sweep="rows=4", against="HEAD")[0]) == ("slower", "paired")
    (other,) = run(taking(600), PROBLEM.replace("2 * width", "4 * width"), sweep="rows=4")
    assert other.comparison is None and "had other inputs" in other.notes[-1]


def test_trace_and_profile(bench, tmp_path):
    write(tmp_path, {"solution.py": solution(), "mlp.py": PROBLEM})
    fields = {"subject": tmp_path / "solution.py", "problem": tmp_path / "mlp.py", "sweep": "rows=2,4"}
    trace = bench.handle(TraceRequest, **fields, runs=3)
    assert (trace.op, trace.status, trace.reference.status, trace.inputs) == (
        "ModelNew",
        "ok",
        "ok",
        ["x: float32[4, 16]"],
    )
    assert "aten::sigmoid" in {each.op for each in trace.kernels}
    assert "aten::tanh" in {each.op for each in trace.reference.kernels}
    profile = bench.handle(RecordRequest, **fields, tool="torch", calls=2)
    assert (profile.error, profile.subject, profile.params, profile.calls) == (None, "ModelNew", {"rows": 4}, 2)


def test_a_triton_solution_is_checked_and_compiled_with_no_gpu(run, bench, tmp_path):
    (result,) = run(solution(LAUNCH, setup=TRITON))
    assert result.correct and result.median_us is None
    fields = {"subject": tmp_path / "solution.py", "problem": tmp_path / "problems/1_mlp.py"}
    (compiled,) = bench.handle(CompileRequest, **fields, arch="sm_90").kernels
    assert compiled.name == "squash" and compiled.registers
    (stray,) = run(solution(LAUNCH, setup=TRITON.replace(", mask=at < n", "")), sweep="rows=3")
    assert stray.status == "wrong" and "tail mask" in stray.message


def test_a_convolution_with_a_bias_is_held_to_float64(bench):
    """The mean of a normalised tensor is zero, so the reference gives only noise, which a better kernel lacks."""
    text = """
import torch
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 8, 3)
    def forward(self, x):
        return torch.nn.functional.group_norm(self.conv(x), 2).mean((1, 2, 3))
class ModelNew(Model):
    def forward(self, x):
        return x.new_zeros(len(x))
def get_inputs():
    return [torch.rand(4, 3, 16, 16)]
"""
    result = bench(text)
    assert result.correct is None and "rounding noise" in result.message


def test_a_decorator_that_a_helper_applies_still_wins(bench, tmp_path):
    write(tmp_path, {"wrap.py": "import rooflens\nmy_benchmark = lambda f: rooflens.benchmark(args=tuple)(f)"})
    text = PROBLEM + "from wrap import my_benchmark\n@my_benchmark\ndef hidden(): raise ValueError\n"
    assert [bench(text, name=name).name for name in (None, "hidden", "Model")] == ["hidden", "hidden", "Model"]
