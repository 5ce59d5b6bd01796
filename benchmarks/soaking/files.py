"""The files that the soak edits: one kind for each case source, and two with hazards."""

from dataclasses import dataclass, field
from typing import NamedTuple

from rigs import gpumode, kernelbench, scripts
from rigs.hazard_cases import NO_MAXIMUM, ROW_SUM, SOFTMAX
from rigs.kernels import kernel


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


def decorated(body, status):
    return Version(kernel("randn(4096)", body, "return x + x"), status)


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
            *[decorated("return x + x", "ok")] * 4,
            decorated("unused = 1\nreturn x + x", "ok"),
            decorated("print(1)\nreturn x * 2", "ok"),
            decorated("return x + 1", "wrong"),
            decorated("raise ValueError(1)", "error"),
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
    "torch hazard": Kind(["softmax.py"], [Version(SOFTMAX, "ok"), Version(NO_MAXIMUM, "ok", True)], check="normal"),
    "Triton hazard": Kind(
        ["row_sum.py"],
        [Version(ROW_SUM, "ok"), Version(ROW_SUM.replace("x.contiguous()", "x"), "ok", True)],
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
        """No two edits give the same text, so that nothing can be answered from what an earlier one left."""
        self.version = random.choice(self.kind.versions)
        self.text = self.version.text + random.choice(["# {}\n", "edit = {}\n"]).format(random.randrange(10**6))
