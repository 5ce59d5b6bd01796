"""Rooflens against its peers, in one run on a quiet machine. Exits with 1 if a target is missed.

Name sections to run only those: click, paired_click, after_edit, roofs, cached_trace, agreement, same_memory,
editing, editing_script, history, footprint.
"""

import ast
import collections
import contextlib
import itertools
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median
from unittest import mock

import psutil

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from rigs.kernels import QUICK, kernel
from rigs.lsp import Client, wait_for
from rooflens.worker.common.ratios import estimate

SOFTMAX = "torch.randn(512, 1024)"
AGREEMENT_CASES = [
    ("softmax 160×1024", "torch.randn(160, 1024)", "x.softmax(-1)"),
    ("softmax 512×1024", SOFTMAX, "x.softmax(-1)"),
    ("add 4 MB", "torch.randn(1 << 20)", "x + x"),
    ("matmul 512", "torch.randn(512, 512)", "x @ x"),
    ("matmul 1024", "torch.randn(1024, 1024)", "x @ x"),
]
ELEMENTWISE = {
    "add": "torch.add(a, b, out=c)",
    "triad": "torch.add(a, b, alpha=3, out=c)",
    "scale": "torch.mul(a, 3, out=c)",
    "copy": "c.copy_(a)",
    "saxpy": "b.add_(a, alpha=3)",
}
PEER = """
import torch
from torch.utils.benchmark import Timer
timer = Timer({expression!r}, globals={{"x": {argument}}}, num_threads=torch.get_num_threads())
"""
AROUND_TIMING = """
def with_peer():  # called once before timing, and again after it
    with open("peer.txt", "a") as log:
        print(timer.blocked_autorange().median * 1e6, file=log)
    return x
"""
MEASURE = "print(timer.blocked_autorange().median * 1e6, flush=True)"


def seconds(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def python(program):
    return subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True).stdout


def softmax(before=""):
    # Not the reference's own code, so that judging has real differences to weigh.
    body = "e = (x - x.amax(-1, keepdim=True)).exp_(); return e.div_(e.sum(-1, keepdim=True))"
    return kernel(SOFTMAX, before + body, "return x.softmax(-1)", options="")


def beside_fresh_script(action):
    script = PEER.format(expression="x.softmax(-1)", argument=SOFTMAX) + MEASURE
    pairs = [(seconds(action), seconds(lambda: python(script))) for _ in range(15)]
    ours, fresh = map(median, zip(*pairs))
    return ours / fresh, f"{ours:.2f} s (slowest {max(pairs)[0]:.2f}) against {fresh:.2f} s"


def click(client, folder):
    client.open(folder / "click.py", softmax())
    result = client.bench(folder / "click.py")  # measures the ceilings, once
    assert result["correct"] and result["pct_roofline"] and result["bytes_source"] == "counted"
    ratio, detail = beside_fresh_script(lambda: client.bench(folder / "click.py"))
    yield "warm click / fresh script", ratio, (0, 0.25), detail


def paired_click(client, folder):
    path = folder / "paired.py"
    client.open(path, softmax())
    client.bench(path)

    def compare():
        assert client.bench(path)["comparison"]["method"] == "paired"

    for name, edit in (("harmless edit", "rows = len(x); "), ("slowdown", "x = x.clone(); ")):
        client.edit(path, softmax(edit))
        ratio, detail = beside_fresh_script(compare)
        yield f"paired click, {name} / fresh script", ratio, (0, 0.5), detail


def after_edit(client, folder):
    """Every click is on new code, so it is compared in pairs and searched for hazards."""
    path, edits, times = folder / "edited.py", itertools.count(), []
    client.open(path, softmax())
    client.bench(path)

    def click_after_edit():
        client.edit(path, softmax(f"rows = {next(edits)}; "))
        started, answer = time.perf_counter(), client.click(path)
        # Asking for lenses all the while would take a core from the timing.
        client.notifications.clear()
        wait_for(lambda: answer.done() or any("hazards" in each for each in client.progress()))
        figures = time.perf_counter() - started
        assert "correct" in client.titles(path)[1] and answer.result()["results"][0]["trials"]["ran"] > 10
        times.append((figures, time.perf_counter() - started - figures))

    script = PEER.format(expression="x.softmax(-1)", argument=SOFTMAX) + MEASURE
    fresh = median(click_after_edit() or seconds(lambda: python(script)) for _ in range(15))
    figures, hazards = map(median, zip(*times))
    yield "after an edit, figures / fresh script", figures / fresh, (0, 0.5), f"{figures:.2f} against {fresh:.2f} s"
    yield "then hazards / fresh script", hazards / fresh, (0, 0.25), f"{hazards:.2f} s"


def roofs(client, folder):
    """A shared host's bandwidth drifts by a third within a minute, so the ceilings are taken afresh for each size.

    The large cases count their median of five rounds. The limit from above counts every single click.
    """
    numbers = itertools.count()

    def percent(arguments, body, reference=None):
        path = folder / f"roof{next(numbers)}.py"  # or it would be compared with the one before
        client.open(path, kernel(arguments, body, reference, options="", parameters="a, b, c"))
        return client.bench(path)["pct_roofline"]

    def forget_ceilings():
        with contextlib.closing(sqlite3.connect(folder / "rooflens.sqlite")) as database, database:
            database.execute("DELETE FROM ceilings WHERE probe LIKE 'bandwidth%'")

    def spread(values):
        return median(values), (75, 105), f"single clicks {min(values):.0f} to {max(values):.0f}"

    squares = "randn(2048, 2048), randn(2048, 2048), torch.empty(2048, 2048)"
    yield "matmul 2048, % of roofline", *spread([percent(squares, "torch.mm(a, b, out=c)") for _ in range(5)])
    large, found = [64 << 20, 256 << 20], collections.defaultdict(list)
    for size in [*((256 << 10) << step for step in range(8)), 3 << 20, 10 << 20, 40 << 20, 128 << 20, *large * 5]:
        forget_ceilings()
        for name, body in ELEMENTWISE.items():
            found[name, size].append(percent("randn({0}), randn({0}), torch.empty({0})".format(size // 4), body))
    for name, size in itertools.product(ELEMENTWISE, large):
        yield f"{name}, arrays of {size >> 20} MiB, % of roofline", *spread(found[name, size])
    vectors = "randn(1 << 24), randn(1 << 24), None"
    in_place = [percent(vectors, "return b.add_(a, alpha=3)", "return b + 3 * a") for _ in range(5)]
    yield "saxpy beside a plain ref, % of roofline", *spread(in_place)
    name, size = max(found, key=lambda case: max(found[case]))
    clicks = sum(map(len, found.values()))
    yield f"highest of {clicks}, 256 KiB to 256 MiB", max(found[name, size]), (0, 110), f"{name}, {size >> 10} KiB"


def cached_trace(_, folder):
    """The whole command, from a cold start to its exit."""
    command = [Path(sys.executable).with_name("rooflens"), "trace", "A @ B", "-s", "A=1K,1K", "-s", "B=1K,1K", "--json"]

    def from_cache():
        return json.loads(subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout)["from_cache"]

    assert (from_cache(), from_cache()) == (False, True)
    ours, bare = map(median, zip(*((seconds(from_cache), seconds(lambda: python("import torch"))) for _ in range(15))))
    yield "cached trace / import torch", ours / bare, (0, 0.25), f"{ours:.2f} against {bare:.2f} s"


def in_turns(client, path, program, rounds):
    """Pairs of the peer's median and ours. The peer is one process, and a process has a bias of its own."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", f"{program}while input(): {MEASURE}"], **pipes) as peer:

        def peer_us():
            print("go", file=peer.stdin, flush=True)
            return float(peer.stdout.readline())

        peer_us()
        pairs = [(peer_us(), client.bench(path)["median_us"]) for _ in range(rounds)]
        print(file=peer.stdin, flush=True)
    return pairs


def agreement(client, folder):
    """Pairs are added until the ratio is known to ±2%. After 35, the peer against itself has been 6% off."""
    path = folder / "agree.py"
    for name, argument, expression in AGREEMENT_CASES:
        client.open(path, kernel(argument, f"return {expression}", options=""))
        client.bench(path)
        program = PEER.format(expression=expression, argument=argument)
        pairs = []
        for processes in range(1, 41):
            pairs += in_turns(client, path, program, 5)
            found = estimate([mine / other for other, mine in pairs], risk=0.05)
            if processes >= 7 and found.is_within(0.02):
                break
        theirs, ours = map(median, zip(*pairs))
        detail = f"{ours:.0f} against {theirs:.0f} µs; {found.low:.3f} to {found.high:.3f} from {len(pairs)} pairs"
        yield f"{name} / torch.utils.benchmark", found.ratio, (0.95, 1.05), detail


def same_memory(client, folder):
    """The peer runs inside the job, on the same tensor, before and after our timing.

    Where a tensor's pages lie can change a small kernel's real speed, and this leaves only the two clocks.
    """
    path, log = folder / "same.py", folder / "peer.txt"
    for name, argument, expression in AGREEMENT_CASES:
        setup = PEER.format(expression=expression, argument=f"(x := {argument})") + AROUND_TIMING
        client.open(path, kernel("with_peer()", f"return {expression}", f"return {expression}", "", setup))
        ratios = []
        for _ in range(21):
            log.write_text("")
            ours = client.bench(path)["median_us"]
            ratios.append(ours / median(map(float, log.read_text().split()[:2])))
        yield f"{name}, same tensor", median(ratios), (0.95, 1.05), ""


def editing(client, folder):
    helper = "def helper_{n}(x, y):\n    z = torch.relu(x @ y.T) * {n}\n    if z.sum() > 0:\n        z = z - y.mean(0)\n    return z\n"
    marked = "@rooflens.benchmark(args=lambda: (torch.randn(8, 8),), {quick})\ndef kernel_{n}(x):\n    # a kernel\n    y = helper_{m}(x, x)\n    return y\n"
    blocks = [(marked if n % 20 == 19 else helper).format(n=n, m=n - 1, quick=QUICK) for n in range(1000)]
    text, path = "import rooflens, torch\n" + "".join(blocks), folder / "large.py"
    client.open(path, text)
    client.execute("rooflens.bench", {"uri": path.as_uri()}).result()  # so that staleness is part of the cost
    yield from edits_to_lenses(client, path, text, "", lenses=200)


def editing_script(client, folder):
    helper = "def helper_{n}(x):\n    z = torch.relu(x @ x.T) * {n}\n    return z - z.mean(0)\n"
    timed = "def time_{n}(x):\n    return do_bench(lambda: helper_{m}(x))\nprint(time_{n}(torch.ones(8, 8)))\n"
    blocks = [(timed if n % 20 == 19 else helper).format(n=n, m=n - 1) for n in range(1000)]
    text, path = "import torch\nfrom triton.testing import do_bench\n" + "".join(blocks), folder / "script.py"
    client.open(path, text)
    yield from edits_to_lenses(client, path, text, "script: ", lenses=150)


def edits_to_lenses(client, path, text, label, lenses):
    for name, edit in (("edit", "SCALE = {}\n"), ("half-typed edit", "SCALE = ({},\n")):

        def to_lenses(n, edit=edit):
            client.edit(path, text + edit.format(n))
            assert len(client.lenses(path)) == lenses

        pairs = []
        for n in range(31):
            pairs.append((seconds(lambda n=n: to_lenses(n)), seconds(lambda: ast.parse(text))))
            time.sleep(0.15)
        ours, parse = map(median, zip(*pairs))
        detail = f"{ours * 1e3:.0f} against {parse * 1e3:.0f} ms"
        yield f"{label}{name} to lenses / ast.parse", ours / parse, (0, 3), detail


def history(_, folder):
    """Two daemons in turns. All the runs are of the one kernel, which pruning would never allow."""
    path, clients = folder / "long.py", []
    path.write_text(softmax())
    for count in (100, 100_000):
        with mock.patch.dict(os.environ, ROOFLENS_HOME=str(folder / f"store{count}")):
            clients.append(client := Client(folder, settings=lambda _: {"device": "cpu"}))
        client.open(path)
        client.bench(path)
        with contextlib.closing(sqlite3.connect(folder / f"store{count}/rooflens.sqlite")) as database, database:
            columns = "path, kernel, point, setup, version, compared_version, 0, measured_at, median_us, record, target"
            database.executemany(f"INSERT INTO runs SELECT NULL, {columns} FROM runs WHERE id = 1", [()] * (count - 1))

    def reopen(client):
        client.notify("textDocument/didClose", {"textDocument": {"uri": path.as_uri()}})
        client.open(path)
        assert len(client.lenses(path)) == 4

    line = softmax().count("\n") - 2
    assert all("Baseline" in client.hover(path, line) for client in clients)
    actions = {"opening to lenses": reopen, "lenses": lambda c: c.lenses(path), "hover": lambda c: c.hover(path, line)}
    for name, action in actions.items():
        few, many = map(median, zip(*([seconds(partial(action, c)) for c in clients] for _ in range(301))))
        yield f"{name}, 100,000 runs / 100", many / few, (0, 1.2), f"{many * 1e3:.2f} against {few * 1e3:.2f} ms"
    for client in clients:
        client.close()


def footprint(client, folder):
    client.open(folder / "idle.py", kernel(SOFTMAX, "return x + 1"))
    client.bench(folder / "idle.py")
    daemon = psutil.Process(client.process.pid)
    worker = wait_for(daemon.children)[0].memory_info().rss / 1e6
    yield (
        "idle daemon, MB",
        daemon.memory_info().rss / 1e6,
        (0, 120),
        f"its worker holds torch in {worker:.0f} MB",
    )
    program = "import sys, time; t = time.perf_counter(); import rooflens; print(time.perf_counter() - t); assert 'torch' not in sys.modules"
    yield (
        "import rooflens, ms",
        1e3 * median(float(python(program)) for _ in range(9)),
        (0, 20),
        "torch not imported",
    )


def report(figures):
    """Returns whether one was missed."""
    missed = False
    for label, value, (low, high), detail in figures:
        met = low <= value <= high
        missed |= not met
        target = f"{low} to {high}" if low > 0 else f"at most {high}"
        print(f"{label:<46}{value:>8.3f}  {'met' if met else 'MISSED':<7}{target:<14}{detail}", flush=True)
    return missed


def main():
    every = [click, paired_click, after_edit, roofs, cached_trace, agreement, same_memory]
    every += [editing, editing_script, history, footprint]
    sections = [each for each in every if each.__name__ in sys.argv[1:] or not sys.argv[1:]]
    # Not imported here: its objects would slow this process's collector, and so flatter us against ast.parse.
    print(
        python("import torch; print(f'torch {torch.__version__}, {torch.get_num_threads()} CPU threads, warm cache')")
    )
    missed = False
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        os.environ["ROOFLENS_HOME"] = name
        client = Client(folder, settings=lambda _: {"device": "cpu"})
        for section in sections:
            missed |= report(section(client, folder))
        client.close()
    sys.exit(missed)


if __name__ == "__main__":
    main()
