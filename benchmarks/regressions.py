"""How often each method cries wolf, and how often it catches a slowdown, beside a bursty background load.

Exits with 1 if a target is missed.
"""

import argparse
import collections
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from pydantic import TypeAdapter

from rooflens.analysis.comparison import figures, from_stored
from rooflens.model.results import Result

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from rigs.kernels import kernel
from rigs.lsp import Client

# Each does `units` equal parts of work, so 21 and 22 are 5% and 10% more than 20.
CPU_KERNELS = {
    "softmax": ("randn(880, 1024)", "{y} = x[: 40 * {units}].softmax(-1)", None, ""),
    "matmul": ("randn(160, 160)", "for _ in range({units}): {y} = x @ x", "return x @ x", ""),
    "rmsnorm": (
        "randn(128, 1024)",
        "for _ in range({units}): {y} = x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()",
        "return F.rms_norm(x, (1024,), eps=1e-6)",
        "",
    ),
    "linear, own weights": (
        "randn(32, 256)",
        "for _ in range({units}): {y} = F.gelu(x @ W)",
        "return F.gelu(x @ W)",
        "W = randn(256, 256)",
    ),
}
GPU_KERNELS = {
    "softmax": ("randn(44_000, 1024, device='cuda')", "{y} = x[: 2000 * {units}].softmax(-1)", None, ""),
    "fp16 matmul": (
        "randn(2048, 2048, device='cuda').half()",
        "for _ in range({units}): {y} = x @ x",
        "return x @ x",
        "",
    ),
    "linear, own weights": (
        "randn(256, 1024, device='cuda')",
        "for _ in range({units}): {y} = F.gelu(x @ W)",
        "return F.gelu(x @ W)",
        "W = randn(1024, 1024, device='cuda')",
    ),
}
EDITS = {"harmless": 20, "5% slower": 21, "10% slower": 22}
METHODS = ("paired", "stored, with drift", "stored median, 5%")
TRIALS_FOR_EACH_BASELINE = 5
# One core's worth of arithmetic and copying, on for 5 to 300 ms and off for as long again on average.
LOAD = """
import random, select, sys, time
block = bytearray(16 << 20)
while not select.select([sys.stdin], [], [], random.uniform(0.005, 0.3))[0]:
    end = time.monotonic() + random.uniform(0.005, 0.3)
    while time.monotonic() < end:
        bytes(block), sum(range(50_000))
"""


def text(parts, units, variable):
    arguments, body, ref, setup = parts
    return kernel(arguments, f"{body.format(units=units, y=variable)}\nreturn {variable}", ref, "", setup)


def verdicts(baseline, result):
    old, new = (figures(TypeAdapter(Result).validate_python(each)) for each in (baseline, result))
    assert result["comparison"]["method"] == "paired", result["comparison"]
    naive = "slower" if new.median_us > 1.05 * old.median_us else "same"
    return (
        result["comparison"]["verdict"],
        from_stored(old, new, result["device"]["kind"] == "cpu", 0.03).verdict,
        naive,
    )


def run_trials(client, folder, kernels, trials):
    """Yields the kernel, the edit, each method's verdict and the paired ratio."""
    baselines = {}
    for trial in range(trials):
        turn, number = divmod(trial, len(kernels))
        name, path = list(kernels)[number], folder / f"k{number}_{turn // TRIALS_FOR_EACH_BASELINE}.py"
        if path not in baselines:
            client.open(path, text(kernels[name], 20, "y"))
            baselines[path] = client.bench(path)
            assert client.execute("rooflens.baseline", {"uri": path.as_uri(), "action": "pin"}).result()["changed"]
        for edit, units in EDITS.items():
            client.edit(path, text(kernels[name], units, f"renamed_{trial}"))
            result = client.bench(path)
            yield name, edit, verdicts(baselines[path], result), result["comparison"]["ratio"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100, help="of each edit")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    chosen = parser.parse_args()
    trials, kernels = chosen.trials, CPU_KERNELS if chosen.device == "cpu" else GPU_KERNELS
    counts, ratios = collections.Counter(), collections.defaultdict(list)
    with tempfile.TemporaryDirectory() as home:
        os.environ["ROOFLENS_HOME"] = home
        folder = Path(home).resolve()
        client = Client(folder, settings=lambda _: {"device": chosen.device})
        with subprocess.Popen([sys.executable, "-c", LOAD], stdin=subprocess.PIPE):
            for name, edit, found, ratio in run_trials(client, folder, kernels, trials):
                counts.update((edit, method, verdict) for method, verdict in zip(METHODS, found))
                ratios[name, edit].append(ratio)
                print(f"{name}, {edit}: {', '.join(found)} ({ratio:.3f})", file=sys.stderr, flush=True)
        client.close()
    print(f"Of {trials} trials{'slower':>31}{'inconclusive':>14}{'same':>6}{'faster':>8}")
    for edit in EDITS:
        for method in METHODS:
            row = [counts[edit, method, verdict] for verdict in ("slower", "inconclusive", "same", "faster")]
            print(f"{edit:<12}{method:<24}{row[0]:>8}{row[1]:>14}{row[2]:>6}{row[3]:>8}")
    for name in dict.fromkeys(name for name, _ in ratios):
        print(f"median paired ratios, {name}:", *(f"{median(ratios[name, edit]):.3f}" for edit in EDITS))
    share = {key: 100 * count / trials for key, count in counts.items()}
    met = (
        share.get(("harmless", "paired", "slower"), 0) <= 1
        and share.get(("harmless", "paired", "inconclusive"), 0) <= 20
        and share.get(("5% slower", "paired", "slower"), 0) >= 85
        and share.get(("10% slower", "paired", "slower"), 0) >= 98
    )
    print("targets", "met" if met else "MISSED")
    sys.exit(not met)


if __name__ == "__main__":
    main()
