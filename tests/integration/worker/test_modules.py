"""Modules and keywords as inputs."""

import pytest

from rigs.kernels import source

MODULES = source("""
import copy
from torch import nn

class Renamed(nn.Module):
    def __init__(self, other):
        super().__init__()
        self.shift, self.matrix = (nn.Parameter(each.detach().clone()) for each in (other.bias, other.weight))
    def forward(self, x):
        return x @ self.matrix.T + self.shift

class Halved(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, dy: dy / 2)

class BadGradient(Renamed):
    def forward(self, x):
        return x @ Halved.apply(self.matrix).T + self.shift

class NoGradient(Renamed):
    def forward(self, x):
        return x @ self.matrix.T + self.shift.detach()

def altered(module, change):
    module = copy.deepcopy(module)
    module.weight.data = change(module.weight.data).contiguous()
    return module

def step(module, x, dy):
    y = module(x)
    y.backward(dy)
    return y

def data():
    return randn(16, 64).requires_grad_(), randn(16, 64)

def both():
    theirs = THEIRS
    return MINE, theirs

mine, theirs = both()

@rooflens.benchmark(args=data, ref=lambda x, dy: step(theirs, x, dy), warmup=0, iters=1)
def closed_over(x, dy):
    return step(mine, x, dy)

@rooflens.benchmark(args=lambda: (*both(), *data()), ref=lambda a, b, x, dy: step(b, x, dy), warmup=0, iters=1)
def as_arguments(a, b, x, dy):
    return step(a, x, dy)
""")


def modules(mine, theirs="nn.Linear(64, 64)"):
    return MODULES.replace("MINE", mine).replace("THEIRS", theirs)


@pytest.mark.parametrize(
    ("mine", "theirs"),
    [
        ("copy.deepcopy(theirs)", "nn.Linear(64, 64)"),
        ("Renamed(theirs)", "nn.Linear(64, 64)"),
        (
            "copy.deepcopy(theirs)",
            "nn.Sequential(nn.Linear(64, 64, bias=False), nn.BatchNorm1d(64), nn.Tanh(), nn.LayerNorm(64))",
        ),
    ],
)
def test_a_module_is_right_against_another(bench, mine, theirs):
    results = bench.all(modules(mine, theirs))
    # Tests that run beside this one may keep the cores busy.
    notes = [note for r in results for note in r.notes if "cores busy" not in note and "beside other work" not in note]
    assert [r.correct for r in results] == [True, True] and notes == []


def test_modules_that_were_initialised_apart_get_the_same_weights(bench):
    for result in bench.all(modules("nn.Linear(64, 64)")):
        assert result.correct and "reference's weights" in result.notes[0]


@pytest.mark.parametrize(
    ("mine", "said"),
    [
        ("BadGradient(theirs)", "matrix are wrong"),
        ("BadGradient(nn.Linear(64, 64))", "matrix are wrong"),
        ("NoGradient(theirs)", "bias, and the kernel does not"),
        ("altered(theirs, lambda w: w * 1.01)", "the result are wrong"),
        ("altered(theirs, lambda w: w.T)", "the result are wrong"),
    ],
)
def test_a_wrong_module_stays_wrong(bench, mine, said):
    for result in bench.all(modules(mine)):
        assert result.status == "wrong" and said in result.message


def test_a_small_buffer_is_not_replaced_by_the_references(bench):
    scaled = """
class Scaled(nn.Linear):
    def __init__(self, scale):
        super().__init__(64, 64)
        self.register_buffer("scale", torch.tensor(scale))
    def forward(self, x):
        return super().forward(x) * self.scale

def both():"""
    assert (
        bench(modules("Scaled(0.5)", "Scaled(0.25)").replace("def both():", scaled), name="closed_over").status
        == "wrong"
    )


def test_weights_that_nothing_tells_apart_leave_a_mismatch_unchecked(bench):
    gated = """
class Gated(nn.Module):
    def __init__(self, gate, up):
        super().__init__()
        self.names = gate, up
        for name in sorted(self.names):
            self.add_module(name, nn.Linear(64, 64))
    def forward(self, x):
        gate, up = (getattr(self, name)(x) for name in self.names)
        return gate.sigmoid() * up

def both():"""
    result = bench(
        modules("Gated('w2', 'w1')", "Gated('gate', 'up')").replace("def both():", gated), name="closed_over"
    )
    assert result.correct is None and "Copy the reference's weights" in result.message


def test_a_gradient_on_the_wrong_argument_is_not_paired(bench):
    text = source("""
@rooflens.benchmark(args=lambda: (torch.ones(9).requires_grad_(), torch.ones(9).requires_grad_()), ref=lambda x, y: x.sum().backward())
def k(x, y): y.sum().backward()
""")
    assert "the gradient of x, and the kernel does not" in bench(text).message


def test_a_module_may_be_the_kernel_itself(bench):
    result = bench(source("rooflens.benchmark(args=lambda: (randn(8, 8),), ref=torch.nn.Tanh())(torch.nn.Tanh())"))
    assert result.correct and result.inputs == ["input: float32[8, 8]"]


KEYWORDS = source("""
def ref(*, scale, x): return (x.half() * scale).sum(0)

@rooflens.benchmark(args=lambda: {"scale": 3, "x": randn(512, 64).half()}, ref=ref, flops_per_call=lambda x, scale: scale)
def k(x, *, scale): return (x.float() * scale).sum(0).half()
""")


def test_args_may_return_keywords(bench):
    result = bench(KEYWORDS)
    assert (result.correct, result.flops, result.bytes, result.inputs) == (True, 3, 65_664, ["x: float16[512, 64]"])
    edited = bench(KEYWORDS.replace("x.float() * scale", "x.float().mul(scale)"))
    assert edited.comparison.method == "paired"
    assert bench(KEYWORDS.replace("x.float() * scale", "x.float()")).status == "wrong"


def test_backward_alone(bench):
    text = source("""
def graphs():
    x = randn(64, 64).requires_grad_()
    return {"x": x, "mine": x * torch.sigmoid(x), "theirs": torch.nn.functional.silu(x), "dy": randn(64, 64)}

@rooflens.benchmark(args=graphs, ref=lambda theirs, dy, **_: theirs.backward(dy, retain_graph=True))
def silu_backward(mine, dy, **_):
    mine.backward(dy, retain_graph=True)
""")
    assert bench(text).correct
    assert "gradient of x" in bench(text.replace("torch.sigmoid(x)", "torch.sigmoid(x).detach()")).message


def test_the_lock_of_a_killed_build_is_removed_and_no_other(bench, tmp_path):
    text = source("""
import time
from torch.utils.file_baton import FileBaton
done, held, others = (FileBaton(name) for name in ("done", "held", "others"))
assert done.try_acquire() and held.try_acquire() and not others.try_acquire()
done.release()
open("done", "w").close()  # another process takes it

@rooflens.benchmark(args=tuple)
def k(): time.sleep(60)
""")
    (tmp_path / "others").touch()
    assert bench(text, timeout=1).status == "timeout"
    assert [(tmp_path / name).exists() for name in ("done", "held", "others")] == [True, False, True]
