"""Drives a real worker with the standard library alone, for a GPU machine where nothing can be installed."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

from rooflens.targets import bootstrap
from rooflens.worker import protocol


def bench_job(path, buffers=(), root=None, device=None, past=False, **selector):
    folder = str(root or Path(path).parent)
    tree = protocol.SourceTree(folder, folder, dict(buffers), past=past)
    return protocol.BenchJob(tree, protocol.CaseSelector(str(path), **selector), device)


class BareWorker:
    def __init__(self, stderr=None):
        self._stderr = stderr

    def __enter__(self):
        command = bootstrap.command(sys.executable)
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._stderr)
        self._send(bootstrap.payload())
        assert protocol.HANDSHAKE + b"\n" in iter(self._process.stdout.readline, b"")
        self._send(protocol.encode(protocol.LoadTorch()))
        self.ready = self._receive()
        assert self.ready.type == "Ready", self.ready
        return self

    def __exit__(self, *_):
        self._process.stdin.close()
        self._process.wait(10)

    def run(self, job):
        """The last event of each type."""
        return {event.type: event for event in self.events(job)}

    def events(self, job):
        self._send(protocol.encode(job))
        events = [self._receive()]
        while events[-1].type != "Ended":
            events.append(self._receive())
        return events

    def bench(self, path, text=None, others=(), **options):
        path = Path(path).resolve()
        buffers = dict(others) if text is None else {str(path): text, **dict(others)}
        return self.run(bench_job(path, buffers, **options))

    def measure(self, path, text=None, others=(), **options):
        events = self.bench(path, text, others, **options)
        assert "Measured" in events, events.get("Failed") or events
        return events["Measured"]

    def _send(self, data):
        self._process.stdin.write(data)
        self._process.stdin.flush()

    def _receive(self):
        return json.loads(self._process.stdout.readline(), object_hook=lambda fields: SimpleNamespace(**fields))
