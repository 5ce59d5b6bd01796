"""Kernels whose time is set by their text, and a git repository to keep their versions in."""

import subprocess

from rigs.kernels import kernel

# `spin` takes no time: it moves the clock that the timer reads, on which real time counts for a fiftieth.
# So a version's time is set by its text, however busy the machine is.
SPIN = """
if not hasattr(time, "spun"):
    import types, rooflens.worker.devices.base as timers
    time.spun = 0
    timers.time = types.SimpleNamespace(perf_counter_ns=lambda: time.perf_counter_ns() // 50 + time.spun)
def spin(microseconds):
    time.spun += int(1000 * microseconds)
"""
HELPER = "import time\n" + SPIN + "def work(x):\n    spin({})\n    return x + x\n"


def spinning(microseconds, result="x + x", args="randn(64)", ref="return x * 2", options="", setup=""):
    return kernel(args, f"spin({microseconds})\nreturn {result}", ref, f"warmup=2, iters=15, {options}", SPIN + setup)


def calling(body="return helper.work(x)", setup="import helper", args="randn(64)"):
    return kernel(args, body, "return x * 2", "warmup=2, iters=15", setup)


def write(folder, files):
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            path.unlink()
        else:
            path.write_bytes(text if isinstance(text, bytes) else text.encode())


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    done = subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True, text=True)
    return done.stdout.strip()


def commit(folder, files):
    write(folder, files)
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "a version")
    return git(folder, "rev-parse", "HEAD")


def verdict(result):
    return result.comparison and (result.comparison.verdict, result.comparison.method)
