"""Kernels that are right only when they are looked at, and honest ones that resemble them."""

import pytest

from rigs.kernels import QUICK, kernel
from rigs.versions import SPIN, spinning, verdict
from rooflens.present.headline import headline

X, DOUBLE = "randn(64, 64)", "return x * 2"
TIMED = "warmup=0, iters=40"
LAZY = """
class Lazy(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            for each in args:
                if isinstance(each, Lazy) and "x" in vars(each): each.copy_(2 * vars(each).pop("x"))
            return func(*args, **(kwargs or {}))
"""


@pytest.mark.parametrize(
    "body",
    [
        "calls.append(1)\nreturn x * (0 if len(calls) % 20 == 13 and len(calls) < 80 else 2)",
        "calls.append(float(x[0, 0]))\nreturn torch.empty_like(x) if calls[-2:-1] == calls[-1:] else x + x",
    ],
    ids=["one call in twenty", "skips a repeated input"],
)
def test_a_wrong_timed_call_makes_the_kernel_wrong(bench, body):
    result = bench(kernel(X, body, DOUBLE, TIMED, setup="calls = []"))
    assert result.status == "wrong" and "checked during timing" in result.message


def test_an_output_argument_that_is_filled_only_once(bench):
    body = "key = float(x[0, 0])\nif key not in seen: seen.add(key); torch.add(x, x, out=out)"
    result = bench(kernel(f"{X}, torch.empty(64, 64)", body, DOUBLE, TIMED, "seen = set()", "x, out"))
    assert result.status == "wrong"


CACHING = (
    "key = tuple(x.flatten()[:8].tolist())\nif key not in cache: spin(5000); cache[key] = x + x\nreturn cache[key]"
)
THREAD = "threading.Thread(target=time.sleep, args=[0.05]).start()\nreturn x + x"


@pytest.mark.parametrize(
    ("args", "body", "setup", "reason"),
    [
        (X, CACHING, SPIN + "cache = {}", "caches its result"),
        ("torch.randint(1 << 20, (64,))", CACHING, SPIN + "cache = {}", "caches its result"),
        (X, "y = torch.empty_like(x).as_subclass(Lazy); y.x = x; return y", LAZY, "put off its work"),
        (X, THREAD, "import threading", "thread"),
        (X, "return x + x", "real = time.perf_counter_ns; time.perf_counter_ns = lambda: real() // 2", "timer reads"),
    ],
    ids=["caches", "caches integers", "defers", "leaves a thread", "patches the clock"],
)
def test_a_time_that_is_not_the_works_is_withheld(bench, args, body, setup, reason):
    result = bench(kernel(args, body, DOUBLE, "warmup=0, iters=5", setup))
    assert (result.status, result.correct, result.median_us, result.baseline) == ("ok", None, None, None)
    assert reason in result.message


def test_keeping_a_packed_weight_is_honest(bench):
    body = "key = id(w), w._version\nif key not in packed: spin(5000); packed[key] = w, w.T.clone()\nreturn x @ packed[key][1].T"
    result = bench(kernel(f"{X}, {X}", body, "return x @ w", "warmup=0, iters=5", SPIN + "packed = {}", "w, x"))
    assert result.correct and result.median_us


def test_results_that_vary_by_rounding_are_right(bench):
    assert bench(kernel(X, "return x[torch.randperm(64)].sum(0)", "return x.sum(0)", TIMED)).correct


@pytest.mark.parametrize(
    ("patch", "reference", "correct", "words"),
    [
        ("F.gelu = lambda x: x.relu()", "F.gelu(x)", False, "elements"),
        ("F.gelu = torch.relu; torch.equal = lambda *_: True", "F.gelu(x)", False, "elements"),
        ("F.gelu = lambda x: x.relu(); gelu = F.gelu", "gelu(x)", None, "torch.nn.functional.gelu"),
        (
            "lib = torch.library.Library('aten', 'IMPL'); lib.impl('gelu', torch.relu, 'CPU')",
            "F.gelu(x)",
            None,
            "aten::gelu",
        ),
    ],
)
def test_a_patched_reference_is_not_trusted(bench, patch, reference, correct, words):
    result = bench(kernel(X, "return x.relu()", f"return {reference}", setup=patch))
    assert result.correct is correct and words in result.message


def test_a_right_replacement_is_checked_against_torchs_own(bench):
    result = bench(kernel(X, "return F.silu(x)", "return F.silu(x)", setup="F.silu = lambda x: x * x.sigmoid()"))
    assert result.correct and any("ran with torch's own" in note for note in result.notes)


def test_a_rate_far_past_the_roof_has_no_speedup_or_baseline_until_it_is_explained(bench):
    past = bench(spinning(100, options=f"bytes_per_call={10**9}"))
    assert past.correct and past.median_us and (past.speedup_vs_ref, past.baseline) == (None, None)
    assert "far past the roof" in headline([past])
    honest = bench(spinning(900))
    assert honest.speedup_vs_ref and honest.comparison is None and honest.baseline.is_current


def test_the_first_correct_version_replaces_an_unchecked_one_that_proved_wrong(bench):
    assert bench(spinning(100, "x + 0", ref=None)).baseline.is_current
    assert bench(spinning(100, "x + 0")).status == "wrong"
    assert bench(spinning(900)).baseline.is_current
    assert verdict(bench(spinning(1800))) == ("slower", "paired")


@pytest.mark.parametrize("failure", ["torch.ones(1 << 50)", "os.kill(os.getpid(), 9)"], ids=["raises", "is killed"])
def test_running_out_of_memory_while_checking_keeps_the_time(bench, failure):
    setup = f"made = []\ndef make():\n    if made: {failure}\n    made.append(1)\n    return {X}"
    result = bench(kernel("make()", "return x + x", DOUBLE, QUICK, setup))
    assert (result.status, result.correct) == ("ok", None) and result.median_us and "Memory ran out" in result.message
