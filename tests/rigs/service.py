"""Calls the service from a test, as a front does."""

import contextlib
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from rooflens.errors import CannotRun
from rooflens.service import blocking, options
from rooflens.service.context import Context, EditorContext, Observer
from rooflens.service.facade import Service
from rooflens.service.requests import BaselineRequest, BenchRequest, DiffRequest, Subject
from rooflens.store.database import Store
from rooflens.targets.target import LOCAL


def transact(work, **how):
    return Store().transact(work, **how)


def act(action, chosen, run=None, targets=None):
    paths = [Subject(path=path, name=name) for path, name in chosen]
    fields = {"action": action, "paths": paths, "run": run, "target": targets}
    return blocking.handle(BaselineRequest, fields, Context(Path.cwd()))


def differences(path, kernel, text):
    context = Context(path.parent, editor=EditorContext([], {str(path): text}))
    return blocking.handle(DiffRequest, {"subject": Subject(path=path, kernel=kernel)}, context).files


class Bench(Observer):
    """Runs source text through the service and a real worker, which stays warm between tests."""

    def __init__(self, loop, pool, folder):
        self.loop, self.pool, self.folder = loop, pool, folder
        self.printed, self.stages = "", []
        self.target, self.include = None, ()

    def handle(self, kind, buffers=None, **fields):
        """Raises the response's error, unless that is the kernel's own failure. Hazards are sought only if asked."""
        fields = {"device": "cpu", "timeout": 120, "check": "basic", "include": list(self.include), **fields}
        editor = EditorContext([self.folder], buffers, python=self.target and self.target.python) if buffers else None
        request = kind.parse({**fields, "target": self.target.name if self.target else LOCAL})
        with self._defining_target():
            work = Service(pool=self.pool).handle(request, Context(self.folder, self, editor))
            response = self.loop.run_until_complete(work)
        if response.exit_status == 2:
            raise CannotRun(response.error)
        return response

    def report(self, text, path="k.py", name=None, other_buffers=(), **fields):
        file = self.folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        if not file.exists():
            file.write_text(text)
        buffers = {**dict(other_buffers), str(file): text}
        return self.handle(BenchRequest, buffers, paths=[Subject(path=file, name=name)], **fields)

    def all(self, text, **fields):
        return self.report(text, **fields).results

    def __call__(self, text, **fields):
        (result,) = self.all(text, **fields)
        return result

    def progress(self, message, fraction):
        self.stages.append(message)

    def output(self, printed, label):
        self.printed += printed

    def kernel(self, runs, options):
        self.sources = runs.runs[-1].snapshot.texts

    def _defining_target(self):
        """With no targets.toml, since a session's tests share their home."""
        known = SimpleNamespace(target=lambda *_: self.target)
        return mock.patch.object(options, "definitions", lambda: known) if self.target else contextlib.nullcontext()
