"""A result goes stale when a file that its kernel read changes on disk."""

import os
import shutil
import sys

import numpy as np
import torch

from rigs.kernels import HEADER_LINES, kernel
from rigs.lsp import VSCODE_LIKE, wait_for
from rigs.targets import write_targets
from rooflens.targets.target import Target
from rooflens.worker.common.source_text import LARGEST_HASHED_BYTES

WATCHING = {
    **VSCODE_LIKE,
    "workspace": {
        **VSCODE_LIKE["workspace"],
        "didChangeWatchedFiles": {"dynamicRegistration": True, "relativePatternSupport": True},
    },
}
READS = {
    "data/a.json": "json.load(open({!r}))",
    "data/b[1].npy": "np.load({!r})",
    "data/c.pt": "torch.load({!r})",
    "data/d.cu": "open({!r}).read()",
    "data/mapped.bin": "kept = torch.from_file({!r}, size=2)",
    "data/updatable.bin": "np.memmap({!r})",
    "data/large.bin": "open({!r}, 'rb').read(8)",
    ".data/hidden.txt": "open({!r}).read()",
}
REFRESH = "workspace/codeLens/refresh"


def flip(path, keeps_time=True):
    """Changes its last byte, or changes it back."""
    before = path.stat()
    with open(path, "r+b") as file:
        last = os.pread(file.fileno(), 1, before.st_size - 1)
        os.pwrite(file.fileno(), bytes([last[0] ^ 1]), before.st_size - 1)
    if keeps_time:  # as `cp -p` does
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def is_stale(client, path):
    return any("stale" in title for title in client.titles(path))


def test_data_files_make_a_result_stale(connect, tmp_path, home):
    project, outside = tmp_path / "project", tmp_path / "outside.txt"
    files, path = [project / name for name in READS], project / "k.py"
    for file in [*files, outside]:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("12345678")
    np.save(files[1], np.ones(3))
    torch.save(torch.ones(3), files[2])
    os.truncate(large := project / "data/large.bin", LARGEST_HASHED_BYTES + 1)
    reads = [read.format(name) for name, read in READS.items()]
    setup = "\n".join(["import json, numpy as np", *reads, "open('log.txt', 'w').write('x'); open('log.txt').read()"])
    path.write_text(kernel(f"randn(len(open({str(outside)!r}).read()))", "return x + x", "return x * 2", setup=setup))
    line = HEADER_LINES + setup.count("\n") + 4
    (project / "pyproject.toml").write_text('[tool.rooflens]\ninclude = ["data/*", ".data/*"]\n')
    write_targets(home, Target("box", sys.executable))

    def check(client, changed):
        for file in changed:
            assert not is_stale(client, path), file
            if file != large:
                file.touch()
                assert not is_stale(client, path), file
            before = file.stat()
            flip(file, keeps_time=file != large)
            assert is_stale(client, path) and file.name in client.hover(path, line).replace("\\", ""), file
            (listed,) = client.answer("kernels")["kernels"]
            assert "stale" in listed["headline"] and f"{file.name} has changed" in client.answer("report")["html"]
            flip(file)
            os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))

    first = connect(project, capabilities=WATCHING)
    first.open(path)
    assert first.bench(path)["correct"]
    (project / "log.txt").write_text("the job wrote this file itself")
    check(first, [*files, outside])

    def patterns():
        registered = (
            each for params in first.received("client/registerCapability") for each in params["registrations"]
        )
        return [watcher["globPattern"] for each in registered for watcher in each["registerOptions"]["watchers"]]

    wait_for(lambda: {"baseUri": files[1].parent.as_uri(), "pattern": "b?1?.npy"} in patterns())
    assert {"**/pyproject.toml", "**/.rooflens/baselines/**"} <= set(patterns()[:3])
    (project / "pyproject.toml").write_text((project / "pyproject.toml").read_text() + 'target = "box"\n')
    first.notify(
        "workspace/didChangeWatchedFiles", {"changes": [{"uri": (project / "pyproject.toml").as_uri(), "type": 2}]}
    )
    wait_for(lambda: first.received("rooflens/status")[-1]["targets"] == ["box"])
    assert first.bench(path)["target"] == "box"
    first.close()

    restarted = connect(project)  # this editor watches nothing
    restarted.open(path)
    wait_for(lambda: any(each["state"] == "ready" for each in restarted.received("rooflens/status")))
    check(restarted, files)
    restarted.notifications.clear()
    shutil.rmtree(project / "data")
    wait_for(lambda: restarted.received(REFRESH))
    assert is_stale(restarted, path) and not restarted.received("client/registerCapability")


def test_data_that_changes_during_the_run_leaves_it_stale(bench, tmp_path, monkeypatch):
    (tmp_path / "n.txt").write_text("8")
    monkeypatch.setattr(bench, "kernel", lambda runs, _: setattr(bench, "runs", runs))
    text = kernel("randn(int(open('n.txt').read()))", "os.system('echo 16 > n.txt'); return x")
    bench(text)
    assert bench.runs.edit_since(text, bytes, lambda path: path.read_text()) == "n.txt"
