"""The files that the soak edits: one kind for each case source, and two with hazards."""

from dataclasses import dataclass, field
from typing import NamedTuple

from rigs import gpumode, kernelbench, scripts
from rigs.hazard_cases import NO_MAXIMUM, ROW_SUM, SOFTMAX
from rigs.kernels import QUICK
from rigs.versions import spinning


class Version(NamedTuple):
    text: str
    status: str  # that each result of a run must have
    has_hazard: bool = False


@dataclass
class Kind:
    names: list[str]
    versions: list[Version]
    results: int = 1  # of a run
    check: str = "basic"
    beside: dict[str, str] = field(default_factory=dict)  # other files that it needs


def decorated(result, status, microseconds=200):
    """On a simulated clock, so that noise does not draw a comparison out."""
    return Version(spinning(microseconds, result), status)


def tried(text, has_hazard):
    """One timed call is so noisy that its comparisons would be repeated in fresh processes."""
    return Version(text.replace(QUICK, "warmup=3, iters=15"), "ok", has_hazard)


def timed_by_do_bench(call, status):
    return Version(f"{scripts.HEAD}x = torch.ones(64, device='cuda')\nms = do_bench(lambda: {call})\n", status)


def solved(forward, status):
    return Version(kernelbench.PROBLEM + kernelbench.solution(forward), status)


_REPORT = scripts.report()
_ONE_BENCHMARK = gpumode.TASK.replace('  - {"size": 300, "seed": 13}\n', "")

KINDS = {
    "decorator": Kind(
        ["k0.py", "k1.py", "k2.py"],
        [
            *[decorated("x + x", "ok")] * 5,
            decorated("print(1) or x + x", "ok", microseconds=400),
            decorated("x + 1", "wrong"),
            decorated("1 / 0", "error"),
        ],
    ),
    "perf_report": Kind(
        ["report.py"],
        [Version(_REPORT, "ok"), Version(_REPORT.replace(") + tl.load(y", ") - tl.load(y"), "wrong")],
        results=2,
    ),
    "do_bench": Kind(["timed.py"], [timed_by_do_bench("x.cos()", "ok"), timed_by_do_bench("x.view(5)", "error")]),
    "KernelBench": Kind(["mlp.py"], [solved(kernelbench.RIGHT, "ok"), solved(kernelbench.WRONG, "wrong")]),
    "GPU MODE": Kind(
        ["magnitude/submission.py"],
        [Version(gpumode.submission(), "ok"), Version(gpumode.submission("x"), "wrong")],
        results=2,
        beside=gpumode.files(task=_ONE_BENCHMARK),
    ),
    "torch hazard": Kind(["softmax.py"], [tried(SOFTMAX, False), tried(NO_MAXIMUM, True)], check="normal"),
    "Triton hazard": Kind(
        ["row_sum.py"],
        [tried(ROW_SUM, False), tried(ROW_SUM.replace("x.contiguous()", "x"), True)],
        check="normal",
    ),
}


class File:
    """An open file, and the version that the editor has of it."""

    def __init__(self, path, kind):
        self.path, self.kind = path, kind
        self.version = kind.versions[0]
        self.text = self.version.text

    def change(self, random):
        """Each edit gives a new text. One in five adds a statement, and the others a comment."""
        self.version = random.choice(self.kind.versions)
        self.text = self.version.text + ("edit = {}\n" if random.random() < 0.2 else "# {}\n").format(
            random.randrange(10**6)
        )
