"""What is queued and running, stopping part of it, and the status of a target, through the daemon over stdio."""

import collections
import contextlib
import sys

from rigs.kernels import QUICK, source
from rigs.lsp import PATIENCE, VSCODE_LIKE, wait_for
from rigs.targets import Sshd, write_targets
from rigs.versions import spinning, write
from rooflens.targets.target import Target

WITH_EXTENSION = {**VSCODE_LIKE, "experimental": {"rooflens/jobs": True, "rooflens/vscode": True}}


def three_kernels(version):
    """Each hangs while there is a file of its name. Versions differ in their inputs, so none is another's baseline."""
    return source(
        "".join(
            f"@rooflens.benchmark(args=lambda: (randn({version + 1}),), {QUICK})\n"
            f"def {name}(x):\n    while os.path.exists('{name}'): time.sleep(0.02)\n    return x + 1\n"
            for name in "abc"
        )
    )


def jobs(client):
    latest = (client.received("rooflens/jobs") or [{"jobs": []}])[-1]["jobs"]
    return {each["kernel"]: (each["state"], *each["targets"]) for each in latest}


def states(client):
    return {each["kernel"]: each["state"] for each in client.answer("kernels")["kernels"]}


def rows(client, path):
    found = collections.defaultdict(list)
    for lens in client.lenses(path):
        found[lens["range"]["start"]["line"]].append(lens["command"]["title"])
    return [" | ".join(found[line]) for line in sorted(found)]


def status(client, state):
    return wait_for(lambda: [s for s in client.received("rooflens/status")[-1:] if s["state"] == state], 60)[0]


def test_stopping_one_kernel_leaves_the_others_to_run(connect, tmp_path):
    write(tmp_path, {"k.py": three_kernels(0), "a": ""})
    client = connect(capabilities=WITH_EXTENSION, settings=lambda _: {"check": "basic", "benchOnSave": True})
    path, uri = tmp_path / "k.py", (tmp_path / "k.py").as_uri()
    client.open(path)
    starts = {
        "a save": lambda: client.notify("textDocument/didSave", {"textDocument": {"uri": uri}}),
        "the workspace": lambda: client.execute("rooflens.queue", {}),
        "the file": lambda: client.execute("rooflens.bench", {"uri": uri}),
    }
    for version, (how, start) in enumerate(starts.items(), 1):
        path.write_text(three_kernels(version))
        client.edit(path, three_kernels(version))
        start()
        wait_for(
            lambda: jobs(client) == {"a": ("running", "local"), "b": ("queued", "local"), "c": ("queued", "local")}
        )
        if how == "the workspace":
            wait_for(
                lambda: client.titles(path)[1::2] == ["Running… click to cancel", *["Queued… click to cancel"] * 2]
            )
            assert client.answer("cancel", uri=uri, kernel="c")["cancelled"] == 1
        assert client.answer("cancel", uri=uri, kernel="a")["cancelled"] == 1
        expected = {"a": None, "b": "unchecked", "c": "stale" if how == "the workspace" else "unchecked"}
        wait_for(lambda: states(client) == expected and not jobs(client))  # noqa: B023
    assert client.answer("cancel")["cancelled"] == 0


FAILS_ON_B = """
import sys
if "serve" in sys.orig_argv:
    from rooflens.service import selection
    real = selection.open_file
    selection.open_file = lambda subject, context: 1 / 0 if subject.kernel == "b" else real(subject, context)
"""


def test_a_fault_of_our_own_in_the_queue_is_told_and_the_rest_run(connect, tmp_path, monkeypatch):
    write(tmp_path, {"k.py": three_kernels(0), "site/sitecustomize.py": FAILS_ON_B})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    client = connect(capabilities=WITH_EXTENSION)
    client.answer("queue", uri=(tmp_path / "k.py").as_uri())
    wait_for(lambda: states(client) == {"a": "unchecked", "b": None, "c": "unchecked"})
    (told,) = client.received("window/showMessage")
    assert told["message"].startswith("Rooflens failed on b: ZeroDivisionError")


def test_a_regression_fits_a_double_click_runs_once_and_an_edit_is_not_accepted(connect, home, tmp_path):
    client, path = connect(capabilities=WITH_EXTENSION), tmp_path / "k.py"
    client.open(path, spinning(200))
    first, second = client.click(path), client.click(path)
    assert first.result(PATIENCE) == second.result(PATIENCE) and len(client.bench(path)["trend_us"]) == 2

    client.edit(path, spinning(600))
    for action in ("accept", "pin"):
        assert client.answer("baseline", uri=path.as_uri(), action=action)["error"].startswith("Benchmark it first")
    assert client.bench(path)["comparison"]["verdict"] == "slower"
    buttons, result, remedies = rows(client, path)
    assert buttons == "Benchmark this kernel | Trace PyTorch dispatch | Profile" and len(result) <= 100
    assert result.startswith("⚠ ") and remedies == "Accept as baseline | Diff against the baseline"
    hover = client.hover(path, spinning(600).split("\n").index("def k(x):"))
    assert "[Accept as baseline](command:rooflens.baseline?" in hover and "time ratio" not in hover

    client.edit(path, spinning(600, "x", options="sweep={'n': [1, 2]}").replace("args=lambda:", "args=lambda n:"))
    client.bench(path)
    assert [each["message"][:20] for each in client.diagnostics[path.as_uri()]] == ["Wrong result. At n=1"]

    client.edit(path, spinning(600, setup="time.sleep(600)"))
    assert "--timeout" in client.answer("bench", uri=path.as_uri(), timeout=0.5)["results"][0]["message"]
    (diagnostic,) = wait_for(lambda: client.diagnostics[path.as_uri()])
    assert diagnostic["message"].endswith("If it needs longer, raise the rooflens.timeout setting.")


def test_the_status_follows_a_target_that_is_mended_goes_down_and_is_removed(connect, home, remote_python, tmp_path):
    settings, path = {"check": "basic", "target": "box"}, tmp_path / "project/k.py"
    write(tmp_path, {"project/k.py": spinning(200)})
    with contextlib.closing(Sshd(tmp_path / "sshd")) as sshd:
        write_targets(home, sshd.target("/no/such/python"))
        client = connect(path.parent, capabilities=WITH_EXTENSION, settings=lambda _: settings)
        client.open(path)
        assert status(client, "error")["message"].endswith("name another interpreter with Rooflens: Edit Target.")
        assert client.answer("targets", action="edit", name="box", python=remote_python)["edited"] == "box"
        assert status(client, "ready")["python"] == remote_python
        assert client.bench(path)["target"] == "box"
    assert "box: " in status(client, "error")["message"]

    settings["target"] = "local"
    client.notify("workspace/didChangeConfiguration", {"settings": None})
    assert status(client, "ready")["targets"] == ["local"]
    assert client.answer("kernels")["kernels"][0]["brief"].startswith("box: correct · ")
    assert " on box" in client.titles(path)[1]
    client.bench(path)
    assert client.answer("kernels")["kernels"][0]["target"] == "local"
    assert "this machine" in client.answer("targets", action="edit", name="box", host="")["error"]
    assert [each["name"] for each in client.answer("targets", action="remove", name="box")["targets"]] == ["local"]


def test_the_worst_of_several_targets_leads(connect, home, tmp_path):
    write_targets(home, Target("odd", sys.executable, setup="export ODD=1"))
    client, path = connect(settings=lambda _: {"check": "basic", "target": ["odd", "local"]}), tmp_path / "k.py"
    path.write_text(text := spinning(200, "x + x + ('ODD' in os.environ)"))
    client.open(path)
    for target in ("odd", "local"):
        client.answer("bench", uri=path.as_uri(), target=target)
    assert client.titles(path)[1].startswith("odd: wrong") and states(client) == {"k": "wrong"}
    assert client.hover(path, text.split("\n").index("def k(x):")).startswith("**k** · wrong on odd")
