"""Seeded edits, runs, cancels and killed workers against the real daemon, here and over SSH on loopback. Linux only.

    soak.py [STEPS [SEED]]

Exits with 1 if a result is lost, a process is left over, or the daemon's memory moves by more than a fifth from
where it was after 100 steps.
"""

import argparse
import collections
import concurrent.futures
import contextlib
import ctypes
import os
import random
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from rigs.kernels import kernel
from rigs.lsp import PATIENCE, Client, is_running, wait_for
from rigs.targets import Hang, Sshd, write_targets
from rooflens.present.headline import beside_others, headline
from rooflens.store import runs
from rooflens.store.database import Store

SETTLING_STEPS = 100
MEMORY_DRIFT = 0.2
FILES = 3
TARGETS = ["local", "box"]
CATCH_UP_SECONDS = 15
PR_SET_CHILD_SUBREAPER = 36

# What an edit leaves in a kernel's body, and the status that a run of it must have.
BODIES = [
    *[("return x + x  # {n}", "ok")] * 4,
    ("unused = {n}\nreturn x + x", "ok"),
    ("print({n})\nreturn x * 2", "ok"),
    ("return x + {n}", "wrong"),
    ("raise ValueError({n})", "error"),
]


class Fault(Exception):
    pass


def require(condition, complaint):
    if not condition:
        raise Fault(complaint)


def eventually(condition, complaint):
    try:
        wait_for(condition, CATCH_UP_SECONDS)
    except AssertionError:
        raise Fault(complaint()) from None


def descendants(pid):
    return [each for each in psutil.Process(pid).children(recursive=True) if is_running(each.pid)]


def describe(processes):
    return [each.as_dict(["pid", "ppid", "name"]) for each in processes]


def kill(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        process.kill()


class Soak:
    def __init__(self, folder, sshd, seed):
        self.random, self.counts = random.Random(seed), collections.Counter()
        self.folder, self.sshd = folder, sshd
        self.client = Client(folder, settings=lambda _: {"device": "cpu", "target": TARGETS})
        self.daemon = psutil.Process(self.client.process.pid)
        self.paths, self.hanging = [folder / f"k{n}.py" for n in range(FILES)], folder / "hang.py"
        self.texts, self.expected = {}, {}
        for path in [*self.paths, self.hanging]:
            path.write_text(self.write(path, BODIES[0]))
            self.client.open(path)

    def step(self):
        weights = {self.edit: 58, self.half_type: 10, self.reopen: 3, self.run: 16, self.run_while_typing: 3}
        weights |= {self.cancel: 6, self.cancel_a_hang: 1.5, self.kill_job: 1, self.kill_worker: 1.5}
        (action,) = self.random.choices(list(weights), list(weights.values()))
        self.counts[action.__name__] += 1
        action(self.random.choice(self.paths), self.random.choice(TARGETS))

    def edit(self, path, _):
        self.client.edit(path, self.write(path, self.random.choice(BODIES)))
        require("Benchmark this kernel" in self.client.titles(path), "an edit took the lens away")

    def half_type(self, path, _):
        self.client.edit(path, self.texts[path] + "scale = (1,\n")
        require("Benchmark this kernel" in self.client.titles(path), "a half-typed line took the lens away")
        self.client.edit(path, self.texts[path])

    def reopen(self, path, target):
        path.write_text(self.texts[path])
        self.client.notify("textDocument/didClose", {"textDocument": {"uri": path.as_uri()}})
        self.client.open(path)
        self.check_lens(path, target)

    def run(self, path, target):
        self.finish(self.start(path, target), path, target, self.expected[path])

    def run_while_typing(self, path, target):
        expected, request = self.expected[path], self.start(path, target)
        for _ in range(3):
            self.edit(path, target)
        self.finish(request, path, target, expected)

    def cancel(self, path, target):
        request = self.start(path, target)
        time.sleep(self.random.uniform(0, 0.2))
        if self.random.random() < 0.5:
            self.client.answer("cancel", uri=path.as_uri())
        else:
            self.client.notify("$/cancelRequest", {"id": request.id})
        self.finish(request, path, target)

    def cancel_a_hang(self, _, target):
        with self.hang(target) as (request, _):
            require(self.client.answer("cancel")["cancelled"] == 1, "there was nothing to cancel")
            require(self.finish(request, self.hanging, target)["cancelled"], "a cancelled run does not say so")

    def kill_job(self, _, target):
        with self.hang(target) as (request, job):
            kill(job)
            self.finish(request, self.hanging, target, "error")

    def kill_worker(self, path, target):
        """Idle, at some moment of a run, or under a kernel that has a child. The next run must work."""
        moment, delay = self.random.choice(["idle", "running", "hanging"]), self.random.uniform(0, 0.1)
        if moment == "hanging":
            with self.hang(target) as (request, job):
                kill(job.parent())
                self.finish(request, self.hanging, target)
        else:
            worker, request = self.worker(target), self.start(path, target) if moment == "running" else None
            time.sleep(delay)
            if worker:
                kill(worker)
            if request:
                self.finish(request, path, target)
        self.run(path, target)

    def write(self, path, body):
        lines, self.expected[path] = body
        self.texts[path] = kernel("randn(4096)", lines.format(n=self.random.randrange(1, 10**6)), "return x + x")
        return self.texts[path]

    def start(self, path, target):
        request = self.client.execute("rooflens.bench", {"uri": path.as_uri(), "target": target})
        self.client.lenses(path)  # by its answer the daemon has taken the text to run
        return request

    @contextlib.contextmanager
    def hang(self, target):
        with tempfile.TemporaryDirectory() as name:
            hang = Hang(Path(name))
            self.client.edit(self.hanging, hang.text)
            request = self.start(self.hanging, target)
            _, job, child = hang.started()
            yield request, psutil.Process(job)
        eventually(lambda: not is_running(job) and not is_running(child), lambda: "a job or its child is left over")

    def worker(self, target):
        """None if a cancel has ended it while it started."""
        for each in descendants(self.daemon.pid if target == "local" else self.sshd.process.pid):
            with contextlib.suppress(psutil.NoSuchProcess):
                if each.name().startswith("python") and (target == "local" or each.parent().name().startswith("sshd")):
                    return each
        return None

    def finish(self, request, path, target, expected=None):
        """`expected` is the status of a run that must come to a result."""
        require(concurrent.futures.wait([request], PATIENCE).done, "a request was never answered")
        if refusal := request.exception():
            require(not expected and refusal.args[0]["code"] == -32800, f"a request failed: {refusal}")
            answer = {"results": [], "cancelled": True}
        else:
            answer = request.result()
        results = answer["results"]
        require(results or answer["cancelled"] or answer["error"], "an answer holds neither a result nor a reason")
        found = [(result["status"], result["message"]) for result in results]
        require(not expected or [status for status, _ in found] == [expected], f"{found or answer}, not {expected}")
        # An answer that was cancelled, or tells of a lost link, may list a result that was still on its way to the store.
        is_finished = not (answer["cancelled"] or answer["error"])
        require(is_finished or not expected, f"an undisturbed run did not finish: {answer}")
        self.counts["timed but cut short"] += sum(not result["run"] for result in results)
        for result in results if is_finished else []:
            kept = Store().transact(partial(runs.by_number, number=result["run"]))
            require(kept and kept.result.samples_us == result["samples_us"], f"the store lacks {answer}")
            require(self.latest(path, target).run == result["run"], f"run {result['run']} is not the latest")
            self.counts["results"] += 1
        self.check_lens(path, target)
        return answer

    def latest(self, path, target):
        found = Store().transact(partial(runs.latest, path=str(path)))
        return next((run.result for run in found if run.point.target == target), None)

    def check_lens(self, path, target):
        def agrees():
            titles, kept = (
                [title.replace("stale · ", "") for title in self.client.titles(path)],
                self.latest(path, target),
            )
            is_shown = not kept or headline([kept]) in titles or beside_others([kept], stale=False) in titles
            return is_shown and not any(title.startswith("Running") for title in titles)

        eventually(agrees, lambda: f"the lens has {self.client.titles(path)}, the store {self.latest(path, target)}")

    def check_idle_processes(self):
        def left():
            workers = [worker.pid for worker in map(self.worker, TARGETS) if worker]
            servers = [each.pid for each in descendants(os.getpid()) if each.name().startswith("sshd")]
            return [each for each in descendants(os.getpid()) if each.pid not in (self.daemon.pid, *workers, *servers)]

        eventually(lambda: not left(), lambda: f"left over beside the idle workers: {describe(left())}")

    def close(self):
        def left():
            return [each for each in descendants(os.getpid()) if each.pid != self.sshd.process.pid]

        self.client.close()
        eventually(lambda: not left(), lambda: f"left over after the daemon's exit: {describe(left())}")


def endure(soak, steps):
    for step in range(1, steps + 1):
        try:
            soak.step()
        except Fault as fault:
            raise Fault(f"step {step}: {fault}") from None
        if step % SETTLING_STEPS == 0 or step == steps:
            megabytes = soak.daemon.memory_info().rss / 1e6
            print(f"step {step:>5}: daemon {megabytes:.1f} MB, {soak.daemon.num_fds()} descriptors", flush=True)
            if step == SETTLING_STEPS:
                settled = megabytes
    print(", ".join(f"{name} {count}" for name, count in soak.counts.most_common()))
    soak.check_idle_processes()
    soak.close()
    require(abs(megabytes / settled - 1) <= MEMORY_DRIFT, f"memory went from {settled:.1f} to {megabytes:.1f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("steps", type=int, nargs="?", default=1000)
    parser.add_argument("seed", type=int, nargs="?", default=0)
    arguments = parser.parse_args()
    if arguments.steps <= SETTLING_STEPS:
        parser.error(f"memory is compared with where it was after {SETTLING_STEPS} steps, so ask for more than that")
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # orphans come to this process, which then sees them
    with tempfile.TemporaryDirectory() as name, contextlib.closing(Sshd(Path(name, "sshd"))) as sshd:
        folder = Path(name).resolve()
        for each in ("project", "scratch"):
            (folder / each).mkdir()
        # A killed worker cannot remove its scratch folder.
        os.environ.update(ROOFLENS_HOME=str(folder / "home"), TMPDIR=str(folder / "scratch"))
        box = sshd.target(sys.executable, setup=f"export TMPDIR={folder / 'scratch'}")
        write_targets(folder / "home", box)
        try:
            endure(Soak(folder / "project", sshd, arguments.seed), arguments.steps)
        except Fault as fault:
            sys.exit(f"FAILED: {fault}")
        finally:
            for process in descendants(os.getpid()):
                kill(process)
    print("No result was lost, no process was left over, and memory held.")


if __name__ == "__main__":
    main()
