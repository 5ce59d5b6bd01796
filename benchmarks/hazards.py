"""How many hidden bugs are caught, how many sound kernels are accused, and the memory that checking takes.

A kernel in verdicts/ is named for its label: `sound_…`, or the kind of its hazard and two underscores. Exits with 1 if
a target is missed. Name sections to run only those: rates, memory.
"""

import collections
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
from run import report

import rooflens

KERNELS = Path(__file__).parent / "verdicts"
LIGER = "liger-kernel==0.8.7"
GIGABYTE = 10**9
# The arguments and the result of each come to 1 GB.
LARGE = {
    "elementwise": ("torch.randn(30_517, 4096)", "x * 0.1", "x / 10"),
    "elementwise in bfloat16": ("torch.randn(61_035, 4096, dtype=torch.bfloat16)", "x.sigmoid().mul_(x)", "F.silu(x)"),
    "row sums": ("torch.randn(61_020, 4096)", "x.view(-1, 64, 64).sum(1).sum(1)", "x.sum(1)"),
}
CASE = """import rooflens, torch, torch.nn.functional as F
@rooflens.benchmark(args=lambda: ({0},), ref=lambda x: {2})
def k(x):
    return ({1}){3}
"""


def rates(folder):
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder / "packages", LIGER]
    subprocess.run(install, check=True)
    os.environ["PYTHONPATH"] = str(folder / "packages")
    results = rooflens.run(*sorted(KERNELS.glob("*.py")), device="cpu").results
    sound = [each for each in results if each.name.startswith("sound_")]
    accused = [each.name for each in sound if not each.correct or any(not h.is_hint for h in each.hazards)]
    hinted = [each.name for each in sound if any(hazard.is_hint for hazard in each.hazards)]
    yield f"accused, of {len(sound)} sound kernels", len(accused), (0, 2), " ".join(accused)
    yield "given a hint", len(hinted), (0, 2), " ".join(hinted)

    hidden, missed = collections.Counter(), collections.defaultdict(list)
    for each in (each for each in results if "__" in each.name):
        kind = each.name.partition("__")[0]
        hidden[kind] += 1
        # Uninitialised floats make the verdict itself "wrong".
        is_wrong = kind == "undefined" and each.status == "wrong" and "uninitialised" in each.message
        if not (is_wrong or kind in {hazard.kind for hazard in each.hazards}):
            missed[kind].append(each.name)
    for kind, count in hidden.items():
        print(f"  {kind}: {count - len(missed[kind])} of {count}", *missed[kind])
    caught = hidden.total() - sum(map(len, missed.values()))
    yield f"caught with the right kind, % of {hidden.total()}", 100 * caught / hidden.total(), (90, 100), ""


def peak_bytes(path):
    """The most that any one process of the command held, torch's own 0.2 GB included."""
    command = [sys.executable, "-m", "rooflens", "bench", path, "--device", "cpu", "--csv", "-"]
    peak = 0
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as bench:
        while bench.poll() is None:
            for child in bench.children(recursive=True):
                try:
                    status = Path(f"/proc/{child.pid}/status").read_text()
                    peak = max(peak, int(status.partition("VmHWM:")[2].split()[0]) << 10)
                except (OSError, IndexError):  # it has ended
                    continue
            psutil.wait_procs([bench], timeout=0.02)
        return peak, bench.stdout.read().splitlines()[1].split(",")[2]


def memory(folder):
    for name, parts in LARGE.items():
        for correct, edit in (("true", ""), ("false", ".mul_(1.03)")):
            (path := folder / f"{name} {correct}.py").write_text(CASE.format(*parts, edit))
            peak, found = peak_bytes(path)
            assert found == correct, name
            yield f"{name}, {'wrong' if edit else 'right'}: peak / 1 GB", peak / GIGABYTE, (0, 3), ""


def main():
    missed = False
    with tempfile.TemporaryDirectory() as name:
        os.environ["ROOFLENS_HOME"] = name
        for section in (each for each in (rates, memory) if each.__name__ in sys.argv[1:] or not sys.argv[1:]):
            missed |= report(section(Path(name).resolve()))
    sys.exit(missed)


if __name__ == "__main__":
    main()
