"""What the soak does at each step, and how often."""

import contextlib
import random
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil

from rigs.detached import WAYS, Detaching
from rigs.versions import write
from soaking.checks import descendants, kill, reap_orphans, require, require_gone, require_only
from soaking.editor import TARGETS, Editor
from soaking.files import KINDS, File, Version

BENCHMARK = "Benchmark this kernel"
HANG = "time.sleep(600)"
# Of 10,000 steps. A run takes fifty times as long as an edit, and a killed worker has to import torch again.
RUNS = {
    "decorator": 850,
    "perf_report": 25,
    "do_bench": 25,
    "KernelBench": 20,
    "GPU MODE": 20,
    "torch hazard": 30,
    "Triton hazard": 20,
}
OTHERS = {
    "edit": 4250,
    "half_type": 900,
    "reopen": 200,
    "hover_and_hints": 2400,
    "list_kernels": 600,
    "open_panel": 200,
    "run_while_typing": 60,
    "run_with_detached_children": 100,
    "cancel": 190,
    "cancel_a_hang": 50,
    "kill_job": 40,
    "kill_worker": 20,
}


class Soak:
    def __init__(self, folder, sshd, seed):
        self.random, self.sshd = random.Random(seed), sshd
        self.files = {name: [File(folder / each, kind) for each in kind.names] for name, kind in KINDS.items()}
        self.every_file = [file for files in self.files.values() for file in files]
        self.detaching = File(folder / "detaching.py", KINDS["decorator"])
        self.editor = Editor(folder)
        self.daemon = psutil.Process(self.editor.process.pid)
        for file in [*self.every_file, self.detaching]:
            write(folder, {**file.kind.beside, file.path: file.text})
            self.editor.open(file.path)
        self._steps = {f"run {name}": partial(self._run_one_of, name) for name in RUNS}
        self._steps |= {name.replace("_", " "): getattr(self, name) for name in OTHERS}

    def choose(self):
        """The next step's name, and the step."""
        (name,) = self.random.choices(list(self._steps), [*RUNS.values(), *OTHERS.values()])
        return name, partial(self._steps[name], self.random.choice(self.every_file), self.random.choice(TARGETS))

    def edit(self, file, _):
        file.change(self.random)
        self.editor.edit(file.path, file.text)
        require(BENCHMARK in self.editor.titles(file.path), f"an edit took the lens from {file.path.name}")

    def half_type(self, file, _):
        self.editor.edit(file.path, file.text + "scale = (1,\n")
        require(BENCHMARK in self.editor.titles(file.path), f"a half-typed line took the lens from {file.path.name}")
        self.editor.edit(file.path, file.text)

    def reopen(self, file, target):
        file.path.write_text(file.text)
        self.editor.notify("textDocument/didClose", {"textDocument": {"uri": file.path.as_uri()}})
        self.editor.open(file.path)
        self.editor.require_shown(file, target)

    def hover_and_hints(self, file, _):
        """The client raises if a request fails."""
        line = self.editor.lenses(file.path)[0]["range"]["start"]["line"] + self.random.randrange(2)
        self.editor.hover(file.path, line)
        self.editor.actions(file.path, line)
        self.editor.hints(file.path)

    def list_kernels(self, *_):
        listed = {each["uri"] for each in self.editor.answer("kernels")["kernels"]}
        require(listed >= {file.path.as_uri() for file in self.every_file}, f"the kernels view has only {listed}")

    def open_panel(self, file, _):
        subject = self.random.choice([{}, {"uri": file.path.as_uri()}])
        page = self.editor.answer("report", show=False, **subject)
        require(page["html"] and not page["error"], f"the panel failed: {page['error']}")

    def run(self, file, target):
        self.editor.finish(self.editor.run(file, target), file, target, file.version)

    def run_while_typing(self, _, target):
        file = self.random.choice(self.files["decorator"])
        version, request = Version(*file.version), self.editor.run(file, target)
        for _ in range(3):
            self.edit(file, target)
        self.editor.finish(request, file, target, version)

    def run_with_detached_children(self, _, target):
        """It is wrong, or it would become a baseline, whose children a later comparison would start again."""
        with self._detached("return x + 1", target) as (request, *_):
            self.editor.finish(request, self.detaching, target, self.detaching.version)

    def cancel(self, file, target):
        request = self.editor.run(file, target)
        time.sleep(self.random.uniform(0, 0.2))
        if self.random.random() < 0.5:
            self.editor.answer("cancel", uri=file.path.as_uri())
        else:
            self.editor.notify("$/cancelRequest", {"id": request.id})
        self.editor.finish(request, file, target)

    def cancel_a_hang(self, _, target):
        with self._detached(HANG, target) as (request, *_):
            require(self.editor.answer("cancel")["cancelled"] == 1, "there was nothing to cancel")
            require(self.editor.finish(request, self.detaching, target)["cancelled"], "a cancelled run does not say so")

    def kill_job(self, _, target):
        with self._detached(HANG, target) as (request, _, job):
            kill(psutil.Process(job))
            self.editor.finish(request, self.detaching, target, Version("", "error"))

    def kill_worker(self, file, target):
        """Idle, at some moment of a run, or under a kernel that has children. The next run must work."""
        moment, delay = self.random.choice(["idle", "running", "hanging"]), self.random.uniform(0, 0.1)
        if moment == "hanging":
            with self._detached(HANG, target) as (request, supervisor, _):
                kill(psutil.Process(supervisor))
                self.editor.finish(request, self.detaching, target)
        else:
            worker, request = self._worker(target), self.editor.run(file, target) if moment == "running" else None
            time.sleep(delay)
            if worker:
                kill(worker)
            if request:
                self.editor.finish(request, file, target)
        self._run_one_of("decorator", file, target)

    def tidy(self):
        self.editor.notifications.clear()
        reap_orphans(own=(self.daemon.pid, self.sshd.process.pid))

    def require_idle(self):
        def is_expected(process):
            return process.name().startswith("sshd") or process in (self.daemon, *map(self._worker, TARGETS))

        require_only(is_expected, "beside the idle workers")

    def close(self):
        self.editor.close()
        require_only(lambda process: process.pid == self.sshd.process.pid, "after the daemon's exit")
        self.editor.require_all_stored()

    def _run_one_of(self, kind, _, target):
        self.run(self.random.choice(self.files[kind]), target)

    @contextlib.contextmanager
    def _detached(self, body, target):
        """Starts a kernel whose children leave its session. Yields the request, the supervisor's id and the job's."""
        with tempfile.TemporaryDirectory() as name:
            kernel = Detaching(Path(name), body, self.random.sample(WAYS, 2))
            self.detaching.text, self.detaching.version = kernel.text, Version(kernel.text, "wrong")
            self.editor.edit(self.detaching.path, kernel.text)
            request = self.editor.run(self.detaching, target)
            supervisor, job, *children = kernel.started()
            yield request, supervisor, job
        require_gone([job, *children])
        self.editor.counts["detached children"] += len(children)

    def _worker(self, target):
        """None if a cancel has ended it while it started."""
        for each in descendants(self.daemon.pid if target == "local" else self.sshd.process.pid):
            with contextlib.suppress(psutil.NoSuchProcess):
                if each.name().startswith("python") and (target == "local" or each.parent().name().startswith("sshd")):
                    return each
        return None
